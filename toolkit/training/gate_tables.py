"""From the gate's fitted weights to the tables that the core reads."""

from typing import NamedTuple

import msgspec
import numpy as np
from scipy import sparse

from toolkit.runtime.core.gate import GateSpec, NgramGate
from toolkit.runtime.core.scheme import CHECK_BITS
from toolkit.runtime.core.tables import table_for
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.runtime.ragged import Arrays, Ragged

ANY_EDIT_FROM = (4, 6, 8, 10)  # letters; the shorter a word, the more real words are one edit from it
ENTRY_BYTES = 3  # in a sparse table: a weight with its class
START_BYTES = 4  # and where a slot's weights begin


class Inventory(NamedTuple):
    """What the rows of the weights stand for: words, commonest first, then longer n-grams, then sub-words."""

    ngrams: int
    keys: np.ndarray
    uses: np.ndarray  # roughly, the texts in which each counts
    first_piece: int
    spellings: Ragged  # a row for each word, which is empty if it is not to be respelt
    multi_label: bool = False

    @property
    def words(self) -> int:
        return self.spellings.rows

    def take(self, rows: np.ndarray) -> "Inventory":
        """`rows` must be in order."""
        spellings = self.spellings.take(rows[rows < self.words])
        first_piece = int(rows.searchsorted(self.first_piece))
        return Inventory(
            self.ngrams, self.keys[rows], self.uses[rows], first_piece, spellings, self.multi_label
        )


def _spelling_arrays(inventory: Inventory) -> Arrays:
    """A spelling that several words share leads to the commonest."""
    lengths = inventory.spellings.lengths
    if not len(words := np.flatnonzero(lengths)):
        return {}
    keys, first = np.unique(inventory.spellings.values, return_index=True)
    multipliers, checks, slots = table_for(keys)
    ranks = np.zeros(len(checks), np.int16)
    ranks[slots] = np.arange(len(words)).repeat(lengths[words])[first]
    return {
        "spelling_multipliers": multipliers,
        "spelling_checks": checks,
        "spelling_ranks": ranks,
        "spelt_words": inventory.keys[words],
    }


class Tables:
    """An inventory's keys in their slots, ready for any weights."""

    def __init__(self, inventory: Inventory, tokenizer: Tokenizer) -> None:
        self._inventory, self._tokenizer = inventory, tokenizer
        multipliers, checks, self._slots = table_for(inventory.keys)
        spelling = _spelling_arrays(inventory)
        self._arrays = {"multipliers": multipliers, "checks": checks} | spelling
        self._spec = GateSpec(
            kind="ngram",
            ngrams=inventory.ngrams,
            buckets=len(checks),
            groups=len(multipliers),
            check_bits=CHECK_BITS,
            multi_label=inventory.multi_label,
            spelt_words=len(spelling.get("spelt_words", ())),
            spelling_buckets=len(spelling.get("spelling_checks", ())),
            spelling_groups=len(spelling.get("spelling_multipliers", ())),
        )

    def _dense(self, weights: sparse.csr_matrix) -> tuple[Arrays, float]:
        rows = weights.toarray()
        rows = rows[:, 1:] - rows[:, :1] if rows.shape[1] == 2 and not self._spec.multi_label else rows
        scale = float(np.abs(rows).max(initial=1e-6)) / 127
        table = np.zeros((self._spec.buckets, rows.shape[1]), np.int8)
        table[self._slots] = np.round(rows / scale)
        return {"table": table}, scale

    def _sparse(self, weights: sparse.csr_matrix) -> tuple[Arrays, float]:
        scale, entries = float(np.abs(weights.data).max(initial=1e-6)) / 127, weights.tocoo()
        values, shape = np.round(entries.data / scale).astype(np.int8), (self._spec.buckets, weights.shape[1])
        table = sparse.csr_matrix((values, (self._slots[entries.row], entries.col)), shape)
        starts, classes = table.indptr.astype(np.int32), table.indices.astype(np.int16)
        return {"table": table.data, "starts": starts, "classes": classes}, scale

    def gate(
        self, weights: sparse.csr_matrix, bias: np.ndarray, any_edit_from: int = ANY_EDIT_FROM[-1]
    ) -> NgramGate:
        """`weights` is [row, class]. They are rounded to int8, and stored in whichever layout is smaller."""
        smaller = 0 < ENTRY_BYTES * weights.nnz < (len(bias) - START_BYTES) * weights.shape[0]
        arrays, scale = self._sparse(weights) if smaller else self._dense(weights)
        spec = msgspec.structs.replace(
            self._spec,
            scale=scale,
            bias=tuple(bias.tolist()),
            entries=len(arrays.get("classes", ())),
            subwords=bool(weights.data[weights.indptr[self._inventory.first_piece] :].any()),
            any_edit_from=any_edit_from,
        )
        return NgramGate(spec, self._arrays | arrays, self._tokenizer)
