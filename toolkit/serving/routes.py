"""The routes, and the limits on what they take."""

import asyncio
import codecs
from functools import partial
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from toolkit.runtime import Classifier, InputError, ToolkitError, inputs
from toolkit.serving.gathering import Gatherer
from toolkit.serving.protocol import HuggingFaceRequest, PredictRequest

MAX_BODY_BYTES = 10_000_000
MAX_TEXTS = 10_000  # in a request
MAX_SCORES = 2_000_000  # a request's texts times the model's labels
MAX_OPEN_REQUESTS = 1000
MAX_OPEN_BYTES = 100_000_000  # of their bodies
UPLOAD_SECONDS = 30

Kind = type[HuggingFaceRequest] | type[PredictRequest]


class _RefusalError(Exception):
    """A status and a message."""


def _json(data: Any, status: int = 200) -> web.Response:
    headers = {"Retry-After": "1"} if status == 503 else None
    return web.Response(
        body=msgspec.json.encode(data), status=status, content_type="application/json", headers=headers
    )


class Routes:
    def __init__(self, classifier: Classifier) -> None:
        self._classifier, self._gatherer = classifier, Gatherer(classifier)
        self._multi_label = classifier.bundle.manifest.multi_label
        self._most_texts = min(MAX_TEXTS, MAX_SCORES // len(classifier.labels))
        self._open_requests = self._open_bytes = 0
        self._stopping = False

    def table(self) -> list[web.RouteDef]:
        return [
            web.post("/", partial(self._classify, HuggingFaceRequest)),
            web.post("/predict", partial(self._classify, PredictRequest)),
            web.get("/health", self._health),
        ]

    async def finish(self) -> None:
        """Refuse new requests, and wait for those that were accepted."""
        self._stopping = True
        while self._open_requests:
            await asyncio.sleep(0.01)

    async def _health(self, _: web.Request) -> web.Response:
        if self._stopping:
            return _json({"error": "The server is stopping."}, 503)
        manifest, backend = self._classifier.bundle.manifest, self._classifier.backend.name
        return _json(
            {"status": "ok", "model_id": manifest.model_id, "backend": backend, "labels": manifest.labels}
        )

    async def _classify(self, kind: Kind, request: web.Request) -> web.Response:
        body = bytearray()
        self._open_requests += 1
        try:
            if self._stopping or self._open_requests > MAX_OPEN_REQUESTS:
                raise _RefusalError(
                    503, "The server is stopping." if self._stopping else "Too many requests are waiting."
                )
            await self._receive(request, body)
            asked, texts = self._parse(kind, body)
            return _json(asked.reply(await self._gatherer.predict(texts)))
        except _RefusalError as refusal:
            return _json({"error": refusal.args[1]}, refusal.args[0])
        except ToolkitError as error:
            return _json({"error": str(error)}, 400 if isinstance(error, InputError) else 500)
        finally:
            self._open_requests -= 1
            self._open_bytes -= len(body)

    async def _receive(self, request: web.Request, body: bytearray) -> None:
        """Bytes are counted as they come, since a chunked or compressed body does not say its size."""

        async def read() -> None:
            while (size := max(len(body), request.content_length or 0)) <= MAX_BODY_BYTES:
                if not (part := await request.content.readany()):
                    return
                body.extend(part)
                self._open_bytes += len(part)
                if self._open_bytes > MAX_OPEN_BYTES:
                    raise _RefusalError(503, "Too much text is waiting.")
            raise _RefusalError(
                413, f"The body has at least {size:,} bytes; the limit is {MAX_BODY_BYTES:,}."
            )

        try:
            await (read() if request.content.is_eof() else asyncio.wait_for(read(), UPLOAD_SECONDS))
        except asyncio.TimeoutError:
            raise _RefusalError(408, f"The body did not arrive within {UPLOAD_SECONDS} seconds.") from None
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            raise _RefusalError(400, "The body is cut short, or is not encoded as its headers say.") from None

    def _parse(self, kind: Kind, body: bytearray) -> tuple[HuggingFaceRequest | PredictRequest, list[str]]:
        try:
            asked = msgspec.json.decode(body.removeprefix(codecs.BOM_UTF8), type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise _RefusalError(
                400, f"The body is not the UTF-8 JSON that this route takes: {error}"
            ) from None
        texts = asked.checked_texts(self._multi_label)
        if len(texts) > self._most_texts:
            raise _RefusalError(
                413, f"The request has {len(texts):,} texts; the limit is {self._most_texts:,}."
            )
        try:  # now, so that one text cannot fail the others in its batch
            inputs.checked(texts, "classify")
        except InputError as error:
            raise _RefusalError(413, str(error)) from None
        return asked, texts
