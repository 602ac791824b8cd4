"""Fits the n-gram gate: logistic regression whose penalty is lightest where naive Bayes finds a signal.

A share of naive Bayes's own weights is added, which helps where texts are few or short. A known word's weight
includes those of its sub-words, so only an unknown word has to be cut up at run time.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch

from toolkit.calib.mixing import calibrated_loss
from toolkit.runtime.core.gate import NgramGate
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.runtime.progress import Progress
from toolkit.runtime.ragged import Ragged
from toolkit.training.corpus import Corpus, encode_all
from toolkit.training.features import Features
from toolkit.training.gate_tables import ANY_EDIT_FROM, Tables, by_worth, most_rows

_PENALTIES = (2.0, 0.5, 0.125, 0.03, 0.008)
_POWERS = (1.0, 0.5)  # of naive Bayes's weight, in the penalty; long texts tend to suit the first
_BAYES_SHARES = (0.0, 0.125, 0.25, 0.5, 1.0, 2.0)
_SUBWORD_WEIGHTS = (0.4, 0.7)  # what each counts for beside its word
_CLEAR_GAIN = 0.05  # of the held-out loss, from one such weight, that makes the next worth trying
_BIAS_STEP = 0.3  # the bias sees every row, so it is scaled down to suit the optimiser's step
_CACHED_ROWS = 30_000  # a table this small stays in a processor's cache, and is not pruned further
_PRUNING_LOSS = 0.005  # the share by which pruning may raise the held-out loss
_CORRECTING_LOSS = 0.003  # and by which correcting more spellings may
_FOLDS = 4


class Settings(NamedTuple):
    power: float
    subwords: float
    penalty: float = _PENALTIES[0]
    bayes_share: float = 0.0


class FittedGate(NamedTuple):
    gate: NgramGate
    settings: Settings
    features: Features
    tables: Tables


def _log_ratios(seen: np.ndarray) -> np.ndarray:
    """Naive Bayes's weights, from the rows of each class that hold each feature."""
    within, without = seen + 1, seen.sum(axis=1, keepdims=True) - seen + 1
    ratios = np.log(within / within.sum(axis=0) / (without / without.sum(axis=0)))
    return ratios * seen.any(axis=1, keepdims=True)


class _Regression:
    """Some rows' features, and weights that each call of `solve` starts from."""

    def __init__(self, features: Features, corpus: Corpus, classes: int, rows: np.ndarray) -> None:
        counts, self._features = features.counts[rows], features
        lengths = np.maximum(corpus.texts.tokens.lengths[rows], 1)
        self._design = scipy.sparse.diags((features.ngrams * lengths).astype(np.float32) ** -0.5) @ counts
        self._weights = corpus.weights[rows, None].astype(np.float32)
        self._targets = corpus.targets(classes)[rows] * self._weights
        seen = counts.sign().T @ self._targets
        self._bayes = _log_ratios(seen)
        self._piece_bayes = _log_ratios(features.pieces.T @ seen[: features.words])

    def restart(self, settings: Settings) -> None:
        used = len(self._piece_bayes) if settings.subwords else 0
        self._pieces = self._features.pieces[:, :used]
        self._freedom = (np.abs(np.vstack([self._bayes, self._piece_bayes[:used]])) + 0.1) ** settings.power
        self._freedom[len(self._bayes) :] *= settings.subwords
        self._parameters = torch.zeros(len(self._freedom) + 1, self._bayes.shape[1], requires_grad=True)

    def _folded(self, values: np.ndarray) -> np.ndarray:
        """The weights of the columns, each word's with its sub-words', and then of the sub-words."""
        weights = values[:-1] * self._freedom
        weights[: self._features.words] += self._pieces @ weights[len(self._bayes) :]
        return weights

    def solve(self, penalty: float, steps: int = 30) -> None:
        values = self._parameters.detach().numpy()

        def loss() -> float:
            logits = self._design @ self._folded(values)[: len(self._bayes)] + values[-1] * _BIAS_STEP
            log_probabilities = torch.from_numpy(logits).log_softmax(dim=1).numpy()
            errors = np.exp(log_probabilities) * self._weights - self._targets
            by_column = self._design.T @ errors
            by_piece = self._pieces.T @ by_column[: self._features.words]
            slopes = np.vstack([by_column, by_piece, errors.sum(axis=0) * _BIAS_STEP])
            slopes[:-1] *= self._freedom
            slopes[:-1] += penalty * values[:-1]
            self._parameters.grad = torch.from_numpy(slopes)
            fit = -(log_probabilities * self._targets).sum(dtype=np.float64)
            return float(fit + penalty / 2 * np.square(values[:-1]).sum(dtype=np.float64))

        torch.optim.LBFGS(
            [self._parameters], max_iter=steps, history_size=5, line_search_fn="strong_wolfe"
        ).step(loss)

    def weights(self, bayes_share: float) -> tuple[np.ndarray, np.ndarray]:
        """A row for every feature, and the bias."""
        values = self._parameters.detach().numpy()
        weights = np.pad(self._folded(values), ((0, len(self._piece_bayes) - self._pieces.shape[1]), (0, 0)))
        weights[: len(self._bayes)] += bayes_share * self._bayes
        return weights / math.sqrt(self._features.ngrams), values[-1] * _BIAS_STEP


class _Trial(NamedTuple):
    loss: float
    settings: Settings
    weights: tuple[np.ndarray, np.ndarray]


def _loss(gate: NgramGate, held_out: Corpus) -> float:
    return calibrated_loss(gate.logits(held_out.items), held_out.answers, held_out.weights)


def _best_along_penalties(
    regression: _Regression, start: Settings, tables: Tables, held_out: Corpus
) -> _Trial:
    """Relax the penalty for as long as the held-out loss falls."""

    def trial(settings: Settings) -> _Trial:
        weights = regression.weights(settings.bayes_share)
        return _Trial(_loss(tables.gate(*weights), held_out), settings, weights)

    regression.restart(start)
    best = None
    for penalty in _PENALTIES:
        regression.solve(penalty)
        trials = (trial(start._replace(penalty=penalty, bayes_share=share)) for share in _BAYES_SHARES)
        found = min(trials, key=lambda trial: trial.loss)
        if best is not None and found.loss >= best.loss:
            break
        best = found
    assert best is not None
    return best


def _pruned(best: _Trial, features: Features, tokenizer: Tokenizer, held_out: Corpus) -> Tables:
    """Within the size allowed, and then cut by thirds towards the cache's for as long as that costs little."""
    rows = by_worth(features, best.weights[0])[: most_rows(len(best.weights[1]))]
    tables = Tables(features, tokenizer, rows)
    limit = _loss(tables.gate(*best.weights), held_out) * (1 + _PRUNING_LOSS)
    while (count := max(len(tables.rows) * 2 // 3, _CACHED_ROWS, features.words)) < len(tables.rows):
        smaller = Tables(features, tokenizer, rows[:count])
        if _loss(smaller.gate(*best.weights), held_out) > limit:
            break
        tables = smaller
    return tables


def fit_linear_gate(
    features: Features,
    tokenizer: Tokenizer,
    train: Corpus,
    held_out: Corpus,
    classes: int,
    progress: Progress,
) -> FittedGate:
    """Held-out rows choose the power, how much sub-words count, the penalty and naive Bayes's share."""
    regression = _Regression(features, train, classes, np.arange(train.rows))
    whole = Tables(features, tokenizer, np.arange(len(features.keys) + len(features.piece_keys)))
    trials = (
        _best_along_penalties(regression, Settings(power, 0.0), whole, held_out)
        for power in progress.track(_POWERS, "gate")
    )
    best = min(trials, key=lambda trial: trial.loss)
    for weight in _SUBWORD_WEIGHTS if len(features.piece_keys) else ():
        before, other = (
            best,
            _best_along_penalties(regression, Settings(best.settings.power, weight), whole, held_out),
        )
        best = other if other.loss < best.loss else best
        if best.loss > before.loss * (1 - _CLEAR_GAIN):
            break
    tables = _pruned(best, features, tokenizer, held_out)
    # Correct as much as does no harm: where unknown words are mostly real ones, corrections mislead.
    gates = [tables.gate(*best.weights, letters) for letters in ANY_EDIT_FROM]
    losses = np.array([_loss(gate, held_out) for gate in gates])
    gate = gates[np.argmax(losses <= losses.min() * (1 + _CORRECTING_LOSS))]
    accuracy = (gate.logits(held_out.items).argmax(axis=1) == held_out.answers).mean()
    progress.note(f"gate: held-out accuracy {accuracy:.1%}, loss {_loss(gate, held_out):.3f}")
    return FittedGate(gate, best.settings, features, tables)


def cross_fitted_evidence(train: Corpus, fitted: FittedGate) -> Ragged | None:
    """Each row's evidence from a gate that never saw it: on its own rows, a gate's evidence is too good."""
    spec, tokens, folds = fitted.gate.spec, train.texts.tokens, train.folds(_FOLDS)
    evidence = np.zeros(len(tokens.values), np.int16)
    for fold in np.unique(folds):
        inside = folds == fold
        if inside.all():
            return None
        regression = _Regression(fitted.features, train, len(spec.bias), np.flatnonzero(~inside))
        regression.restart(fitted.settings)
        regression.solve(fitted.settings.penalty, steps=15)
        gate = fitted.tables.gate(*regression.weights(fitted.settings.bayes_share))
        found = encode_all(gate, train.take(np.flatnonzero(inside)).items).evidence
        assert found is not None
        rescaled = np.round(found.values * (gate.spec.scale / spec.scale))
        evidence[inside.repeat(tokens.lengths)] = rescaled.clip(max=30_000)
    return tokens.holding(evidence)
