"""The cascade: each stage answers the texts that it is sure of and passes on the rest."""

from typing import Any

import cython
import numpy as np

from toolkit.runtime.core.folding import MOST_GROWTH
from toolkit.runtime.core.kernel.arrays import GivenReals, Index, require, view
from toolkit.runtime.core.kernel.decision import Decision
from toolkit.runtime.core.kernel.scorer import Scorer
from toolkit.runtime.core.kernel.scratch import Scratch, borrow, give_back
from toolkit.runtime.errors import BundleError
from toolkit.runtime.question import MAX_CHARACTERS

_LONGEST = cython.declare(Index, MAX_CHARACTERS // MOST_GROWTH)  # surely within the limit
_BRIEF = cython.declare(
    cython.const[cython.int], 5000
)  # bytes and scores that take too little to release the GIL


@cython.final
@cython.cclass
class Router:
    """Takes one text or a batch through some stages, whose `score` gives a `Scored`.

    If the first has a `scorer`, that writes straight into the scratch, so an easy text makes no array at all.
    Otherwise `strangeness` is called for what the scorer would have noted about the texts.
    """

    stages: list
    decisions: list
    scorer: Scorer
    strangeness: Any

    def __init__(self, stages: list, decisions: list, strangeness: Any) -> None:
        sizes = [len(cython.cast(Decision, decision, typecheck=True).mix) for decision in decisions]
        require(sizes == list(range(1, len(stages) + 1)), "a stage has the wrong number of mixing weights")
        scorer: Any = getattr(stages[0], "scorer", None)
        self.stages, self.decisions, self.scorer = stages, decisions, scorer
        self.strangeness = strangeness

    def classify(self, items: list) -> list:
        """One prediction for each item."""
        own = list(items)  # which no other thread can shorten
        return self.route(own, [None] * len(own))

    def classify_text(self, text: Any) -> Any:
        """None unless it is a plain text that is not too long, and so needs no other check."""
        if type(text) is not str or len(text) > _LONGEST or self.scorer is None:
            return None
        return self.route([text], [None])[0]

    @cython.cfunc
    def route(self, items: list, answers: list) -> list:
        scratch: Scratch = borrow()
        scratch.open_rows(len(answers))
        position: Index
        for position in range(len(self.stages)):
            if not scratch.waiting:
                break
            decision: Decision = self.decisions[position]
            skims: cython.bint = position == 0 and self.scorer is not None
            trust = None
            if skims:
                self.scorer.take(items, scratch)
                scratch.reserve_scores(len(self.stages), len(self.scorer.bias))
            else:
                trust = self.ask(position, items, scratch)
            if not decision.suits(scratch.classes):
                raise BundleError(
                    "The bundle's graphs do not fit its manifest: its cutoffs and scores disagree."
                )
            if skims * scratch.size + scratch.waiting * scratch.classes < _BRIEF:
                self.weigh(decision, skims, scratch)
            else:
                with cython.nogil:
                    self.weigh(decision, skims, scratch)
            _settle(decision, position == len(self.stages) - 1, trust, items, scratch, answers)
        give_back(scratch)
        return answers

    @cython.cfunc
    def ask(self, position: Index, items: list, scratch: Scratch) -> object:
        """Have a stage score the rows that are waiting, and give its trust in them, if it has any."""
        reached = [items[scratch.pending[place]] for place in range(scratch.waiting)]
        found, tokens_total, tokens_read, trust = self.stages[position].score(reached)
        if position == 0 and found.ndim == 2:
            scratch.reserve_scores(len(self.stages), found.shape[1])
            scratch.set_strangeness(self.strangeness(items))
        if (
            found.shape != (scratch.waiting, scratch.classes)
            or not scratch.classes
            or len(tokens_total) < scratch.waiting
        ):
            raise BundleError(
                "The bundle's graphs do not fit its manifest: a stage's scores have another shape."
            )
        logits: GivenReals = view(found, np.float64)
        at: Index
        column: Index
        for at in range(scratch.waiting):
            row: Index = scratch.pending[at]
            for column in range(scratch.classes):
                scratch.logits[scratch.place(position, row) + column] = logits[at * scratch.classes + column]
            scratch.tokens_total[row] = tokens_total[at]
            if tokens_read is not None:
                scratch.tokens_read[row] = tokens_read[at]
        return trust

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def weigh(self, decision: Decision, skims: cython.bint, scratch: Scratch) -> cython.void:
        at: Index
        for at in range(scratch.waiting):
            if skims:
                scratch.tokens_total[scratch.pending[at]] = self.scorer.score_row(
                    scratch, scratch.pending[at]
                )
            decision.weigh_row(scratch, at)


@cython.cfunc
def _settle(
    decision: Decision, is_last: cython.bint, trust: Any, items: list, scratch: Scratch, answers: list
) -> cython.void:
    """Answer the rows that the stage is sure of, and leave the others waiting."""
    left: Index = 0
    at: Index
    for at in range(scratch.waiting):
        row: Index = scratch.pending[at]
        certainty: cython.double = scratch.certainties[at]
        if decision.by_trust and trust is not None:
            certainty = trust[at]
        if certainty < decision.threshold and not is_last:
            scratch.pending[left] = row
            left += 1
            continue
        labels: tuple = decision.labels or tuple(items[row].candidates)  # a cloze question brings its own
        if not scratch.likeliest[at] < len(labels) <= scratch.classes:
            raise BundleError("The bundle's graphs do not fit its manifest: its labels and scores disagree.")
        answers[row] = decision.prediction(scratch, at, labels)
    scratch.waiting = left


def text_sizes(items: list) -> list | None:
    """The length of each item, if every one is a plain text that is not too long."""
    sizes = [len(cython.cast(str, item)) for item in items if type(item) is str and len(item) <= _LONGEST]
    return sizes if len(sizes) == len(items) else None
