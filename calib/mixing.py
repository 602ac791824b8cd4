"""Score calibration: the weights that turn one or more stages' logits into honest probabilities."""

from collections.abc import Sequence

import numpy as np
import scipy.optimize
import scipy.special

from toolkit.runtime.stages.base import ABSENT

_LEAST_WEIGHT = 1e-3  # keeps a stage's ranking of the classes even if it looks useless
_MOST_WEIGHT = 1e3


def _fit(
    logits: Sequence[np.ndarray],
    answers: np.ndarray,
    row_weights: np.ndarray | None,
    prior: np.ndarray | None,
) -> scipy.optimize.OptimizeResult:
    stacked = np.stack(logits).astype(np.float64)
    present = stacked[0] > ABSENT / 2
    stacked *= present
    # Platt's smoothing: a few rows that are all right must not make the model certain.
    doubt = 1 / (len(answers) + 2)
    targets = present * (doubt / np.maximum(present.sum(axis=1, keepdims=True), 1))
    targets[np.arange(len(answers)), answers] += 1 - doubt
    shares = np.ones(len(answers)) if row_weights is None else row_weights
    shares = (shares / shares.sum())[:, None]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        mixed = np.where(present, np.einsum("s,src->rc", weights, stacked), -np.inf)
        log_probabilities = scipy.special.log_softmax(mixed, axis=1)
        value = -(shares * targets * np.where(present, log_probabilities, 0)).sum()
        slope = np.einsum("src,rc->s", stacked, shares * (np.exp(log_probabilities) - targets))
        if prior is not None:  # worth a handful of rows
            gap, strength = weights / prior - 1, 2 / len(answers)
            value, slope = value + strength * gap @ gap / 2, slope + strength * gap / prior
        return value, slope

    start = np.ones(len(logits)) if prior is None else prior
    bounds = [(_LEAST_WEIGHT, _MOST_WEIGHT)] * len(logits)
    return scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds)


def fit_weights(
    logits: Sequence[np.ndarray],
    answers: np.ndarray,
    row_weights: np.ndarray | None = None,
    prior: np.ndarray | None = None,
) -> tuple[float, ...]:
    """One weight for each array of logits, by maximum likelihood; with few rows, close to `prior`."""
    return tuple(_fit(logits, answers, row_weights, prior).x.tolist())


def calibrated_loss(logits: np.ndarray, answers: np.ndarray, row_weights: np.ndarray | None = None) -> float:
    """The cross-entropy at the best temperature: a steadier guide than accuracy, and blind to overconfidence."""
    return float(_fit([logits], answers, row_weights, None).fun)
