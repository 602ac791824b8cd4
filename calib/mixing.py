"""Score calibration: the weights that turn one or more stages' logits into honest probabilities."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize

from toolkit.runtime.stages.base import ABSENT

_LEAST_WEIGHT = 1e-3  # keeps a stage's ranking of the classes even if it looks useless
_MOST_WEIGHT = 1e3


class Blend(NamedTuple):
    weights: tuple[float, ...]  # one for each array of logits
    loss: float  # the cross-entropy of their weighted sum


def fit_blend(
    logits: Sequence[np.ndarray],
    answers: np.ndarray,
    row_weights: np.ndarray | None = None,
    prior: np.ndarray | None = None,
) -> Blend:
    """The weights of greatest likelihood; with few rows, they stay close to `prior`."""
    present, rows = logits[0] > ABSENT / 2, np.arange(len(answers))
    stacked = np.stack([(part * present).T for part in logits], dtype=np.float64)  # [array, class, row]
    barred = np.where(present.T, 0, -np.inf) if not present.all() else 0
    shares = np.ones(len(answers)) if row_weights is None else row_weights
    shares = shares / shares.sum()
    # Platt's smoothing: a few rows that are all right must not make the model certain.
    doubt = 1 / (len(answers) + 2)
    wanted = (
        doubt * stacked.sum(axis=1) / present.sum(axis=1) + (1 - doubt) * stacked[:, answers, rows]
    ) @ shares

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        mixed = np.einsum("s,scr->cr", weights, stacked) + barred
        largest = mixed.max(axis=0)
        totals = np.exp(np.subtract(mixed, largest, out=mixed), out=mixed).sum(axis=0)
        value = (np.log(totals) + largest) @ shares - weights @ wanted
        slope = np.einsum("scr,cr->sr", stacked, mixed) @ (shares / totals) - wanted
        if prior is not None:  # worth a handful of rows
            gap, strength = weights / prior - 1, 2 / len(answers)
            value, slope = value + strength * gap @ gap / 2, slope + strength * gap / prior
        return value, slope

    start = np.ones(len(logits)) if prior is None else prior
    bounds = [(_LEAST_WEIGHT, _MOST_WEIGHT)] * len(logits)
    found = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds)
    return Blend(tuple(found.x.tolist()), float(found.fun))


def calibrated_loss(logits: np.ndarray, answers: np.ndarray, row_weights: np.ndarray | None = None) -> float:
    """The cross-entropy at the best temperature: a steadier guide than accuracy, and blind to overconfidence."""
    return fit_blend([logits], answers, row_weights).loss
