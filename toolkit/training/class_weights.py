"""How much a row of each class counts."""

import numpy as np

from toolkit.evaluation.metrics import is_skewed
from toolkit.runtime import InputError
from toolkit.training.config import TrainConfig

_FEWEST_ROWS = 10  # a class with fewer is weighted as if it had so many


def choose_class_weights(
    config: TrainConfig, counts: np.ndarray, labels: tuple[str, ...]
) -> tuple[float, ...]:
    """Scaled so that the average row weighs 1; none if all count the same.

    By default skewed data has each class that is smaller than average raised to the weight of an average one.
    """
    given = config.class_weights
    if isinstance(given, dict):
        if unknown := sorted(given.keys() - set(labels)):
            raise InputError(f"There is a class weight for {unknown[0]!r}, which is not a label in the data.")
        weights = np.array([given.get(label, 1.0) for label in labels])
    elif given == "balanced":
        weights = 1 / counts
    elif given is None and is_skewed(counts):
        weights = np.maximum(counts.mean() / np.maximum(counts, _FEWEST_ROWS), 1)
    else:
        return ()
    return tuple((weights / np.average(weights, weights=counts)).tolist()) if np.ptp(weights) else ()


def for_other_rows(weights: tuple[float, ...], counts: np.ndarray, answers: np.ndarray) -> tuple[float, ...]:
    """Weights that give each class the same share of these rows as `weights` give it of those that were counted."""
    shares = np.array(weights) * counts / np.dot(weights, counts)
    return tuple(
        (shares * len(answers) / np.maximum(np.bincount(answers, minlength=len(counts)), 1)).tolist()
    )
