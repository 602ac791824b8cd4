"""A finite-sample bound on the accuracy that a threshold gives up, by Learn then Test.

A candidate's null hypothesis is that some other candidate is more than `drop` more accurate. It is rejected
only if it is rejected against every rival, so the rivals cost no correction (an intersection-union test).
Candidates are tested in an order fixed on other rows, up to the first failure, which costs none either.
"""

import math

import numpy as np
import scipy.special

_BETS = np.array([0.06, 0.12, 0.25, 0.5, 0.95])


def _log_evidence(right: np.ndarray, weights: np.ndarray, drop: float) -> np.ndarray:
    """For each candidate, the log of an e-value against its null: the wealth from betting on small losses.

    The stake on a row is in proportion to its weight, which is at most 1.
    """
    wealth = np.zeros((len(right), len(right), len(_BETS)))
    for weight in np.unique(weights):
        hits = right[:, weights == weight].astype(np.float32)
        both = hits @ hits.T
        gained = (
            both.diagonal()[:, None] - both
        )  # [candidate, rival]: rows that only the candidate gets right
        counts = np.stack([gained, hits.shape[1] - gained - gained.T, gained.T], axis=-1)
        wealth += counts @ np.log1p(np.outer(drop - np.array([-1, 0, 1]), weight * _BETS))
    return (scipy.special.logsumexp(wealth, axis=-1) - math.log(len(_BETS))).min(axis=1)


def certified(
    right: np.ndarray, stakes: np.ndarray, planning: np.ndarray, drop: float, guarantee: float
) -> np.ndarray:
    """The candidates that, all together with probability `guarantee`, are within `drop` of the best one.

    `right` says which candidate is right on which row. The rows `planning` order them, and the others test them.
    `stakes` is each row's weight over the largest that any row could have.
    """
    order = np.argsort(-_log_evidence(right[:, planning], stakes[planning], drop), kind="stable")
    evidence = _log_evidence(np.delete(right, planning, axis=1), np.delete(stakes, planning), drop)
    return order[np.logical_and.accumulate(evidence[order] >= -math.log1p(-guarantee))]


def fewest_rows(drop: float, guarantee: float) -> float:
    """Test rows that certifying anything takes, even if the stages never disagree."""
    if drop <= 0:
        return math.inf
    return math.ceil((math.log(len(_BETS)) - math.log1p(-guarantee)) / math.log1p(drop * _BETS[-1]))
