"""Scores to a decision."""

import cython
import numpy as np

from toolkit.runtime.core.kernel.arrays import GivenReals, Index, Reals, packed, require, view
from toolkit.runtime.prediction import Prediction

if cython.compiled:
    from cython.cimports.libc.math import exp
else:
    from math import exp


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def add_scaled(
    values: Reals,
    at: Index,
    stage: Index,
    weight: cython.double,
    logits: GivenReals,
    first: Index,
    count: Index,
) -> cython.void:
    """Add a stage's share to the mixed logits, which the first stage starts."""
    place: Index
    for place in range(count):
        values[at + place] = (values[at + place] if stage else 0) + weight * logits[first + place]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def softmax_row(values: Reals, first: Index, classes: Index) -> Index:
    """In place. Gives the place of the first of the largest."""
    best: Index = 0
    largest: cython.double = values[first]
    total: cython.double = 0
    at: Index
    for at in range(1, classes):
        if values[first + at] > largest:
            best, largest = at, values[first + at]
    for at in range(first, first + classes):
        values[at] = exp(values[at] - largest)
        total += values[at]
    share: cython.double = 1 / total
    for at in range(first, first + classes):
        values[at] *= share
    return best


@cython.final
@cython.cclass
class Decision:
    """How a stage's logits, with those of the stages before it, become probabilities and predictions."""

    stage: str
    labels: tuple
    mix: GivenReals
    threshold: cython.double
    by_trust: cython.bint

    def __init__(self, stage: str, labels: tuple, mix: tuple, threshold: float, by_trust: bool) -> None:
        require(len(mix) > 0, "a stage has no weight")
        self.stage, self.labels, self.mix = stage, labels, view(mix, np.float64)
        self.threshold, self.by_trust = threshold, by_trust

    @cython.cfunc
    def prediction(
        self, labels: tuple, values: Reals, first: Index, best: Index, read: Index, total: Index
    ) -> object:
        every = packed(values, first, len(labels))
        return Prediction(labels[best], values[first + best], self.stage, read, total, labels, every)

    def weigh(self, logits_so_far: list, trust: np.ndarray | None) -> tuple:
        """For calibration: each row's probabilities, and what the threshold would be compared with."""
        shape = logits_so_far[0].shape
        require(len(shape) == 2 and shape[1] > 0, "a stage's scores are not one row for each text")
        require([x.shape for x in logits_so_far] == [shape] * len(self.mix), "the stages' scores disagree")
        probabilities = np.empty(shape)
        values: Reals = view(probabilities, None)
        classes: Index = shape[1]
        stage: Index
        row: Index
        for stage in range(len(self.mix)):
            add_scaled(
                values, 0, stage, self.mix[stage], view(logits_so_far[stage], np.float64), 0, len(values)
            )
        for row in range(len(values) // classes):
            softmax_row(values, row * classes, classes)
        return probabilities, trust if self.by_trust and trust is not None else probabilities.max(axis=1)
