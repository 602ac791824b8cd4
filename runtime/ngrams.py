"""The default gate: a linear model over hashed words and word pairs.

Its weights are small integers in every precision, so its sums are exact: they cannot overflow or depend on
the batch. `gate.onnx` is the same function of the same bytes; this form spares short texts a graph call.
"""

import math

import numpy as np

from toolkit.runtime.manifest import GateSpec
from toolkit.runtime.ragged import Ragged

SPREAD = 1_000_003  # mixes the bucket of the n-gram before into the next one


def table_columns(classes: int) -> int:
    """Two classes need only the difference of their scores."""
    return 1 if classes == 2 else classes


def ngram_buckets(tokens: Ragged, ngrams: int, buckets: int) -> list[np.ndarray]:
    """For each n, the bucket of the n-gram that ends at each token. A text opens after bucket 1."""
    ids = tokens.values
    found = [ids % buckets]
    for _ in range(1, ngrams):
        before = np.empty(len(ids) + 1, np.int64)
        np.multiply(found[-1], SPREAD, out=before[1:])
        before[tokens.offsets] = SPREAD
        found.append((before[:-1] + ids) % buckets)
    return found


def evidence_in(contributions: np.ndarray) -> np.ndarray:
    """How strongly each token sets one class apart from another, whichever it favours."""
    return np.abs(contributions[:, 0]) if contributions.shape[1] == 1 else np.ptp(contributions, axis=1)


class NgramGate:
    def __init__(self, spec: GateSpec, weights: bytes | np.ndarray) -> None:
        self.spec = spec
        self._columns = table_columns(len(spec.bias))
        self.table = np.frombuffer(weights, np.int8, spec.buckets * self._columns).reshape(spec.buckets, -1)
        self._flat = self.table.reshape(-1).data
        self._bias = np.array(spec.bias)

    def contributions(self, tokens: Ragged) -> np.ndarray:
        """What the n-grams that end at each token add to each column."""
        first, *rest = ngram_buckets(tokens, self.spec.ngrams, self.spec.buckets)
        total = self.table.take(first, axis=0).astype(np.int16)
        for buckets in rest:
            total += self.table.take(buckets, axis=0)
        return total

    def evidence(self, tokens: Ragged) -> Ragged:
        return tokens.holding(evidence_in(self.contributions(tokens)))

    def logits(self, tokens: Ragged) -> np.ndarray:
        sums = tokens.holding(self.contributions(tokens)).sums(np.int64)
        logits = np.empty((tokens.rows, len(self._bias)))
        logits[:] = self._bias
        logits[:, -self._columns :] += (
            sums * (self.spec.scale / np.sqrt(np.maximum(tokens.lengths, 1)))[:, None]
        )
        return logits

    def single_logits(self, sums: list[int], length: int) -> list[float]:
        """`logits` for one text, from its total in each column."""
        bias, scale = self.spec.bias, self.spec.scale / math.sqrt(length or 1)
        if len(sums) == 1:
            return [bias[0], bias[1] + sums[0] * scale]
        return [start + total * scale for start, total in zip(bias, sums, strict=True)]

    def short_logits(self, ids: list[int]) -> list[float]:
        """`logits` for one text of so few tokens that Python's own arithmetic is the quickest."""
        size, before = self.spec.buckets, 1
        if self.spec.ngrams != 2:
            return self.logits(Ragged.single(np.array(ids, np.int64)))[0].tolist()
        if self._columns == 1:
            total, weights = 0, self._flat
            for token in ids:
                total += weights[(before * SPREAD + token) % size]
                total += weights[before := token % size]
            return self.single_logits([total], len(ids))
        buckets = [token % size for token in ids]
        buckets += [
            (word * SPREAD + token) % size for word, token in zip([before, *buckets], ids, strict=False)
        ]
        return self.single_logits(
            np.add.reduce(self.table.take(buckets, axis=0), 0, np.int64).tolist(), len(ids)
        )
