"""Gathers the requests that are waiting into one batch."""

import asyncio
from collections import deque

from toolkit.runtime import Classifier, Prediction

_FULL_BATCH = 1024  # texts


class Gatherer:
    """No request waits for a batch to fill: those that arrive during one batch make up the next."""

    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier
        self._waiting: deque[tuple[list[str], asyncio.Future[list[Prediction]]]] = deque()
        self._worker: asyncio.Task[None] | None = None

    def predict(self, texts: list[str]) -> "asyncio.Future[list[Prediction]]":
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append((texts, answer))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return answer

    async def _work(self) -> None:
        while self._waiting:
            texts, shares = list[str](), []
            while self._waiting and len(texts) < _FULL_BATCH:
                own, answer = self._waiting.popleft()
                shares.append((slice(len(texts), len(texts) + len(own)), answer))
                texts += own
            batch = asyncio.get_running_loop().run_in_executor(None, self._classifier.predict_batch, texts)
            await asyncio.wait([batch])
            for share, answer in shares:
                if answer.cancelled():
                    continue
                if error := batch.exception():
                    answer.set_exception(error)
                else:
                    answer.set_result(batch.result()[share])
