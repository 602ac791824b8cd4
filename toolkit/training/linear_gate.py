"""Fits the n-gram gate: logistic regression whose penalty is lightest where naive Bayes finds a signal."""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch

from toolkit.calib.mixing import calibrated_loss
from toolkit.runtime.manifest import GateSpec
from toolkit.runtime.ngrams import NgramGate, ngram_buckets, table_columns
from toolkit.runtime.progress import Progress
from toolkit.runtime.ragged import Ragged
from toolkit.training.corpus import Corpus
from toolkit.training.defaults import counts_matrix

_TABLE_BYTES = 4_400_000
_MOST_BUCKETS = 1_999_993
_ROOM = 30  # buckets for each distinct n-gram, so that few share one
_PENALTIES = (2.0, 0.5, 0.125, 0.03, 0.008)
_BIAS_STEP = 0.3  # the bias sees every row, so it is scaled down to suit the optimiser's step
_FOLDS = 4


class FittedGate(NamedTuple):
    scorer: NgramGate
    penalty: float


def _bucket_count(tokens: Ragged, ngrams: int, classes: int) -> int:
    """A prime, with room for the n-grams of this data if the size of the bundle allows."""
    room = max(_TABLE_BYTES // table_columns(classes), 32_768)
    taken = np.zeros(_MOST_BUCKETS, bool)
    for found in ngram_buckets(tokens, ngrams, _MOST_BUCKETS):
        taken[found] = True
    count = int(np.clip(_ROOM * taken.sum(), 4096, min(room, _MOST_BUCKETS)))
    while any(count % factor == 0 for factor in range(2, math.isqrt(count) + 1)):
        count -= 1
    return count


class _Regression:
    """One data set's features, and weights that each call of `solve` starts from."""

    def __init__(self, corpus: Corpus, classes: int, ngrams: int, buckets: int) -> None:
        tokens = corpus.texts.tokens
        found = ngram_buckets(tokens, ngrams, buckets)
        counts = counts_matrix(Ragged(np.stack(found, axis=1).ravel(), tokens.offsets * ngrams), buckets)
        # An n-gram from a single text teaches nothing, and a chain of them could spell that text out.
        distinct = np.unique(corpus.keys, return_index=True)[1]
        used = np.bincount(counts[distinct].indices, minlength=buckets) > 1
        used[found[0]] = True
        self._used, self._ngrams, self._buckets = np.flatnonzero(used), ngrams, buckets
        counts = counts[:, self._used]
        lengths = np.maximum(tokens.lengths, 1)
        self._features = scipy.sparse.diags((ngrams * lengths).astype(np.float32) ** -0.5) @ counts
        self._weights = corpus.weights[:, None].astype(np.float32)
        self._targets = corpus.targets(classes) * self._weights

        seen = counts.sign().T @ self._targets
        within, without = seen + 1, seen.sum(axis=1, keepdims=True) - seen + 1
        self._freedom = np.abs(np.log(within / within.sum(axis=0) / (without / without.sum(axis=0)))) + 0.25
        self._parameters = torch.zeros(len(self._used) + 1, classes, requires_grad=True)

    def solve(self, penalty: float, steps: int = 30) -> NgramGate:
        values = self._parameters.detach().numpy()

        def loss() -> float:
            logits = self._features @ (values[:-1] * self._freedom) + values[-1] * _BIAS_STEP
            log_probabilities = torch.from_numpy(logits).log_softmax(dim=1).numpy()
            errors = np.exp(log_probabilities) * self._weights - self._targets
            slopes = (self._features.T @ errors) * self._freedom + penalty * values[:-1]
            self._parameters.grad = torch.from_numpy(np.vstack([slopes, errors.sum(axis=0) * _BIAS_STEP]))
            fit = -(log_probabilities * self._targets).sum(dtype=np.float64)
            return float(fit + penalty / 2 * np.square(values[:-1]).sum(dtype=np.float64))

        torch.optim.LBFGS(
            [self._parameters], max_iter=steps, history_size=5, line_search_fn="strong_wolfe"
        ).step(loss)
        return self._rounded(values[:-1] * self._freedom / math.sqrt(self._ngrams), values[-1] * _BIAS_STEP)

    def _rounded(self, weights: np.ndarray, bias: np.ndarray) -> NgramGate:
        if weights.shape[1] == 2:
            weights = weights[:, 1:] - weights[:, :1]
        scale = float(np.abs(weights).max(initial=1e-6)) / 127
        table = np.zeros((self._buckets, weights.shape[1]), np.int8)
        table[self._used] = np.round(weights / scale)
        spec = GateSpec(
            kind="ngram", ngrams=self._ngrams, buckets=self._buckets, scale=scale, bias=tuple(bias.tolist())
        )
        return NgramGate(spec, table)


def fit_linear_gate(
    train: Corpus, held_out: Corpus, classes: int, ngrams: int, progress: Progress
) -> FittedGate:
    """Relax the penalty for as long as the held-out loss falls."""
    regression = _Regression(train, classes, ngrams, _bucket_count(train.texts.tokens, ngrams, classes))
    best, best_loss = None, math.inf
    for penalty in progress.track(_PENALTIES, "gate"):
        gate = regression.solve(penalty)
        loss = calibrated_loss(gate.logits(held_out.texts.tokens), held_out.answers, held_out.weights)
        if best and loss >= best_loss:
            break
        best, best_loss = FittedGate(gate, penalty), loss
    assert best is not None
    accuracy = (best.scorer.logits(held_out.texts.tokens).argmax(axis=1) == held_out.answers).mean()
    progress.note(f"gate: held-out accuracy {accuracy:.1%}, loss {best_loss:.3f}")
    return best


def cross_fitted_evidence(train: Corpus, fitted: FittedGate) -> Ragged:
    """Each row's evidence from a gate that never saw it: on its own rows, a gate's evidence is too good."""
    spec, tokens, folds = fitted.scorer.spec, train.texts.tokens, train.folds(_FOLDS)
    evidence = np.zeros(len(tokens.values), np.int16)
    for fold in np.unique(folds):
        inside = folds == fold
        if inside.all():
            return fitted.scorer.evidence(tokens)
        others = train.take(np.flatnonzero(~inside))
        gate = _Regression(others, len(spec.bias), spec.ngrams, spec.buckets).solve(fitted.penalty, steps=15)
        found = gate.evidence(tokens.take(np.flatnonzero(inside))).values
        evidence[inside.repeat(tokens.lengths)] = np.round(found * (gate.spec.scale / spec.scale)).clip(
            max=30_000
        )
    return tokens.holding(evidence)
