"""Rows of different lengths in one flat array, so that a long text pads nothing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Arrays = dict[str, np.ndarray]


def offsets_of(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(np.asarray(lengths, np.int64), out=offsets[1:])
    return offsets


class Ragged(NamedTuple):
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["Ragged"]) -> "Ragged":
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(np.concatenate([part.values for part in parts]), offsets_of(lengths))

    @property
    def rows(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    def row(self, index: int) -> np.ndarray:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def holding(self, values: np.ndarray) -> "Ragged":
        """The same rows with other values."""
        return Ragged(values, self.offsets)

    def take(self, rows: np.ndarray) -> "Ragged":
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        offsets = offsets_of(lengths)
        positions = (starts - offsets[:-1]).repeat(lengths) + np.arange(offsets[-1])
        return Ragged(self.values[positions], offsets)

    def mirrored(self) -> "Ragged":
        """The same rows in the same order, each from last to first."""
        ends = (self.offsets[:-1] + self.offsets[1:] - 1).repeat(self.lengths)
        return self.holding(self.values[ends - np.arange(len(ends))])


def budget_slices(sizes: Sequence[int] | np.ndarray, budget: int) -> list[slice]:
    """Consecutive runs of rows whose sizes add up to at most `budget`; a larger row goes alone."""
    offsets = offsets_of(sizes)
    slices, start = [], 0
    while start < len(sizes):
        stop = max(start + 1, int(offsets.searchsorted(offsets[start] + budget, "right")) - 1)
        slices.append(slice(start, stop))
        start = stop
    return slices
