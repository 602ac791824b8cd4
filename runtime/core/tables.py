"""Builds the keyed tables that the kernel reads."""

import numpy as np

from toolkit.runtime.core.kernel import KeyTable, place_keys
from toolkit.runtime.core.scheme import KEY_BITS

_KEYS_A_GROUP = 3
_SPARE_SLOTS = 0.03
_SPREAD = 0x13C6EF372FE94F  # the golden ratio, which gives small keys different checks too


def table_for(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The multipliers and checks of a table that holds these distinct keys, and the slot of each."""
    groups, slots = len(keys) // _KEYS_A_GROUP + 1, int(len(keys) * (1 + _SPARE_SLOTS)) + 8
    while (placed := place_keys(keys, groups, slots)) is None:
        if len(np.unique(keys)) < len(keys):
            raise ValueError("a key is repeated")
        groups, slots = groups + groups // 2 + 1, slots + 1
    multipliers, checks = placed
    return multipliers, checks, KeyTable(multipliers, checks).find_all(keys)


class Positions:
    """Finds keys among some distinct ones, each as its position plus `first`. Any other key gets 0."""

    def __init__(self, keys: np.ndarray, first: int) -> None:
        multipliers, checks, slots = table_for(keys * _SPREAD % 2**KEY_BITS)
        self._table, self._positions = KeyTable(multipliers, checks), np.zeros(len(checks), np.int32)
        self._positions[slots] = np.arange(first, first + len(keys))

    def of(self, keys: np.ndarray) -> np.ndarray:
        return self._positions.take(self._table.find_all(keys, _SPREAD))
