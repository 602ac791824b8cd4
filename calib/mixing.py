"""Score calibration: the weights that turn one or more stages' logits into honest probabilities.

Each row has a share of the loss. Targets get Platt's smoothing: a few rows that are all right must not make the
model certain.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.special

from toolkit.runtime.stages.base import ABSENT

_LEAST_WEIGHT = 1e-3  # keeps a stage's ranking of the classes even if it looks useless
_MOST_WEIGHT = 1e3
_OFFSET_PULL = 4.0  # on a label's offset, towards the shared one; about as strong as so many of its rows


class Blend(NamedTuple):
    weights: tuple[float, ...]  # one for each array of logits
    loss: float  # the cross-entropy of their weighted sum
    offsets: tuple[float, ...] = ()  # added to that sum for each label, if a text may have several

    def of(self, logits: Sequence[np.ndarray]) -> np.ndarray:
        return np.tensordot(self.weights, logits, 1) + np.array(self.offsets or 0.0)


def _minimised(
    loss: Callable[[np.ndarray], tuple[float, np.ndarray]],
    arrays: int,
    others: int,
    rows: int,
    prior: np.ndarray | None,
) -> tuple[np.ndarray, float]:
    """The parameters are the arrays' weights, then `others`. The prior is worth a handful of rows."""

    def with_prior(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = loss(parameters)
        if prior is not None:
            gap, strength = parameters[:arrays] / prior - 1, 2 / rows
            value += strength * gap @ gap / 2
            slope[:arrays] += strength * gap / prior
        return value, slope

    start = np.append(np.ones(arrays) if prior is None else prior, np.zeros(others))
    bounds = [(_LEAST_WEIGHT, _MOST_WEIGHT)] * arrays + [(-np.inf, np.inf)] * others
    found = scipy.optimize.minimize(with_prior, start, jac=True, method="L-BFGS-B", bounds=bounds)
    return found.x, float(found.fun)


def softmax_blend(
    logits: Sequence[np.ndarray], answers: np.ndarray, shares: np.ndarray, prior: np.ndarray | None
) -> Blend:
    present, doubt = logits[0] > ABSENT / 2, 1 / (len(answers) + 2)
    stacked = np.stack([(part * present).T for part in logits], dtype=np.float64)  # [array, class, row]
    barred = np.where(present.T, 0, -np.inf) if not present.all() else 0
    right = stacked[:, answers, np.arange(len(answers))]
    wanted = (doubt * stacked.sum(axis=1) / present.sum(axis=1) + (1 - doubt) * right) @ shares

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        mixed = np.einsum("s,scr->cr", weights, stacked) + barred
        largest = mixed.max(axis=0)
        totals = np.exp(np.subtract(mixed, largest, out=mixed), out=mixed).sum(axis=0)
        value = (np.log(totals) + largest) @ shares - weights @ wanted
        return value, np.einsum("scr,cr->sr", stacked, mixed) @ (shares / totals) - wanted

    weights, value = _minimised(loss, len(logits), 0, len(answers), prior)
    return Blend(tuple(weights.tolist()), value)


def sigmoid_blend(
    logits: Sequence[np.ndarray], answers: np.ndarray, shares: np.ndarray, prior: np.ndarray | None
) -> Blend:
    """Each array is taken about its mean, and each offset in steps that suit its rows, so that few turns are needed."""
    (rows, labels), arrays, means = answers.shape, len(logits), np.mean(logits, axis=(1, 2))
    stacked, doubt = np.stack(logits, dtype=np.float64) - means[:, None, None], 1 / (rows + 2)
    rate = (answers.sum() + 0.5) / (answers.size + 1)
    targets, steps = (
        answers * (1 - doubt) + doubt * rate,
        np.sqrt(rows / (answers.sum(axis=0) + _OFFSET_PULL)),
    )

    def offsets_of(parameters: np.ndarray) -> np.ndarray:
        return scipy.special.logit(rate) + parameters[arrays] + parameters[arrays + 1 :] * steps

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        mixed, own = (
            np.einsum("s,srl->rl", parameters[:arrays], stacked) + offsets_of(parameters),
            parameters[arrays + 1 :] * steps,
        )
        probabilities = scipy.special.expit(mixed)
        errors = (probabilities - targets) * shares[:, None]
        softplus = np.maximum(mixed, 0) - np.log(np.maximum(probabilities, 1 - probabilities))
        value = shares @ (softplus - targets * mixed).sum(axis=1) + _OFFSET_PULL / rows * own @ own / 2
        by_label = (errors.sum(axis=0) + _OFFSET_PULL / rows * own) * steps
        return value, np.concatenate([np.einsum("srl,rl->s", stacked, errors), [errors.sum()], by_label])

    parameters, value = _minimised(loss, arrays, 1 + labels, rows, prior)
    offsets = offsets_of(parameters) - parameters[:arrays] @ means
    return Blend(tuple(parameters[:arrays].tolist()), value, tuple(offsets.round(4).tolist()))
