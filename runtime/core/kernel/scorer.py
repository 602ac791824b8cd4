"""Tokens to the gate's scores and evidence."""

from typing import Any

import cython
import numpy as np

from toolkit.runtime.core.kernel.arrays import (
    Floats,
    GivenLongs,
    GivenReals,
    GivenShorts,
    GivenWeights,
    Index,
    Reals,
    Shorts,
    checked_offsets,
    packed,
    require,
    view,
)
from toolkit.runtime.core.kernel.cutter import Cutter
from toolkit.runtime.core.kernel.scratch import MOST_PIECES, STRANGENESS, Scratch, borrow, give_back
from toolkit.runtime.core.kernel.speller import Speller
from toolkit.runtime.core.kernel.table import KeyTable, find_each

if cython.compiled:
    from cython.cimports.libc.math import sqrt
else:
    from math import sqrt

_SHORT_SUM = cython.declare(cython.const[cython.int], 256)  # int8 weights whose sum surely fits int16
_FEW_COLUMNS = cython.declare(cython.const[cython.int], 8)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _add_row(weights: GivenWeights, first: Index, partial: Shorts, columns: Index) -> cython.void:
    column: Index
    for column in range(columns):
        partial[column] += weights[first + column]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _piece_share(scratch: Scratch, count: Index) -> cython.double:
    """Unknown words together count for no more than the known ones and half a word."""
    return min((scratch.known + 0.5) / (count - scratch.known), 1)


@cython.final
@cython.cclass
class Scorer:
    """The n-gram gate. Its weights are small integers, so its sums are exact and cannot depend on the batch."""

    cutter: Cutter
    table: KeyTable
    speller: Speller  # or None
    weights: GivenWeights
    sparse: cython.bint
    starts: GivenLongs  # if it is sparse, a slot's weights are `starts[slot]:starts[slot + 1]`
    classes: GivenShorts  # and these are their columns
    bias: GivenReals
    scale: cython.double
    ngrams: Index
    columns: Index
    subwords: cython.bint
    exact: cython.bint  # whether it can tell an unknown word

    def __init__(self, cutter: Cutter, table: KeyTable, arrays: dict, speller: Any, spec: Any) -> None:
        self.cutter, self.table, self.speller, weights = cutter, table, speller, arrays["table"]
        self.weights, self.bias, self.scale = view(weights, np.int8), view(spec.bias, np.float64), spec.scale
        self.ngrams, self.columns, self.subwords = spec.ngrams, spec.columns, spec.subwords
        require(0 < self.columns <= len(self.bias) <= self.columns + 1, "the gate has too few classes")
        self.sparse, self.exact = spec.entries > 0, spec.check_bits > 0
        shape = arrays["classes"].shape if self.sparse else (table.slots, self.columns)
        require(self.ngrams > 0 and weights.shape == shape, "the gate's tables disagree")
        if self.sparse:
            classes = arrays["classes"]
            self.starts, self.classes = (
                checked_offsets(arrays["starts"], classes.size),
                view(classes, np.int16),
            )
            require(len(self.starts) - 1 == table.slots, "the gate's tables disagree")
            require(0 <= classes.min() <= classes.max() < self.columns, "a weight is for no class")

    @cython.cfunc
    @cython.inline
    def take(self, texts: list, scratch: Scratch) -> cython.void:
        self.cutter.fold_all(texts, scratch, self.ngrams)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def look_up(self, scratch: Scratch, begin: Index, end: Index) -> Index:
        """Fill `slots` with those of a text's words, then its longer n-grams, then its sub-words."""
        count: Index = self.cutter.cut(scratch, begin, end)
        find_each(self.table, scratch.keys, 1, count, scratch.slots, 0)
        known: cython.int = 0
        token: Index
        for token in range(count):
            known += scratch.slots[token] > 0
        scratch.known, scratch.piece_count = known, 0
        if scratch.known < count and self.speller is not None:
            self.guess(scratch, begin, count)
        n: Index
        for n in range(2, self.ngrams + 1):
            self.cutter.lengthen(scratch.keys, 1, count, scratch.grams, n)
            find_each(self.table, scratch.grams, 0, count, scratch.slots, (n - 1) * count)
        find_each(self.table, scratch.pieces, 0, scratch.piece_count, scratch.slots, self.ngrams * count)
        return count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def guess(self, scratch: Scratch, begin: Index, count: Index) -> cython.void:
        """Respell each unknown word, or else cut it up. Among mostly unknown words, a near miss is chance."""
        familiar: cython.bint = 2 * scratch.known >= count
        token: Index
        for token in range(count):
            if scratch.slots[token]:
                continue
            letters: Index = self.speller.spelling.read(scratch, begin + scratch.starts[token + 1])
            rank: Index = self.speller.nearest(scratch, letters) if letters and familiar else -1
            if 0 <= rank < len(self.speller.words):
                scratch.keys[token + 1] = self.speller.words[rank]
                scratch.slots[token] = self.table.find(scratch.keys[token + 1])
                scratch.known += scratch.slots[token] > 0
            elif letters and self.subwords and scratch.piece_count < MOST_PIECES:
                self.speller.spelling.add_pieces(scratch, letters)
            scratch.piece_ends[token] = scratch.piece_count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def add_rows(
        self, scratch: Scratch, first: Index, count: Index, step: Index, share: cython.double
    ) -> cython.void:
        """Add to `totals` this share of the rows that `slots[first::step][:count]` name."""
        columns: Index = self.columns
        column: Index
        at: Index
        if self.sparse:
            self.add_entries(scratch, first, count, step, share)
            return
        if columns < _FEW_COLUMNS:
            if columns >= 4:
                self.add_four(scratch, first, count, step, share)
            for column in range(4 if columns >= 4 else 0, columns):
                total: cython.longlong = 0
                for at in range(count):
                    total += self.weights[scratch.slots[first + at * step] * columns + column]
                scratch.totals[column] += share * total
            return
        part: Index
        for part in range((count + _SHORT_SUM - 1) // _SHORT_SUM):
            for column in range(columns):
                scratch.partial[column] = 0
            for at in range(part * _SHORT_SUM, min((part + 1) * _SHORT_SUM, count)):
                _add_row(self.weights, scratch.slots[first + at * step] * columns, scratch.partial, columns)
            for column in range(columns):
                scratch.totals[column] += share * scratch.partial[column]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def add_entries(
        self, scratch: Scratch, first: Index, count: Index, step: Index, share: cython.double
    ) -> cython.void:
        """`add_rows` for a sparse table."""
        at: Index
        entry: Index
        for at in range(count):
            slot: Index = scratch.slots[first + at * step]
            for entry in range(self.starts[slot], self.starts[slot + 1]):
                scratch.totals[self.classes[entry]] += share * self.weights[entry]

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def add_four(
        self, scratch: Scratch, first: Index, count: Index, step: Index, share: cython.double
    ) -> cython.void:
        """`add_rows` for the first four columns, in one pass."""
        a: cython.longlong = 0
        b: cython.longlong = 0
        c: cython.longlong = 0
        d: cython.longlong = 0
        at: Index
        for at in range(count):
            row: Index = scratch.slots[first + at * step] * self.columns
            a, b = a + self.weights[row], b + self.weights[row + 1]
            c, d = c + self.weights[row + 2], d + self.weights[row + 3]
        scratch.totals[0] += share * a
        scratch.totals[1] += share * b
        scratch.totals[2] += share * c
        scratch.totals[3] += share * d

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def knows_something(self, scratch: Scratch, begin: Index, count: Index) -> cython.bint:
        """A word, or else most of the sub-words. Known punctuation among unknown words does not count."""
        at: Index
        for at in range(count):
            if scratch.slots[at]:
                byte: cython.uchar = scratch.data[begin + scratch.starts[at + 1]]
                if byte >= 0x80 or ord("a") <= byte <= ord("z") or ord("0") <= byte <= ord("9"):
                    return True
        found: Index = 0
        for at in range(scratch.piece_count):
            found += scratch.slots[self.ngrams * count + at] > 0
        return 2 * found > scratch.piece_count

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def note_strangeness(self, scratch: Scratch, row: Index, count: Index) -> cython.void:
        missing: cython.int = 0
        at: Index
        for at in range(count, self.ngrams * count):
            missing += scratch.slots[at] == 0
        first: Index = STRANGENESS * row
        doubt: cython.bint = self.exact and scratch.known < count
        scratch.strangeness[first] = doubt and not self.knows_something(scratch, scratch.ends[row], count)
        share: cython.double = 1.0 / max(count, 1)
        scratch.strangeness[first + 1] = (count - scratch.known) * share
        scratch.strangeness[first + 2] = missing * share

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def step(self, count: Index) -> cython.double:
        """The logit that one step of the table stands for, in a text of so many tokens."""
        return self.scale / sqrt(max(count, 1))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def score_row(self, scratch: Scratch, row: Index) -> Index:
        """Write a row's logits as those of the first stage, and count its tokens."""
        count: Index = self.look_up(scratch, scratch.ends[row], scratch.ends[row + 1])
        self.note_strangeness(scratch, row, count)
        first: Index = scratch.place(0, row)
        column: Index
        for column in range(self.columns):
            scratch.totals[column] = 0
        self.add_rows(scratch, 0, self.ngrams * count, 1, 1)
        if scratch.piece_count:
            self.add_rows(scratch, self.ngrams * count, scratch.piece_count, 1, _piece_share(scratch, count))
        scale: cython.double = self.step(count)
        unscored: Index = len(self.bias) - self.columns  # the first of two classes
        scratch.logits[first] = self.bias[0]
        for column in range(self.columns):
            scratch.logits[first + unscored + column] = (
                self.bias[unscored + column] + scale * scratch.totals[column]
            )
        return count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def evidence(self, scratch: Scratch, count: Index, token: Index) -> cython.short:
        """How far the n-grams that end at a token set one class apart from another, whichever they favour."""
        column: Index
        for column in range(len(self.bias)):
            scratch.totals[column] = 0
        self.add_rows(scratch, token, self.ngrams, count, 1)
        low: cython.double = scratch.totals[0]
        high: cython.double = low
        for column in range(1, len(self.bias)):
            low, high = min(low, scratch.totals[column]), max(high, scratch.totals[column])
        return cython.cast(cython.short, high - low)

    def scan(self, texts: list) -> tuple:
        """Every token's key, respelt; the offsets that divide them; their evidence; and each text's logits."""
        scratch: Scratch = borrow()
        self.take(texts, scratch)
        scratch.reserve_scores(1, len(self.bias))
        scratch.reserve_output()
        row: Index
        token: Index
        with cython.nogil:
            for row in range(scratch.rows):
                count: Index = self.score_row(scratch, row)
                scratch.keep_keys(row, count)
                for token in range(count):
                    scratch.all_evidence[scratch.offsets[row] + token] = self.evidence(scratch, count, token)
        evidence = np.frombuffer(packed(scratch.all_evidence, 0, scratch.offsets[scratch.rows]), np.int16)
        found = (*scratch.kept_keys(), evidence, scratch.first_logits())
        give_back(scratch)
        return found

    @cython.cfunc
    def along(self, scratch: Scratch, first: Index, count: Index, direction: GivenReals) -> cython.double:
        """The sum of the rows that `slots[first:][:count]` name, with each class weighted by `direction`."""
        column: Index
        for column in range(self.columns):
            scratch.totals[column] = 0
        self.add_rows(scratch, first, count, 1, 1)
        total: cython.double = 0
        for column in range(self.columns):
            total += scratch.totals[column] * direction[len(self.bias) - self.columns + column]
        return total

    def parts(self, text: Any, direction: np.ndarray) -> tuple:
        """Each token's part of `(logits - bias) @ direction`, and whether it is known. An n-gram's tokens share it."""
        require(direction.shape == (len(self.bias),), "the direction does not have one weight a class")
        towards: GivenReals = view(direction, np.float64)
        scratch: Scratch = borrow()
        self.take([text], scratch)
        scratch.reserve_scores(1, len(self.bias))
        count: Index = self.look_up(scratch, 0, scratch.size)
        found, known = np.zeros(count), np.ones(count, bool)
        parts: Reals = view(found, None)
        piece: Index = 0
        token: Index
        back: Index
        other: Index
        for token in range(count):
            for back in range(self.ngrams):
                part: cython.double = self.along(scratch, back * count + token, 1, towards)
                for other in range(max(token - back, 0), token + 1):
                    parts[other] += part / (min(token, back) + 1)
            if not scratch.slots[token]:
                known[token] = not self.exact
                if scratch.piece_count:
                    part = self.along(
                        scratch, self.ngrams * count + piece, scratch.piece_ends[token] - piece, towards
                    )
                    parts[token] += part * _piece_share(scratch, count)
                    piece = scratch.piece_ends[token]
        give_back(scratch)
        return found * self.step(count), known

    def pieces(self, text: Any) -> list:
        """The keys of the sub-words that count in a text."""
        scratch: Scratch = borrow()
        self.take([text], scratch)
        self.look_up(scratch, 0, scratch.size)
        found = [scratch.pieces[place] for place in range(scratch.piece_count)]
        give_back(scratch)
        return found

    def strangeness(self, texts: list) -> np.ndarray:
        scratch: Scratch = borrow()
        self.take(texts, scratch)
        row: Index
        with cython.nogil:
            for row in range(scratch.rows):
                self.note_strangeness(
                    scratch, row, self.look_up(scratch, scratch.ends[row], scratch.ends[row + 1])
                )
        found = np.frombuffer(packed(scratch.strangeness, 0, STRANGENESS * scratch.rows))
        give_back(scratch)
        return found.reshape(-1, STRANGENESS)

    def score(self, texts: list) -> tuple:
        """Each text's logits, and its number of tokens."""
        scratch: Scratch = borrow()
        self.take(texts, scratch)
        scratch.reserve_scores(1, len(self.bias))
        row: Index
        with cython.nogil:
            for row in range(scratch.rows):
                scratch.tokens_total[row] = self.score_row(scratch, row)
        logits = scratch.first_logits()
        lengths = [scratch.tokens_total[row] for row in range(scratch.rows)]
        give_back(scratch)
        return logits, lengths


def window_sums(evidence: np.ndarray, divisions: np.ndarray, window: Index) -> np.ndarray:
    """The evidence in the window that starts at each unit, within its text, and a 0 for the end of the last."""
    values: GivenLongs = view(evidence, np.int64)
    offsets: GivenLongs = checked_offsets(divisions, len(values))
    require(window > 0, "a window is empty")
    found = np.zeros(len(values) + 1, np.float32)
    sums: Floats = view(found, None)
    row: Index
    at: Index
    for row in range(len(offsets) - 1):
        total: cython.longlong = 0
        for at in range(offsets[row + 1] - 1, offsets[row] - 1, -1):
            total += values[at] - (values[at + window] if at + window < offsets[row + 1] else 0)
            sums[at] = total
    return found
