"""Starts the server, and stops it without dropping a request."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from aiohttp.http import HttpProcessingError

from toolkit.runtime import Classifier, InputError
from toolkit.serving.routes import MAX_OPEN_REQUESTS, Routes

# aiohttp would log a malformed request's bytes, which may be a user's text.
_LOG, _MALFORMED = logging.getLogger(__name__), (HttpProcessingError, web.RequestPayloadError)
_LOG.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], _MALFORMED)))


@asynccontextmanager
async def serving(classifier: Classifier, host: str = "127.0.0.1", port: int = 8000) -> AsyncIterator[str]:
    """Gives the server's URL; port 0 picks a free one. On leaving, it answers what it has accepted and stops."""
    if classifier.bundle.manifest.task != "classify":
        raise InputError("A cloze model takes questions, and the server takes only texts.")
    if not host:  # which would mean every address
        raise InputError("The host is empty. Name one, or use 0.0.0.0 for every address.")
    classifier.warm_up()
    routes, app = Routes(classifier), web.Application()
    app.add_routes(routes.table())
    runner = web.AppRunner(app, access_log=None, logger=_LOG)
    await runner.setup()
    try:
        site = web.TCPSite(runner, host, port, backlog=MAX_OPEN_REQUESTS)
        try:
            await site.start()
        except (OSError, UnicodeError) as error:
            raise InputError(f"Cannot listen on {host}, port {port}: {error}") from error
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
        finally:
            # asyncio drops a connection that it has accepted but not yet set up. A timer resumes after those.
            await asyncio.sleep(0.001)
            await site.stop()
            await routes.finish()
    finally:
        await runner.cleanup()


def serve(
    classifier: Classifier,
    host: str = "127.0.0.1",
    port: int = 8000,
    on_ready: Callable[[str], object] = lambda url: None,
) -> None:
    """Serve until SIGTERM or Ctrl-C. Call it from the main thread; an asyncio app uses `serving`."""

    async def until_stopped() -> None:
        stop = asyncio.Event()
        with suppress(NotImplementedError):  # on Windows, Ctrl-C cancels this task instead
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with serving(classifier, host, port) as url:
            on_ready(url)
            await stop.wait()

    asyncio.run(until_stopped())
