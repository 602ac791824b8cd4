"""What the gate, the reader and the teacher have in common: texts in, scores out."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from toolkit.runtime.question import Item

ABSENT = -1e4  # the logit of a cloze candidate that a question does not have


class StageScores(NamedTuple):
    """One row for each text."""

    logits: np.ndarray
    trust: np.ndarray | None = None  # the decision network's belief that this answer may stand

    def take(self, rows: Sequence[int] | np.ndarray) -> "StageScores":
        return StageScores(self.logits[rows], None if self.trust is None else self.trust[rows])

    @classmethod
    def join(cls, parts: Sequence["StageScores"]) -> "StageScores":
        trust = [part.trust for part in parts if part.trust is not None]
        return cls(stack_logits([part.logits for part in parts]), np.concatenate(trust) if trust else None)


class Scored(NamedTuple):
    """A stage's scores, and the counts of tokens that its predictions give."""

    logits: np.ndarray
    tokens_total: Sequence[int]
    tokens_read: Sequence[int] | None = None  # by the reader
    trust: np.ndarray | None = None

    @property
    def scores(self) -> StageScores:
        return StageScores(self.logits, self.trust)


# [text, 3]: whether nothing in it is known, and the shares of its words and of its longer n-grams that are not.
Strangeness = Callable[[list[Item]], np.ndarray]


def nothing_strange(items: list[Item]) -> np.ndarray:
    return np.zeros((len(items), 3))


class Stage(Protocol):
    def score(self, items: list[Item]) -> Scored: ...


def stack_logits(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The logits of several batches as one array, though cloze batches may differ in width."""
    stacked = np.full((sum(map(len, parts)), max(part.shape[1] for part in parts)), ABSENT, parts[0].dtype)
    row = 0
    for part in parts:
        stacked[row : row + len(part), : part.shape[1]] = part
        row += len(part)
    return stacked
