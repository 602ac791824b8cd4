"""Keys to slots."""

import cython
import numpy as np

from toolkit.runtime.core.kernel.arrays import (
    Bytes,
    GivenKeys,
    GivenLongs,
    GivenWords,
    Index,
    Ints,
    Key,
    Keys,
    Longs,
    Words,
    require,
    view,
)
from toolkit.runtime.core.scheme import KEY_BITS

_KEY_MASK = cython.declare(Key, (1 << KEY_BITS) - 1)
_LOW_BITS = cython.declare(cython.const[cython.uint], 0xFFFFFFFF)
_CHECK_SHIFT = cython.declare(cython.const[cython.int], 21)  # KEY_BITS less CHECK_BITS, as a constant for C


@cython.final
@cython.cclass
class KeyTable:
    """A perfect hash: each key that it holds has a slot of its own. Any other gets slot 0, which is kept empty."""

    multipliers: GivenWords
    checks: GivenWords
    groups: Key
    slots: Key

    def __init__(self, multipliers: np.ndarray, checks: np.ndarray) -> None:
        self.multipliers, self.checks = (
            view(multipliers.view(np.uint32), None),
            view(checks.view(np.uint32), None),
        )
        self.groups, self.slots = len(self.multipliers), len(self.checks)
        require(0 < self.groups < 2**31 and 0 < self.slots < 2**31, "a key table is empty or too large")

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def group_of(self, key: Key) -> Key:
        return (key >> _CHECK_SHIFT) * self.groups >> 32

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def slot_of(self, key: Key, multiplier: Key) -> Key:
        return (key * multiplier & _LOW_BITS) * self.slots >> 32

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def find(self, key: Key) -> Index:
        """`key` must be within KEY_BITS."""
        slot: Key = self.slot_of(key, self.multipliers[self.group_of(key)])
        return slot * (self.checks[slot] == key >> _CHECK_SHIFT)

    def find_all(self, wanted: np.ndarray, spread: Key = 1) -> np.ndarray:
        """The slot of each key times `spread`."""
        keys: GivenLongs = view(wanted, np.int64)
        found = np.empty(wanted.shape, np.int64)
        slots: Longs = view(found, None)
        at: Index
        for at in range(len(keys)):
            slots[at] = self.find(cython.cast(Key, keys[at]) * spread & _KEY_MASK)
        return found


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def find_each(table: KeyTable, keys: Keys, first: Index, count: Index, slots: Ints, at: Index) -> cython.void:
    """Write the slots of `keys[first:][:count]` from `at` on."""
    place: Index
    for place in range(count):  # two short loops keep more reads from memory under way than one long one
        slots[at + place] = table.slot_of(
            keys[first + place], table.multipliers[table.group_of(keys[first + place])]
        )
    for place in range(count):
        slot: cython.int = slots[at + place]
        slots[at + place] = slot & -(table.checks[slot] == keys[first + place] >> _CHECK_SHIFT)


def place_keys(distinct: np.ndarray, groups: int, slots: int) -> tuple | None:
    """The multipliers and checks of a `KeyTable`, or None if these sizes do not suit the keys.

    The fullest groups go first. Each takes the first multiplier that sends all its keys to free slots.
    """
    found, checks = np.ones(groups, np.int32), np.zeros(slots, np.int32)
    table: KeyTable = KeyTable(found, checks)
    keys: GivenKeys = view(np.sort(distinct & int(_KEY_MASK)), np.uint64)  # and so sorted by group
    sizes = np.bincount([table.group_of(keys[at]) for at in range(len(keys))], minlength=groups)
    ends: GivenLongs = view(np.append(0, sizes.cumsum()), np.int64)
    stored: Words = view(checks.view(np.uint32), None)
    taken: Bytes = bytearray(slots)
    taken[0] = True
    group: Index
    attempt: Key
    at: Index
    for group in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)].tolist():
        for attempt in range(100_000):
            multiplier: Key = attempt * 0x3C6EF372 + 1 & 0x7FFFFFFF
            placed: Index = ends[group]
            while placed < ends[group + 1] and not taken[table.slot_of(keys[placed], multiplier)]:
                taken[table.slot_of(keys[placed], multiplier)] = True
                placed += 1
            if placed == ends[group + 1]:
                break
            for at in range(ends[group], placed):
                taken[table.slot_of(keys[at], multiplier)] = False
        else:
            return None
        found[group] = multiplier
        for at in range(ends[group], placed):
            stored[table.slot_of(keys[at], multiplier)] = keys[at] >> _CHECK_SHIFT
    return found, checks
