"""The default gate: a linear model over hashed words and word pairs.

Its weights are small integers in every precision, so its sums are exact: they cannot overflow or depend on
the batch. `gate.onnx` is the same function of the same bytes; this form spares short texts a graph call.
"""

from zlib import adler32

import numpy as np

from toolkit.runtime.encoding import Encoded
from toolkit.runtime.manifest import GateSpec
from toolkit.runtime.ragged import Ragged
from toolkit.runtime.tokenizer import OPENING

SPREAD = 1_000_003  # sets the n-grams of three tokens and more apart from the shorter ones

_UNSIGNED = bytes(byte ^ 128 for byte in range(256))  # adds 128 to an int8
_ADLER_TOKENS = 128  # Adler-32's low half is 1 plus the sum of the bytes, while that stays below 65,521
_ADLER_COLUMNS = 12  # with more, numpy adds them up sooner


def table_columns(classes: int) -> int:
    """Two classes need only the difference of their scores."""
    return 1 if classes == 2 else classes


def ngram_buckets(tokens: Ragged, ngrams: int, buckets: int) -> list[np.ndarray]:
    """For each n, the bucket of the n-gram that ends at each token: its id less the bucket before it."""
    ids = tokens.values
    found = [ids & (buckets - 1)]
    for n in range(2, ngrams + 1):
        before = np.empty(len(ids) + 1, np.int64)
        before[1:] = found[-1] if n == 2 else found[-1] * SPREAD + 1
        before[tokens.offsets] = OPENING
        found.append((ids - before[:-1]) & (buckets - 1))
    return found


def evidence_in(contributions: np.ndarray) -> np.ndarray:
    """How strongly each token sets one class apart from another, whichever it favours."""
    return np.abs(contributions[:, 0]) if contributions.shape[1] == 1 else np.ptp(contributions, axis=1)


class NgramGate:
    def __init__(self, spec: GateSpec, weights: bytes | np.ndarray) -> None:
        self.spec = spec
        self._columns = table_columns(len(spec.bias))
        self.table = np.frombuffer(weights, np.int8, spec.buckets * self._columns).reshape(spec.buckets, -1)
        self._bias, self._mask = np.array(spec.bias), np.array(spec.buckets - 1)
        # Each row as one item: numpy indexes one dimension quickest, and whole numbers quicker than raw bytes.
        self._rows = self.table.view(f"{'i' if self._columns in (1, 4, 8) else 'V'}{self._columns}")[:, 0]

    def contributions(self, tokens: Ragged) -> Ragged:
        """What the n-grams that end at each token add to each column."""
        first, *rest = ngram_buckets(tokens, self.spec.ngrams, self.spec.buckets)
        total = self.table.take(first, axis=0).astype(np.int16)
        for buckets in rest:
            total += self.table.take(buckets, axis=0)
        return tokens.holding(total)

    def evidence(self, tokens: Ragged) -> Ragged:
        return tokens.holding(evidence_in(self.contributions(tokens).values))

    def logits(self, tokens: Ragged) -> np.ndarray:
        return self._logits_from(self.contributions(tokens))

    def guide(self, batch: Encoded) -> Encoded:
        """The batch with what a guided head asks of the gate."""
        found = self.contributions(batch.tokens)
        logits = Ragged(self._logits_from(found).astype(np.float32), np.arange(batch.rows + 1))
        return batch._replace(evidence=found.holding(evidence_in(found.values)), gate_logits=logits)

    def _logits_from(self, contributions: Ragged) -> np.ndarray:
        scales = self.spec.scale / np.sqrt(np.maximum(contributions.lengths, 1))
        logits = np.empty((contributions.rows, len(self._bias)))
        logits[:] = self._bias
        logits[:, -self._columns :] += contributions.sums(np.int64) * scales[:, None]
        return logits

    def single_weights(self, opened_hashes: np.ndarray) -> bytes:
        """The table's rows for one text's words, and then for its pairs."""
        buckets = opened_hashes & self._mask
        words, rows = buckets[1:], self._rows
        return rows[words].tobytes() + rows[words - buckets[:-1]].tobytes()  # a negative index wraps round

    def single_sums(self, weights: bytes, tokens: int) -> list[int]:
        """The total of each column of `single_weights`."""
        columns = self._columns
        if tokens > _ADLER_TOKENS or columns > _ADLER_COLUMNS:
            return np.add.reduce(np.ndarray((2 * tokens, columns), np.int8, weights), 0, np.int64).tolist()
        unsigned, excess = weights.translate(_UNSIGNED), 1 + 256 * tokens
        if columns == 1:
            return [(adler32(unsigned) & 0xFFFF) - excess]
        return [(adler32(unsigned[column::columns]) & 0xFFFF) - excess for column in range(columns)]

    def single_evidence(self, weights: bytes) -> np.ndarray:
        found = np.frombuffer(weights, np.int8).astype(np.int16).reshape(2, -1, self._columns)
        return evidence_in(found[0] + found[1])
