"""The gate for one text as one compiled loop, for apps that can spare Numba's memory and start-up time.

It gives the very sums that `hash_tokens` and `NgramGate` give, without the fixed cost of their array operations.
"""

from collections.abc import Sequence

import numpy as np

from toolkit.runtime.errors import needs_extra
from toolkit.runtime.hashing import BASE, PAIR_VALUES
from toolkit.runtime.manifest import StageSpec
from toolkit.runtime.ngrams import NgramGate
from toolkit.runtime.prediction import Prediction
from toolkit.runtime.single import ShortCut
from toolkit.runtime.stages import Stages
from toolkit.runtime.tokenizer import opened_bytes

with needs_extra("jit"):
    import numba


@numba.njit
def sums_and_length(data: bytes, pair_values: np.ndarray, table: np.ndarray) -> list[int]:
    """Each column's total for `opened_bytes`, and then the number of tokens."""
    hashes = np.empty(len(data), np.int64)
    tokens, total, power = 0, np.uint64(0), np.uint64(1)
    for at in range(1, len(data)):
        value = pair_values[data[at - 1] + 256 * data[at]]
        if value < 0:
            tokens, total, power = tokens + 1, np.uint64(0), np.uint64(1)
        total += np.uint64(value) * power
        power *= np.uint64(BASE)
        hashes[tokens] = total
    found, mask = [0] * table.shape[1], len(table) - 1
    for token in range(2, tokens + 1):  # the first is the opening
        word, pair = hashes[token] & mask, (hashes[token] - hashes[token - 1]) & mask
        for column in range(table.shape[1]):
            found[column] += table[word, column] + table[pair, column]
    found.append(tokens - 1)
    return found


class CompiledShortCut(ShortCut):
    """For a plan that opens with the gate. A text that the gate passes on takes the plain short cut."""

    def __init__(self, stages: Stages, gate: NgramGate, plan: Sequence[StageSpec]) -> None:
        super().__init__(stages, gate, plan)
        self._table, self._first = gate.table, plan[0]
        sums_and_length(opened_bytes(""), PAIR_VALUES, self._table)  # compiles it now, not in a user's call

    def predict(self, text: str) -> Prediction | None:
        sums, first = sums_and_length(opened_bytes(text), PAIR_VALUES, self._table), self._first
        length = sums.pop()
        answer = self._answer(self._gate_logits(sums, length), first.mix[0], "gate", 0, length)
        return answer if answer.confidence >= first.threshold else super().predict(text)
