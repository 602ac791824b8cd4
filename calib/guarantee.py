"""A finite-sample bound on the accuracy that a threshold gives up, by Learn then Test.

A candidate's null hypothesis is that some other candidate is more than `drop` more accurate. It is rejected
only if it is rejected against every rival, so the rivals cost no correction (an intersection-union test).
Candidates are tested in an order fixed on other rows, up to the first failure, which costs none either.
"""

import math

import numpy as np
import scipy.special

_BETS = np.array([0.06, 0.12, 0.25, 0.5, 0.95])


def _log_evidence(right: np.ndarray, drop: float) -> np.ndarray:
    """For each candidate, the log of an e-value against its null: the wealth from betting on small losses."""
    hits = right.astype(np.float32)
    both = hits @ hits.T
    gained = both.diagonal()[:, None] - both  # [candidate, rival]: rows that only the candidate gets right
    counts = np.stack([gained, right.shape[1] - gained - gained.T, gained.T], axis=-1)
    growth = np.log1p(np.outer(drop - np.array([-1, 0, 1]), _BETS))
    return (scipy.special.logsumexp(counts @ growth, axis=-1) - math.log(len(_BETS))).min(axis=1)


def certified(planning: np.ndarray, testing: np.ndarray, drop: float, guarantee: float) -> np.ndarray:
    """The candidates that, all together with probability `guarantee`, are within `drop` of the best one.

    `planning` and `testing` say which candidate is right on which row, for two disjoint sets of rows.
    """
    order = np.argsort(-_log_evidence(planning, drop), kind="stable")
    passed = _log_evidence(testing, drop)[order] >= -math.log1p(-guarantee)
    return order[np.logical_and.accumulate(passed)]


def fewest_rows(drop: float, guarantee: float) -> float:
    """Test rows that certifying anything takes, even if the stages never disagree."""
    if drop <= 0:
        return math.inf
    return math.ceil((math.log(len(_BETS)) - math.log1p(-guarantee)) / math.log1p(drop * _BETS[-1]))
