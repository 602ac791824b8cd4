"""From the gate's fitted weights to the tables that the core reads."""

import msgspec
import numpy as np

from toolkit.runtime.core.gate import GateSpec, NgramGate
from toolkit.runtime.core.scheme import CHECK_BITS
from toolkit.runtime.core.tables import table_for
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.training.features import Features

ANY_EDIT_FROM = (4, 6, 8, 10)  # letters; the shorter a word, the more real words are one edit from it
_MOST_SPELT_WORDS = 4096
_MOST_BYTES = 4_400_000
_FEWEST_ROWS = 28_000  # that a table may have however many classes there are
_SLOT_BYTES = 6  # besides its weights


class Tables:
    """Keeps some of the rows of `features`, which are its columns and then its sub-words."""

    def __init__(self, features: Features, tokenizer: Tokenizer, rows: np.ndarray) -> None:
        self.rows, self._tokenizer = rows, tokenizer
        multipliers, checks, self._slots = table_for(np.append(features.keys, features.piece_keys)[rows])
        self._arrays = {"multipliers": multipliers, "checks": checks}
        self._is_piece = rows >= len(features.keys)
        self._spec = GateSpec(
            kind="ngram",
            ngrams=features.ngrams,
            buckets=len(checks),
            groups=len(multipliers),
            check_bits=CHECK_BITS,
        )
        words = [word for word in np.sort(rows[rows < features.words]).tolist() if features.spellings[word]]
        if words:
            self._add_spellings(features, words[:_MOST_SPELT_WORDS])

    def _add_spellings(self, features: Features, words: list[int]) -> None:
        """A spelling that several words share leads to the commonest."""
        spellings = [features.spellings[word] for word in words]
        keys, first = np.unique(np.concatenate(spellings), return_index=True)
        multipliers, checks, slots = table_for(keys)
        ranks = np.zeros(len(checks), np.int16)
        ranks[slots] = np.arange(len(words)).repeat([len(own) for own in spellings])[first]
        self._arrays |= {
            "spelling_multipliers": multipliers,
            "spelling_checks": checks,
            "spelling_ranks": ranks,
            "spelt_words": features.keys[words],
        }
        self._spec = msgspec.structs.replace(
            self._spec, spelt_words=len(words), spelling_buckets=len(checks), spelling_groups=len(multipliers)
        )

    def gate(
        self, weights: np.ndarray, bias: np.ndarray, any_edit_from: int = ANY_EDIT_FROM[-1]
    ) -> NgramGate:
        """`weights` has a row for every feature and a column for every class. They are rounded to int8."""
        kept = weights[self.rows]
        if len(bias) == 2:
            kept = kept[:, 1:] - kept[:, :1]
        scale = float(np.abs(kept).max(initial=1e-6)) / 127
        table = np.zeros((self._spec.buckets, kept.shape[1]), np.int8)
        table[self._slots] = np.round(kept / scale)
        subwords = bool(table[self._slots[self._is_piece]].any())
        spec = msgspec.structs.replace(
            self._spec, scale=scale, bias=tuple(bias.tolist()), subwords=subwords, any_edit_from=any_edit_from
        )
        return NgramGate(spec, self._arrays | {"table": table}, self._tokenizer)


def most_rows(classes: int) -> int:
    return max(_MOST_BYTES // (_SLOT_BYTES + (1 if classes == 2 else classes)), _FEWEST_ROWS)


def by_worth(features: Features, weights: np.ndarray) -> np.ndarray:
    """The rows that have any weight, in the order in which to keep them.

    Words come first whatever their weight, since one that was left out would be taken for a misspelling.
    """
    # A sub-word counts only in unknown words, which are about as common as the rarest known ones.
    uses = np.append(features.texts_with, features.pieces.getnnz(axis=0))
    worth = np.ptp(weights, axis=1) * np.sqrt(uses)
    is_word = np.arange(len(worth)) < features.words
    order = np.lexsort((-worth, ~is_word))
    return order[(is_word | (worth > 0))[order]]
