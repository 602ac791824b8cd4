"""The probability from which each label is given, when a text may have several."""

import numpy as np

_SHARED_ROWS = 20  # a label with so many rows goes half way from the shared cutoff to its own
_SHARE_OF_F1 = 0.4
_RANGE = (0.02, 0.5)


def _best_f1(probabilities: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """For each column, over all cutoffs."""
    hits = np.take_along_axis(answers, np.argsort(-probabilities, axis=0), axis=0).cumsum(axis=0)
    return (2 * hits / (hits[-1] + np.arange(1, len(hits) + 1)[:, None])).max(axis=0)


def fit_cutoffs(probabilities: np.ndarray, answers: np.ndarray) -> tuple[float, ...]:
    """For calibrated probabilities, F1 is highest at a cutoff of half that F1 (Lipton et al. 2014).

    That is far steadier than the cutoff that happens to do best. A little less is used: the F1 of these rows is
    flattered by their choosing it, and macro F1 gains more than micro F1 loses. The shared cutoff is that of micro F1.
    """
    shared = _best_f1(probabilities.reshape(-1, 1), answers.reshape(-1, 1)) * _SHARE_OF_F1
    own, rows = _best_f1(probabilities, answers) * _SHARE_OF_F1, answers.sum(axis=0)
    return tuple(
        ((rows * own + _SHARED_ROWS * shared) / (rows + _SHARED_ROWS)).clip(*_RANGE).round(4).tolist()
    )
