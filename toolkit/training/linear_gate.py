"""Fits the n-gram gate: logistic regression whose penalty is lightest where naive Bayes finds a signal.

A share of naive Bayes's own weights is added, which helps where texts are few or short.
"""

import math
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch

from toolkit.calib.mixing import calibrated_loss
from toolkit.runtime.hashing import ID_SPACE
from toolkit.runtime.manifest import GateSpec
from toolkit.runtime.ngrams import NgramGate, ngram_buckets, table_columns
from toolkit.runtime.progress import Progress
from toolkit.runtime.ragged import Ragged
from toolkit.training.corpus import Corpus
from toolkit.training.defaults import counts_matrix

_TABLE_BYTES = 4_400_000
_ROOM = 48  # the most buckets for each distinct n-gram, so that few share one
_PENALTIES = (2.0, 0.5, 0.125, 0.03, 0.008)
_POWERS = (1.0, 0.5)  # of naive Bayes's weight, in the penalty; long texts tend to suit the first
_BAYES_SHARES = (0.0, 0.125, 0.25, 0.5, 1.0, 2.0)
_BIAS_STEP = 0.3  # the bias sees every row, so it is scaled down to suit the optimiser's step
_FOLDS = 4


class FittedGate(NamedTuple):
    scorer: NgramGate
    power: float
    penalty: float
    bayes_share: float


def _bucket_count(tokens: Ragged, ngrams: int, classes: int) -> int:
    """A power of two, with room for the n-grams of this data if the size of the bundle allows."""
    room = max(_TABLE_BYTES // table_columns(classes), 32_768)
    taken = np.zeros(ID_SPACE, bool)
    for found in ngram_buckets(tokens, ngrams, ID_SPACE):
        taken[found] = True
    return 2 ** int(math.log2(np.clip(_ROOM * taken.sum(), 4096, min(room, ID_SPACE))))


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
        self._bayes = np.log(within / within.sum(axis=0) / (without / without.sum(axis=0)))

    def restart(self, power: float) -> None:
        self._freedom = (np.abs(self._bayes) + 0.1) ** power
        self._parameters = torch.zeros(len(self._used) + 1, self._bayes.shape[1], requires_grad=True)

    def solve(self, penalty: float, steps: int = 30) -> None:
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

    def gate(self, bayes_share: float) -> NgramGate:
        values = self._parameters.detach().numpy()
        weights = (values[:-1] * self._freedom + bayes_share * self._bayes) / math.sqrt(self._ngrams)
        bias = values[-1] * _BIAS_STEP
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
    """For each power, relax the penalty for as long as the held-out loss falls."""
    regression = _Regression(train, classes, ngrams, _bucket_count(train.texts.tokens, ngrams, classes))

    def scored(power: float, penalty: float, share: float) -> tuple[float, FittedGate]:
        gate = regression.gate(share)
        loss = calibrated_loss(gate.logits(held_out.texts.tokens), held_out.answers, held_out.weights)
        return loss, FittedGate(gate, power, penalty, share)

    best, best_loss = None, math.inf
    for power in progress.track(_POWERS, "gate"):
        regression.restart(power)
        last_loss = math.inf
        for penalty in _PENALTIES:
            regression.solve(penalty)
            loss, fitted = min((scored(power, penalty, share) for share in _BAYES_SHARES), key=itemgetter(0))
            if best is None or loss < best_loss:
                best, best_loss = fitted, loss
            if loss >= last_loss:
                break
            last_loss = loss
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
        regression = _Regression(others, len(spec.bias), spec.ngrams, spec.buckets)
        regression.restart(fitted.power)
        regression.solve(fitted.penalty, steps=15)
        gate = regression.gate(fitted.bayes_share)
        found = gate.evidence(tokens.take(np.flatnonzero(inside))).values
        evidence[inside.repeat(tokens.lengths)] = np.round(found * (gate.spec.scale / spec.scale)).clip(
            max=30_000
        )
    return tokens.holding(evidence)
