"""Hashes every token in a string of bytes at once, in as few array operations as can do it.

A token is a run of letters or a run of ASCII punctuation. Each of its bytes has a scrambled value, which depends
on the byte before it in the token too. Its id is the polynomial in `BASE` of those values, modulo `ID_SPACE`.
"""

import string

import numpy as np

ID_SPACE = 2**21
BASE = 1_296_107
MARKS = string.punctuation.encode()

_SPACE, _LETTER, _MARK = range(3)
_PERIOD = ID_SPACE // 4  # after which the powers of BASE repeat; no number's take longer
_FEW_BYTES = 320  # below this `reduceat` is the quicker way to add up; it pays a toll for each token
_PAIR, _ZERO = np.dtype("<u2"), np.array(0)  # a ufunc takes an array sooner than an int
_sum_from, _running_sum = np.add.reduceat, np.add.accumulate


def scrambled(numbers: np.ndarray) -> np.ndarray:
    """One id for each number below `ID_SPACE`, with no pattern left for sums and differences to cancel."""
    for _ in range(2):
        numbers = (numbers + 1) * BASE & (ID_SPACE - 1)
        numbers ^= numbers >> 11
    return numbers


def _pair_values() -> np.ndarray:
    """The second byte's value, for any two bytes. The sign bit is set if a token opens there."""
    kinds = np.array(
        [_MARK if b in MARKS else _SPACE if b <= 32 or b == 127 else _LETTER for b in range(256)]
    )
    folded = np.array(list(bytes(range(256)).lower()), np.int64)
    joined = kinds[:, None] == kinds
    values = scrambled(folded[:, None] * 256 + folded * joined)
    values[~joined] |= np.iinfo(np.int64).min
    values[kinds == _SPACE] = 0
    return values.ravel()


PAIR_VALUES = _pair_values()
_values_of = PAIR_VALUES.take
_POWERS = np.full(_PERIOD + 1, BASE, np.int64)
_POWERS[0] = 1
_INVERSES = _POWERS.cumprod(out=_POWERS)[::-1]


def hash_tokens(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Each token's hash, whose low bits are its id, and its place in `data`, which opens with two spaces."""
    if (size := len(data) - 1) < _FEW_BYTES:
        values = _values_of(np.ndarray(size, _PAIR, data, 0, 1))
        starts = (values < _ZERO).nonzero()[0]
        return _sum_from(values * _POWERS[:size], starts) * _INVERSES[starts], starts
    size += 2
    values = _values_of(np.ndarray(size, _PAIR, data + b" .", 0, 1))
    befores = (values[1:] < _ZERO).nonzero()[0]
    repeats = size > _PERIOD
    values *= np.resize(_POWERS[:-1], size) if repeats else _POWERS[:size]
    totals, starts = _running_sum(values, out=values)[befores], befores[:-1] + 1
    return (totals[1:] - totals[:-1]) * _INVERSES[starts % _PERIOD if repeats else starts], starts
