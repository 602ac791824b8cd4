"""The kernel's C types, and views of numpy's arrays. A `Given` array may be read-only."""

from typing import Any

import cython
import numpy as np

Index: Any = cython.typedef(cython.Py_ssize_t)
Key: Any = cython.typedef(cython.ulonglong)
Bytes: Any = cython.typedef(cython.uchar[::1])
Shorts: Any = cython.typedef(cython.short[::1])
Ints: Any = cython.typedef(cython.int[::1])
Words: Any = cython.typedef(cython.uint[::1])
Longs: Any = cython.typedef(cython.longlong[::1])
Keys: Any = cython.typedef(cython.ulonglong[::1])
Reals: Any = cython.typedef(cython.double[::1])
Floats: Any = cython.typedef(cython.float[::1])
Numbers: Any = cython.fused_type(cython.short[::1], cython.longlong[::1], cython.double[::1])
GivenWeights: Any = cython.typedef(cython.const[cython.schar][::1])
GivenShorts: Any = cython.typedef(cython.const[cython.short][::1])
GivenWords: Any = cython.typedef(cython.const[cython.uint][::1])
GivenLongs: Any = cython.typedef(cython.const[cython.longlong][::1])
GivenKeys: Any = cython.typedef(cython.const[cython.ulonglong][::1])
GivenReals: Any = cython.typedef(cython.const[cython.double][::1])


def view(array: Any, dtype: Any) -> Any:
    """The numbers in one row, which is a copy only if it has to be."""
    flat = np.asarray(array, dtype).ravel()
    return flat if cython.compiled else flat.data


def blank(size: int, dtype: Any) -> memoryview:
    return np.empty(size, dtype).data


def require(holds: bool, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def checked_offsets(offsets: np.ndarray, size: int) -> Any:
    found = view(offsets, np.int64)
    bounds: GivenLongs = found
    sound: cython.bint = len(bounds) > 0 and bounds[0] == 0 and bounds[len(bounds) - 1] == size
    row: Index
    for row in range(1, len(bounds)):
        sound = sound and bounds[row - 1] <= bounds[row]
    require(sound, "the offsets do not divide the values")
    return found


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def append_keys(keys: Keys, first: Index, count: Index, target: Longs, at: Index) -> Index:
    place: Index
    for place in range(count):
        target[at + place] = keys[first + place]
    return at + count


@cython.cfunc
def packed(values: Numbers, first: Index, count: Index) -> bytes:
    """A copy of some numbers. `np.frombuffer` makes an array of it sooner than one can be made and viewed."""
    if cython.compiled and count:
        return cython.cast(cython.p_char, cython.address(values[first]))[: cython.sizeof(values[0]) * count]
    return bytes(values[first : first + count])
