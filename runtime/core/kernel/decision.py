"""Scores to a decision, in its two forms: one label, or any number. Either may abstain."""

from typing import Any

import cython
import numpy as np

from toolkit.runtime.core.kernel.arrays import GivenReals, Index, packed, require, view
from toolkit.runtime.core.kernel.scratch import SIGNS, STRANGENESS, Scratch
from toolkit.runtime.prediction import Prediction

if cython.compiled:
    from cython.cimports.libc.math import exp, log, sqrt
else:
    from math import exp, log, sqrt

_TINY = cython.declare(cython.const[cython.double], 1e-6)
_MOST_UNKNOWN = cython.declare(cython.const[cython.double], 5.0)  # words that are counted as a sign


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _sigmoid(logit: cython.double) -> cython.double:
    return 1 / (1 + exp(min(-logit, 700.0)))


@cython.cclass
class Decision:
    """How a stage's logits, with those of the stages before it, become probabilities and one label.

    Its C methods work on the scratch's waiting row number `at`.
    """

    stage: str
    labels: tuple
    alone: list  # each label in a tuple of its own
    mix: GivenReals
    threshold: cython.double
    by_trust: cython.bint
    assurance: GivenReals  # a weight for each sign, and an intercept; none if it is never unsure

    def __init__(self, spec: Any, labels: tuple) -> None:
        require(len(spec.mix) > 0, "a stage has no weight")
        require(
            len(spec.assurance) in (0, SIGNS + 1), "a stage has the wrong number of weights for abstaining"
        )
        self.stage, self.labels, self.alone = spec.name, labels, [(label,) for label in labels]
        self.mix, self.assurance = view(spec.mix, np.float64), view(spec.assurance, np.float64)
        self.threshold, self.by_trust = spec.threshold, spec.rule == "decision"

    @cython.cfunc
    def suits(self, classes: Index) -> cython.bint:
        return True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def weigh_row(self, scratch: Scratch, at: Index) -> cython.void:
        """Fill its `probabilities`, `likeliest` and `certainties`."""
        classes: Index = scratch.classes
        first: Index = at * classes
        stage: Index
        column: Index
        for stage in range(len(self.mix)):
            own: Index = scratch.place(stage, scratch.pending[at])
            weight: cython.double = self.mix[stage]
            for column in range(classes):
                before: cython.double = scratch.probabilities[first + column] if stage else 0
                scratch.probabilities[first + column] = before + weight * scratch.logits[own + column]
        self.normalise(scratch, at)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def normalise(self, scratch: Scratch, at: Index) -> cython.void:
        """Softmax, in place. The certainty is the largest probability."""
        first: Index = at * scratch.classes
        largest: cython.double = _find_likeliest(scratch, at)
        total: cython.double = 0
        place: Index
        for place in range(first, first + scratch.classes):
            scratch.probabilities[place] = exp(scratch.probabilities[place] - largest)
            total += scratch.probabilities[place]
        share: cython.double = 1 / total
        for place in range(first, first + scratch.classes):
            scratch.probabilities[place] *= share
        scratch.certainties[at] = share

    @cython.cfunc
    def chosen(self, scratch: Scratch, at: Index, labels: tuple) -> tuple:
        return self.alone[scratch.likeliest[at]] if self.alone else (labels[scratch.likeliest[at]],)

    @cython.cfunc
    def sureness(self, scratch: Scratch, at: Index) -> cython.double:
        """The probability of the least likely label that it gives."""
        return scratch.certainties[at]

    @cython.cfunc
    def read_signs(self, scratch: Scratch, at: Index) -> cython.void:
        """Fill `signs` with what hints at a wrong answer or at an unfamiliar text."""
        row: Index = scratch.pending[at]
        sureness: cython.double = self.sureness(scratch, at)
        scratch.signs[0] = log((sureness + _TINY) / (1 - sureness + _TINY))
        scratch.signs[1], scratch.signs[2] = (
            scratch.strangeness[STRANGENESS * row + 1],
            scratch.strangeness[STRANGENESS * row + 2],
        )
        scratch.signs[3] = min(scratch.signs[1] * scratch.tokens_total[row], _MOST_UNKNOWN)
        side: Index
        column: Index
        for side in range(2):  # how far this stage, and then the first, set the answer above their average
            first: Index = scratch.place(0 if side else len(self.mix) - 1, row)
            total: cython.double = 0
            squares: cython.double = 0
            for column in range(scratch.classes):
                total += scratch.logits[first + column]
                squares += scratch.logits[first + column] * scratch.logits[first + column]
            mean: cython.double = total / scratch.classes
            scratch.signs[4 + side] = scratch.logits[first + scratch.likeliest[at]] - mean
            scratch.signs[6] = sqrt(max(squares / scratch.classes - mean * mean, 0.0))  # the first's spread

    @cython.cfunc
    def reason(self, scratch: Scratch, at: Index) -> object:
        row: Index = scratch.pending[at]
        if not scratch.tokens_total[row]:
            return "empty"
        if scratch.strangeness[STRANGENESS * row]:
            return "unfamiliar"
        if not len(self.assurance):
            return None
        self.read_signs(scratch, at)
        total: cython.double = self.assurance[SIGNS]
        sign: Index
        for sign in range(SIGNS):
            total += self.assurance[sign] * scratch.signs[sign]
        return None if total >= 0 else "unfamiliar" if scratch.signs[1] >= 0.5 else "unsure"

    @cython.cfunc
    def prediction(self, scratch: Scratch, at: Index, labels: tuple) -> object:
        row: Index = scratch.pending[at]
        best: Index = scratch.likeliest[at]
        reason = self.reason(scratch, at)
        return Prediction(
            labels[best],
            scratch.probabilities[at * scratch.classes + best],
            self.chosen(scratch, at, labels) if reason is None else (),
            reason,
            self.stage,
            scratch.tokens_read[row],
            scratch.tokens_total[row],
            labels,
            packed(scratch.probabilities, at * scratch.classes, len(labels)),
        )

    def weigh(self, logits_so_far: list, trust: np.ndarray | None, strangeness: np.ndarray | None) -> tuple:
        """For calibration: each row's probabilities, its certainty, and given its `strangeness`, its signs."""
        shape = logits_so_far[0].shape
        scratch: Scratch = Scratch()
        require(len(shape) == 2 and shape[1] > 0, "a stage's scores are not one row for each text")
        same = [x.shape for x in logits_so_far] == [shape] * len(self.mix)
        require(same and self.suits(shape[1]), "the stages' scores disagree")
        scratch.open_rows(shape[0])
        scratch.reserve_scores(len(self.mix), shape[1])
        np.stack(logits_so_far, out=np.asarray(scratch.logits).reshape(len(self.mix), *shape))
        signs = np.zeros((0 if strangeness is None else shape[0], SIGNS))
        if strangeness is not None:
            scratch.set_strangeness(strangeness)
        at: Index
        for at in range(scratch.rows):
            self.weigh_row(scratch, at)
            if strangeness is not None:
                self.read_signs(scratch, at)
                signs[at] = scratch.signs
        certainties = np.asarray(scratch.certainties)[: scratch.rows]
        probabilities = np.asarray(scratch.probabilities).reshape(shape)
        return probabilities, trust if self.by_trust and trust is not None else certainties, signs


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _find_likeliest(scratch: Scratch, at: Index) -> cython.double:
    """Note the place of the first of the row's largest values, and give that value."""
    first: Index = at * scratch.classes
    best: Index = 0
    largest: cython.double = scratch.probabilities[first]
    column: Index
    for column in range(1, scratch.classes):
        if scratch.probabilities[first + column] > largest:
            best, largest = column, scratch.probabilities[first + column]
    scratch.likeliest[at] = best
    return largest


@cython.final
@cython.cclass
class SeveralLabels(Decision):
    """Each label has a probability of its own, and is given if that reaches its cutoff."""

    offsets: GivenReals
    cutoffs: GivenReals
    cutoff_logits: GivenReals

    def __init__(self, spec: Any, labels: tuple) -> None:
        super().__init__(spec, labels)
        require(len(spec.offsets) == len(spec.cutoffs), "a stage's offsets and cutoffs disagree")
        self.offsets, self.cutoffs = view(spec.offsets, np.float64), view(spec.cutoffs, np.float64)
        self.cutoff_logits = view([log(cutoff / (1 - cutoff)) for cutoff in spec.cutoffs], np.float64)

    @cython.cfunc
    def suits(self, classes: Index) -> cython.bint:
        return classes == len(self.cutoffs) and len(self.labels) in (0, classes)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def normalise(self, scratch: Scratch, at: Index) -> cython.void:
        """The certainty grows from a half with the distance, in logits, of the label nearest to its cutoff."""
        first: Index = at * scratch.classes
        margin: cython.double = 700
        column: Index
        for column in range(scratch.classes):
            logit: cython.double = scratch.probabilities[first + column] + self.offsets[column]
            margin = min(margin, abs(logit - self.cutoff_logits[column]))
            scratch.probabilities[first + column] = _sigmoid(logit)
        _find_likeliest(scratch, at)
        scratch.certainties[at] = _sigmoid(margin)

    @cython.cfunc
    def chosen(self, scratch: Scratch, at: Index, labels: tuple) -> tuple:
        first: Index = at * scratch.classes
        count: Index = 0
        last: Index = 0
        column: Index
        for column in range(scratch.classes):
            if scratch.probabilities[first + column] >= self.cutoffs[column]:
                count, last = count + 1, column
        if count < 2:
            return self.alone[last] if count else ()
        ranked = [
            (-scratch.probabilities[first + column], column)
            for column in range(last + 1)
            if scratch.probabilities[first + column] >= self.cutoffs[column]
        ]
        ranked.sort()
        return tuple([labels[pair[1]] for pair in ranked])

    @cython.cfunc
    def sureness(self, scratch: Scratch, at: Index) -> cython.double:
        """If it gives none, the probability that even the likeliest does not apply."""
        first: Index = at * scratch.classes
        least: cython.double = 2
        column: Index
        for column in range(scratch.classes):
            if scratch.probabilities[first + column] >= self.cutoffs[column]:
                least = min(least, scratch.probabilities[first + column])
        return least if least <= 1 else 1 - scratch.probabilities[first + scratch.likeliest[at]]
