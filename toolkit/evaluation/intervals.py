"""95% confidence intervals."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import bdtr

Interval = tuple[float, float]

Z_95 = 1.959964
_RESAMPLES = 200


def interval(share: float, rows: int) -> Interval:
    """Wilson's."""
    if not rows:
        return 0.0, 1.0
    slack = Z_95**2 / rows
    centre, reach = share + slack / 2, math.sqrt(slack * share * (1 - share) + slack**2 / 4)
    return max((centre - reach) / (1 + slack), 0.0), min((centre + reach) / (1 + slack), 1.0)


def f1_interval(hits: int, errors: int) -> Interval:
    """F1 is 2J / (1 + J), and J, the Jaccard index, is a plain share of hits among hits and errors."""
    low, high = interval(hits / max(hits + errors, 1), hits + errors)
    return 2 * low / (1 + low), 2 * high / (1 + high)


def bootstrap(statistic: Callable[[np.ndarray], float], counts: np.ndarray) -> Interval:
    """From the bootstrap's standard error. `counts` is the rows of each kind, and `statistic` takes such counts.

    Rows that are all alike resample to themselves, so the interval reaches at least 3 / rows each way.
    """
    rows, rng = int(counts.sum()), np.random.default_rng(0)
    error = np.std([statistic(rng.multinomial(rows, counts / rows)) for _ in range(_RESAMPLES)])
    centre, reach = statistic(counts), max(Z_95 * float(error), 3 / rows)
    return max(centre - reach, 0.0), min(centre + reach, 1.0)


def paired_interval(fixed: int, broken: int, rows: int) -> Interval:
    """Of the gain in accuracy of one model over another on the same rows, by Bonett and Price's adjusted Wald."""
    up, down = (fixed + 1) / (rows + 2), (broken + 1) / (rows + 2)
    reach = Z_95 * math.sqrt((up + down - (up - down) ** 2) / (rows + 2))
    return max(up - down - reach, -1.0), min(up - down + reach, 1.0)


def paired_p_value(fixed: int, broken: int) -> float:
    """McNemar's exact test, two-sided."""
    return min(2 * float(bdtr(min(fixed, broken), fixed + broken, 0.5)), 1.0)
