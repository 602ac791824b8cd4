"""An HTTP service that gathers the requests waiting at any moment into one batch.

    pip install fastapi uvicorn
    python examples/service.py BUNDLE
    curl localhost:8000/predict -H 'Content-Type: application/json' -d '{"text": "My invoice is wrong"}'

It listens on this machine only, and has no authentication or limit on a request's size: put a proxy in front.
"""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import Body, FastAPI, HTTPException

from toolkit.runtime import Classifier, Prediction
from toolkit.runtime.inputs import MAX_CHARACTERS

MOST_IN_A_BATCH = 256
MOST_WAITING = 10_000


class Batcher:
    """No request waits for a batch to fill: those that arrive during one batch make up the next."""

    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier
        self._waiting: asyncio.Queue[tuple[str, asyncio.Future[Prediction]]] = asyncio.Queue(MOST_WAITING)

    async def predict(self, text: str) -> Prediction:
        answer = asyncio.get_running_loop().create_future()
        self._waiting.put_nowait((text, answer))
        return await answer

    async def serve(self) -> None:
        while True:
            batch = [await self._waiting.get()]
            while len(batch) < MOST_IN_A_BATCH and not self._waiting.empty():
                batch.append(self._waiting.get_nowait())
            texts = [text for text, _ in batch]
            work = asyncio.get_running_loop().run_in_executor(None, self._classifier.predict_batch, texts)
            await asyncio.wait([work])
            for place, (_, answer) in enumerate(batch):
                if answer.done():  # its client has gone
                    continue
                if error := work.exception():
                    answer.set_exception(error)
                else:
                    answer.set_result(work.result()[place])


def create_app(classifier: Classifier) -> FastAPI:
    batcher = Batcher(classifier)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        classifier.warm_up()
        worker = asyncio.create_task(batcher.serve())
        yield
        worker.cancel()

    app = FastAPI(lifespan=lifespan, docs_url=None, redoc_url=None)

    @app.post("/predict")
    async def predict(text: Annotated[str, Body(embed=True)]) -> dict[str, Any]:
        if len(text) > MAX_CHARACTERS:  # refused here, so that it cannot fail the rest of its batch
            raise HTTPException(413, f"A text may have at most {MAX_CHARACTERS:,} characters.")
        try:
            return (await batcher.predict(text)).to_dict()
        except asyncio.QueueFull:
            raise HTTPException(503, "Too many requests are waiting.") from None

    return app


if __name__ == "__main__":
    import uvicorn

    with Classifier.load(sys.argv[1]) as loaded:
        uvicorn.run(create_app(loaded), host="127.0.0.1", port=8000)
