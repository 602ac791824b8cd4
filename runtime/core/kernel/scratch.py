"""Working memory, which is kept from call to call but never shared by two at once."""

from collections import deque
from typing import Any

import cython
import numpy as np

from toolkit.runtime.core.kernel.arrays import (
    Bytes,
    Index,
    Ints,
    Keys,
    Longs,
    Reals,
    Shorts,
    append_keys,
    blank,
    packed,
)

LONGEST_WORD = cython.declare(cython.const[cython.int], 24)  # letters, of a word that is respelt or cut up
MOST_PIECES = cython.declare(cython.const[cython.int], 4096)  # sub-words that count in one text
# Of a text: whether nothing in it is known, and the shares of its words and of its longer n-grams that are not.
STRANGENESS = cython.declare(cython.const[cython.int], 3)
SIGNS = cython.declare(cython.const[cython.int], 7)  # that abstaining goes by
_KEPT_BYTES = cython.declare(cython.const[cython.int], 6_000_000)  # a larger scratch is freed after use
_SPARE = cython.declare(object, deque())  # a list would reallocate each time that it emptied
_take_spare = cython.declare(object, _SPARE.pop)
_keep_spare = cython.declare(object, _SPARE.append)


@cython.final
@cython.cclass
class Scratch:
    # The batch's texts, folded: text `i` is `data[ends[i]:ends[i + 1]]`.
    data: Bytes
    size: Index
    ends: Longs
    most_tokens: Index
    # Every token's key and evidence, for the caller: text `i` has `offsets[i]:offsets[i + 1]`.
    all_keys: Longs
    all_evidence: Shorts
    offsets: Longs
    # One text at a time. Token `i` is at `i + 1` in `keys` and `starts`.
    keys: Keys
    starts: Ints
    grams: Keys
    slots: Ints
    known: Index
    pieces: Keys
    piece_count: Index
    piece_ends: Ints  # for an unknown token, where its sub-words end in `pieces`
    partial: Shorts
    totals: Reals
    # One word at a time.
    letters: Keys
    prefixes: Keys
    # The batch's rows in the cascade. `probabilities`, `likeliest` and `certainties` are in the order of `pending`.
    rows: Index
    classes: Index
    pending: Ints
    waiting: Index
    tokens_total: Ints
    tokens_read: Ints
    logits: Reals
    probabilities: Reals
    likeliest: Ints
    certainties: Reals
    strangeness: Reals
    signs: Reals  # of one row

    def __init__(self) -> None:
        self.data, self.ends = blank(0, np.uint8), blank(0, np.int64)
        self.all_keys = self.offsets = blank(0, np.int64)
        self.keys = self.grams = blank(0, np.uint64)
        self.starts = self.slots = self.piece_ends = self.pending = blank(0, np.int32)
        self.totals = self.logits = self.probabilities = blank(0, np.float64)
        self.letters, self.prefixes = blank(LONGEST_WORD + 2, np.uint64), blank(LONGEST_WORD + 3, np.uint64)
        self.signs = blank(SIGNS, np.float64)
        self.pieces = blank(MOST_PIECES + 2 * LONGEST_WORD, np.uint64)

    @cython.cfunc
    def open_rows(self, rows: Index) -> cython.void:
        if rows >= len(self.ends):
            self.ends, self.pending = np.zeros(2 * rows + 1, np.int64).data, blank(2 * rows, np.int32)
            self.tokens_total, self.tokens_read = blank(2 * rows, np.int32), blank(2 * rows, np.int32)
            self.likeliest, self.certainties = blank(2 * rows, np.int32), blank(2 * rows, np.float64)
            self.strangeness = blank(2 * rows * STRANGENESS, np.float64)
        self.rows, self.waiting, self.size, self.classes, self.most_tokens = rows, rows, 0, 0, 0
        row: Index
        for row in range(rows):
            self.pending[row], self.tokens_read[row] = row, 0

    @cython.cfunc
    def set_strangeness(self, found: Any) -> cython.void:
        np.asarray(self.strangeness)[: self.rows * STRANGENESS] = found.ravel()

    @cython.cfunc
    def reserve_bytes(self, more: Index) -> cython.void:
        if self.size + more > len(self.data):
            larger = np.empty(max(self.size + more, 2 * self.size, 4096), np.uint8)
            larger[: self.size] = np.asarray(self.data)[: self.size]
            self.data = larger.data

    @cython.cfunc
    def reserve_tokens(self, count: Index, ngrams: Index) -> cython.void:
        if count + 2 > len(self.keys) or count * ngrams + len(self.pieces) > len(self.slots):
            size = max(count + min(count // 4, 4096) + 256, len(self.keys))
            self.keys, self.starts = blank(size, np.uint64), blank(size, np.int32)
            self.grams, self.piece_ends = blank(size, np.uint64), blank(size, np.int32)
            self.slots = blank(max(size * ngrams + len(self.pieces), len(self.slots)), np.int32)

    @cython.cfunc
    def reserve_output(self) -> cython.void:
        if self.most_tokens >= len(self.all_keys):
            self.all_keys, self.all_evidence = (
                blank(self.most_tokens + 4096, np.int64),
                blank(self.most_tokens + 4096, np.int16),
            )
        if len(self.offsets) < len(self.ends):
            self.offsets = np.zeros(len(self.ends), np.int64).data

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def keep_keys(self, row: Index, count: Index) -> cython.void:
        self.offsets[row + 1] = append_keys(self.keys, 1, count, self.all_keys, self.offsets[row])

    @cython.cfunc
    def kept_keys(self) -> tuple:
        keys, offsets = (
            packed(self.all_keys, 0, self.offsets[self.rows]),
            packed(self.offsets, 0, self.rows + 1),
        )
        return np.frombuffer(keys, np.int64), np.frombuffer(offsets, np.int64)

    @cython.cfunc
    def first_logits(self) -> object:
        return np.ndarray((self.rows, self.classes), float, packed(self.logits, 0, self.place(1, 0)))

    @cython.cfunc
    def reserve_scores(self, stages: Index, classes: Index) -> cython.void:
        self.classes = classes
        if classes > len(self.totals):
            self.partial, self.totals = blank(classes, np.int16), blank(classes, np.float64)
        if stages * self.rows * classes > len(self.logits):
            self.logits = blank(stages * self.rows * classes, np.float64)
        if self.rows * classes > len(self.probabilities):
            self.probabilities = blank(self.rows * classes, np.float64)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def place(self, stage: Index, row: Index) -> Index:
        """Where a stage's logits for a row begin."""
        return (stage * self.rows + row) * self.classes


@cython.cfunc
def borrow() -> Scratch:
    try:
        return _take_spare()
    except IndexError:
        return Scratch()


@cython.cfunc
def give_back(scratch: Scratch) -> cython.void:
    by_token: Index = 32 * len(scratch.keys) + 2 * len(
        scratch.all_keys
    )  # most of `all_keys` is never touched
    if len(scratch.data) + by_token + 64 * len(scratch.ends) + 12 * len(scratch.logits) <= _KEPT_BYTES:
        _keep_spare(scratch)
