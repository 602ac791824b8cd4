"""Training rows as arrays."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import sparse

from toolkit.calib.forms import Form, form_of
from toolkit.data.examples import Examples
from toolkit.runtime.core.gate import NgramGate
from toolkit.runtime.core.tokenizer import Encoded, Tokenizer
from toolkit.runtime.question import Item

_ENCODE_ROWS = 2000


class Origin(IntEnum):
    GIVEN = 0  # by the user. Only these count towards `min_texts`
    VARIED = 1  # made up from such a text
    WORD = 2  # one word that enough given texts hold
    PUBLIC_WORD = 3  # one word of a teacher's vocabulary


class Corpus(NamedTuple):
    items: Sequence[Item]
    texts: Encoded
    answers: np.ndarray  # in either form; the teacher's choice for unlabelled text
    weights: np.ndarray
    keys: np.ndarray  # equal for duplicates, and for the pieces and variants of one text
    origins: np.ndarray
    soft: sparse.csr_matrix | None = None  # [row, class] probabilities to learn in place of `answers`
    meanings: np.ndarray | None = None  # an encoder's vector for each row

    @property
    def rows(self) -> int:
        return len(self.answers)

    def take(self, rows: np.ndarray) -> "Corpus":
        items = [self.items[row] for row in rows.tolist()]
        by_row: list[Any] = [x if x is None else x[rows] for x in cast("tuple[Any, ...]", self[2:])]
        return Corpus(items, self.texts.take(rows), *by_row)

    @property
    def form(self) -> Form:
        return form_of(self.answers)

    @property
    def classes(self) -> int:
        """As far as these rows show."""
        return int(self.answers.max()) + 1 if self.form.exclusive else self.answers.shape[1]

    def targets(self, classes: int) -> sparse.csr_matrix:
        return self.form.targets(self.answers, classes) if self.soft is None else self.soft

    def right(self, logits: np.ndarray) -> np.ndarray:
        return self.form.right(logits, self.answers)

    def chance_loss(self) -> float:
        return self.form.chance_loss(self.answers, self.weights)

    def folds(self, count: int) -> np.ndarray:
        """A fold number for each row, which duplicates share."""
        return self.keys % np.uint64(count)


class Split(NamedTuple):
    train: Corpus
    held_out: Corpus | None  # None for the last fit of a cross-validation, which takes every row


def encode_all(encoder: Tokenizer | NgramGate, items: Sequence[Item], scores: bool = True) -> Encoded:
    """Without `scores`, the gate's logits are one column of zeros: with many classes they would fill the memory."""
    parts = (encoder.encode(items[at : at + _ENCODE_ROWS]) for at in range(0, len(items), _ENCODE_ROWS))
    return Encoded.join(
        [part if scores else part._replace(gate_logits=np.zeros((part.rows, 1))) for part in parts]
    )


def make_corpus(examples: Examples, tokenizer: Tokenizer, labels: Sequence[str]) -> Corpus:
    texts, answers = encode_all(tokenizer, examples.items), examples.answers(labels)
    weights, origins = np.ones(len(answers), np.float32), np.full(len(answers), Origin.GIVEN, np.int8)
    return Corpus(examples.items, texts, answers, weights, examples.keys(), origins)
