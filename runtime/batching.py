"""Cuts a batch into parts that keep memory flat, and shares them between threads."""

import math
from collections.abc import Callable
from itertools import chain

import numpy as np

from toolkit.runtime.prediction import Prediction
from toolkit.runtime.question import Item
from toolkit.runtime.ragged import budget_slices

_LEAST_TO_SHARE = 60_000  # characters' worth of the gate's time; less is quicker on one thread
_READER_WEIGHT = 50  # the reader's time for a character, roughly, over the gate's
_ROW_CHARACTERS = 16  # what even an empty text takes from the budget, besides a character for each class


class Batcher:
    def __init__(self, budget: int, classes: int, threads: int) -> None:
        self._budget, self._row_cost, self._threads = budget, _ROW_CHARACTERS + classes, threads
        self._pool = None
        if threads > 1:
            from concurrent.futures import ThreadPoolExecutor

            self._pool = ThreadPoolExecutor(threads - 1, "toolkit")

    def parts(self, items: list[Item], sizes: list[int], share_read: float) -> list[list[Item]]:
        """Consecutive runs of about equal size. `share_read` of the texts are expected to reach the reader."""
        total = sum(sizes) + self._row_cost * len(sizes)
        light = self._threads == 1 or total * (1 + _READER_WEIGHT * share_read) <= _LEAST_TO_SHARE
        if light and total <= self._budget:
            return [items] if items else []
        count = self._threads * math.ceil(total / (self._threads * self._budget))
        budget = min(total // count + max(sizes) + self._row_cost, self._budget)
        return [items[part] for part in budget_slices(np.array(sizes) + self._row_cost, budget)]

    def run(
        self, classify: Callable[[list[Item]], list[Prediction]], parts: list[list[Item]]
    ) -> list[Prediction]:
        if len(parts) == 1:
            return classify(parts[0])
        if self._pool is None or not parts:
            return list(chain.from_iterable(map(classify, parts)))
        # The calling thread works from the front, and takes back whatever the pool has not yet begun.
        futures = [self._pool.submit(classify, part) for part in parts[:0:-1]][::-1]
        results = classify(parts[0])
        for part, future in zip(parts[1:], futures, strict=True):
            results += classify(part) if future.cancel() else future.result()
        return results

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown()
