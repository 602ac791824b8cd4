"""The loops that run for every character, token and class, in Cython's pure-Python mode.

`setup.py` joins this folder's modules and compiles them as one, `_compiled`, so that calls between them are C
calls. Their top-level names must therefore differ. docs/bundle-format.md gives the formulas.

Uncompiled, they give the same answers: arithmetic on keys is masked, and arrays are read through `memoryview`,
which gives Python's own numbers. Compiled, nothing checks an index, so whatever takes an array from outside
checks its size first and raises `ValueError`.
"""

from importlib.util import find_spec
from typing import TYPE_CHECKING

__all__ = [
    "COMPILED",
    "Cutter",
    "Decision",
    "KeyTable",
    "Router",
    "Scorer",
    "SeveralLabels",
    "Speller",
    "Spelling",
    "place_keys",
    "text_sizes",
    "window_sums",
]

COMPILED = find_spec(f"{__name__}._compiled") is not None

if TYPE_CHECKING or not COMPILED:
    from toolkit.runtime.core.kernel.cutter import Cutter
    from toolkit.runtime.core.kernel.decision import Decision, SeveralLabels
    from toolkit.runtime.core.kernel.router import Router, text_sizes
    from toolkit.runtime.core.kernel.scorer import Scorer, window_sums
    from toolkit.runtime.core.kernel.speller import Speller, Spelling
    from toolkit.runtime.core.kernel.table import KeyTable, place_keys
else:
    from toolkit.runtime.core.kernel._compiled import (
        Cutter,
        Decision,
        KeyTable,
        Router,
        Scorer,
        SeveralLabels,
        Speller,
        Spelling,
        place_keys,
        text_sizes,
        window_sums,
    )
