"""Training rows as arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.special

from toolkit.data.examples import Examples
from toolkit.runtime.core.gate import NgramGate
from toolkit.runtime.core.tokenizer import Encoded, Tokenizer
from toolkit.runtime.question import Item

_ENCODE_ROWS = 2000


class Corpus(NamedTuple):
    items: Sequence[Item]
    texts: Encoded
    answers: np.ndarray  # the right class or candidate; the teacher's choice for unlabelled text
    weights: np.ndarray
    keys: np.ndarray  # equal for duplicates, and for the pieces of one unlabelled text
    soft: np.ndarray | None = None  # [row, class] probabilities to learn in place of `answers`

    @property
    def rows(self) -> int:
        return len(self.answers)

    def take(self, rows: np.ndarray) -> "Corpus":
        soft = None if self.soft is None else self.soft[rows]
        items = [self.items[row] for row in rows.tolist()]
        return Corpus(
            items, self.texts.take(rows), self.answers[rows], self.weights[rows], self.keys[rows], soft
        )

    def targets(self, classes: int) -> np.ndarray:
        return (
            self.soft
            if self.soft is not None
            else (self.answers[:, None] == np.arange(classes)).astype(np.float32)
        )

    def chance_loss(self) -> float:
        """The cross-entropy of guessing by the classes' shares alone."""
        return float(scipy.special.entr(np.bincount(self.answers, self.weights) / self.weights.sum()).sum())

    def folds(self, count: int) -> np.ndarray:
        """A fold number for each row, which duplicates share."""
        return self.keys % np.uint64(count)


def encode_all(encoder: Tokenizer | NgramGate, items: Sequence[Item]) -> Encoded:
    return Encoded.join(
        [encoder.encode(items[at : at + _ENCODE_ROWS]) for at in range(0, len(items), _ENCODE_ROWS)]
    )


def make_corpus(
    examples: Examples, tokenizer: Tokenizer, labels: Sequence[str], class_weights: Sequence[float]
) -> Corpus:
    answers = examples.answers(labels)
    weights = (
        np.array(class_weights, np.float32)[answers] if class_weights else np.ones(len(answers), np.float32)
    )
    return Corpus(examples.items, encode_all(tokenizer, examples.items), answers, weights, examples.keys())
