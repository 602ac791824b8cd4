"""The gate's fitted weights, and their pruning. A run keeps them, so that `export` can prune further."""

from typing import NamedTuple

import numpy as np
import safetensors.numpy
from scipy import sparse

from toolkit.runtime.core.gate import NgramGate
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.runtime.ragged import Ragged, offsets_of
from toolkit.training.gate_tables import ANY_EDIT_FROM, ENTRY_BYTES, START_BYTES, Inventory, Tables

_SLOT_BYTES = 5.4  # besides its weights
_SPELLING_BYTES = 8
_SPARE = 1.03  # slots for each key
_SPELLING_SHARE, _WORDS_SHARE = 0.1, 0.6  # the most of a budget that respelling, and knowing words, may claim


def row_bytes(classes: int) -> float:
    """In a dense table."""
    return (_SLOT_BYTES + (1 if classes == 2 else classes)) * _SPARE


def _per_row(operation: np.ufunc, values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """A reduction over each row's entries; 0 for a row with none."""
    return operation.reduceat(np.append(values, [0]), starts[:-1]) * (np.diff(starts) > 0)


def centred(weights: sparse.csr_matrix) -> sparse.csr_matrix:
    """Softmax ignores what a row adds to every class, so each full row's median is taken off."""
    classes, moved, lengths = weights.shape[1], weights.copy(), np.diff(weights.indptr)
    full = (lengths == classes).repeat(lengths)
    rows = moved.data[full].reshape(-1, classes)
    ranked = np.sort(rows, axis=1)
    moved.data[full] = (rows - (ranked[:, [classes // 2]] + ranked[:, [(classes - 1) // 2]]) / 2).ravel()
    return moved


class GateWeights(NamedTuple):
    inventory: Inventory
    weights: sparse.csr_matrix  # [row, class]
    bias: np.ndarray
    any_edit_from: int = ANY_EDIT_FROM[-1]

    def gate(self, tokenizer: Tokenizer) -> NgramGate:
        return Tables(self.inventory, tokenizer).gate(self.weights, self.bias, self.any_edit_from)

    def within(self, budget: float) -> "GateWeights":
        """Pruned to about this many bytes: by whole rows, or by single weights if that keeps more of their worth.

        The commoner words stay whatever their weights, since one that was left out would be taken for a misspelling.
        """
        spellings, starts = self.inventory.spellings, self.weights.indptr
        affordable = spellings.offsets * _SPELLING_BYTES <= budget * _SPELLING_SHARE
        ends = np.minimum(spellings.offsets, spellings.offsets[affordable][-1])
        inventory = self.inventory._replace(spellings=Ragged(spellings.values[: ends[-1]], ends))
        budget -= (ends[-1] + np.count_nonzero(np.diff(ends))) * _SPELLING_BYTES
        worth = np.square(self.weights.data) * inventory.uses.repeat(np.diff(starts))
        rows, weights = self._best_rows(worth, budget), self.weights
        wanted = max(inventory.words, int(np.count_nonzero(np.diff(starts))))
        if len(self.bias) > 2 * START_BYTES and len(rows) < wanted:
            other_rows, entries = self._best_entries(worth, budget)
            if worth[entries].sum() > _per_row(np.add, worth, starts)[rows].sum():
                rows, weights = other_rows, weights.copy()
                weights.data *= entries
                weights.eliminate_zeros()
        return self._replace(inventory=inventory.take(rows), weights=weights[rows])

    def _best_rows(self, worth: np.ndarray, budget: float) -> np.ndarray:
        room, by_row = int(budget / row_bytes(len(self.bias))), _per_row(np.add, worth, self.weights.indptr)
        by_row[: self.inventory.words] += 1e-12
        by_row[: min(self.inventory.words, int(room * _WORDS_SHARE))] = np.inf
        return np.sort(np.argsort(-by_row, kind="stable")[: min(room, np.count_nonzero(by_row))])

    def _best_entries(self, worth: np.ndarray, budget: float) -> tuple[np.ndarray, np.ndarray]:
        """The rows to keep, and a mask of their entries. A row's slot is paid for with its best entry."""
        slot, lengths = (_SLOT_BYTES + START_BYTES) * _SPARE, np.diff(self.weights.indptr)
        words, owners = (
            min(self.inventory.words, int(budget * _WORDS_SHARE / 2 / slot)),
            np.arange(len(lengths)).repeat(lengths),
        )
        order = np.argsort(-worth, kind="stable")[: min(int(budget / ENTRY_BYTES), np.count_nonzero(worth))]
        costs, (rows, first) = (
            np.full(len(order), float(ENTRY_BYTES)),
            np.unique(owners[order], return_index=True),
        )
        costs[first[rows >= words]] += slot
        kept, mask = order[costs.cumsum() <= budget - words * slot], np.zeros(len(worth), bool)
        mask[kept] = True
        return np.union1d(np.arange(words), owners[kept]), mask

    def to_bytes(self) -> bytes:
        ngrams, keys, uses, first_piece, spellings, multi_label = self.inventory
        return safetensors.numpy.save(
            {
                "numbers": np.array([ngrams, first_piece, self.any_edit_from, multi_label]),
                "keys": keys,
                "uses": uses,
                "spellings": spellings.values,
                "spelling_counts": spellings.lengths,
                "weights": self.weights.data,
                "classes": self.weights.indices.astype(np.int16),
                "starts": self.weights.indptr,
                "bias": self.bias,
            }
        )

    @classmethod
    def from_bytes(cls, stored: bytes) -> "GateWeights":
        found = safetensors.numpy.load(stored)
        ngrams, first_piece, any_edit_from, multi_label = found["numbers"].tolist()
        spellings = Ragged(found["spellings"], offsets_of(found["spelling_counts"]))
        shape = len(found["keys"]), len(found["bias"])
        weights = sparse.csr_matrix((found["weights"], found["classes"], found["starts"]), shape)
        inventory = Inventory(ngrams, found["keys"], found["uses"], first_piece, spellings, bool(multi_label))
        return cls(inventory, weights, found["bias"], any_edit_from)
