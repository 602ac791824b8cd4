"""Text to tokens."""

import string
import sys
from typing import Any

import cython
import numpy as np

from toolkit.runtime.core.folding import MARK, entry_of, normal_form
from toolkit.runtime.core.kernel.arrays import (
    Bytes,
    GivenKeys,
    GivenLongs,
    Index,
    Key,
    Keys,
    Longs,
    append_keys,
    blank,
    checked_offsets,
    view,
)
from toolkit.runtime.core.kernel.scratch import Scratch, borrow, give_back
from toolkit.runtime.core.scheme import Scheme

if cython.compiled:
    from cython.cimports.cpython.unicode import PyUnicode_AsUTF8  # for ASCII, the text's own bytes
    from cython.cimports.libc.string import memcpy
else:
    PyUnicode_AsUTF8 = str.encode

_OPENS = cython.declare(cython.const[cython.int], 63)  # the bit of a byte's value that says a token opens
_ROW = cython.declare(cython.const[cython.int], 296)  # values for each byte before; 256 would crowd the cache
_BLOCK = cython.declare(cython.const[cython.int], 256)  # bytes that share a running sum
_SPACE = cython.declare(cython.const[cython.int], 32)

# A character's entry: its folded size plus one, or 0 until it is first met; its `Bonds`; its folded bytes.
_ENTRY_BYTES = cython.declare(cython.const[cython.int], 16)
_FOLDED_BYTES = cython.declare(cython.const[cython.int], 10)
_TOO_LONG = cython.declare(cython.const[cython.int], 128)  # joins anything, so its text is normalised first
_ASCII_TAKES = cython.declare(cython.int, MARK)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _lower(byte: cython.uchar) -> cython.uchar:
    return byte | _SPACE if 65 <= byte <= 90 else byte


@cython.cfunc
@cython.inline
def _exact(text: Any) -> str:
    return text if type(text) is str else str.__str__(text)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _copy_folded(entries: Bytes, first: Index, data: Bytes, at: Index) -> cython.void:
    if cython.compiled:
        memcpy(cython.address(data[at]), cython.address(entries[first]), _FOLDED_BYTES)
        last: Index = _FOLDED_BYTES - 1
        data[at + last] = entries[
            first + last
        ]  # again, so that a build with bounds checks sees how far it went
    else:
        data[at : at + _FOLDED_BYTES] = entries[first : first + _FOLDED_BYTES]


@cython.cfunc
@cython.exceptval(check=False)
def _copy_lower(source: cython.p_const_char, size: Index, data: Bytes, at: Index) -> cython.void:
    place: Index
    for place in range(size):
        data[at + place] = _lower(source[place])


@cython.cfunc
def _most_tokens(scratch: Scratch, begin: Index, end: Index, lowest: cython.uchar) -> Index:
    """A folded text's bytes; or in a long one, where that would waste memory, the characters that may open one."""
    if end - begin < 50_000:
        return end - begin
    count: Index = 0
    at: Index
    for at in range(begin, end):
        count += (scratch.data[at] & 0xC0 != 0x80) & (scratch.data[at] >= lowest)
    return count


@cython.final
@cython.cclass
class Cutter:
    """Cuts texts into tokens, and hashes each into a key."""

    scheme: Any
    by_character: cython.bint
    entries: Bytes
    values: Keys  # of a byte, by itself and the byte before it
    mask: Key
    base: Key
    shift: cython.int
    powers: Keys  # of the base
    inverses: Keys
    links: Keys
    opening: Key  # what stands for the n-gram before a text's first token: a full stop

    def __init__(self, scheme: Scheme, by_character: bool) -> None:
        self.scheme, self.by_character = scheme, by_character
        self.mask, self.base, self.shift = (1 << scheme.key_bits) - 1, scheme.base, scheme.shift
        self.powers = view([pow(scheme.base, n, 1 << scheme.key_bits) for n in range(_BLOCK + 1)], np.uint64)
        inverse = pow(scheme.base, -1, 1 << scheme.key_bits)
        self.inverses = view([pow(inverse, n, 1 << scheme.key_bits) for n in range(_BLOCK)], np.uint64)
        self.links = view(scheme.links, np.uint64)
        self.opening = self.scramble(256 * ord(".")) * self.links[0] + self.links[1] & self.mask
        self.entries = np.zeros((sys.maxunicode + 1) * _ENTRY_BYTES, np.uint8).data
        kinds: Bytes = bytearray(
            0 if byte <= _SPACE or byte == 127 else 1 + (chr(byte) in string.punctuation)
            for byte in range(256)
        )
        self.values = np.zeros(256 * _ROW, np.uint64).data
        byte: Key
        before: Key
        for byte in range(256):
            if kinds[byte]:
                first: Key = self.scramble(256 * byte) | cython.cast(Key, 1) << _OPENS
                for before in range(256):
                    joined = kinds[before] == kinds[byte]
                    self.values[_ROW * before + byte] = (
                        self.scramble(256 * byte + before) if joined else first
                    )

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def scramble(self, number: Key) -> Key:
        number = (number + 1) * self.base & self.mask
        number = ((number ^ number >> self.shift) + 1) * self.base & self.mask
        return number ^ number >> self.shift

    @cython.cfunc
    def learn(self, point: Index) -> cython.void:
        entry: bytes = entry_of(point, self.scheme, self.by_character)
        size: Index = len(entry) - (_ENTRY_BYTES - _FOLDED_BYTES - 1)
        if size > _FOLDED_BYTES:
            entry, size = bytes((0, 0, _TOO_LONG)), 0
        place: Index
        for place in range(len(entry)):
            self.entries[point * _ENTRY_BYTES + 1 + place] = entry[place]
        self.entries[point * _ENTRY_BYTES] = size + 1  # last, so that other threads see it whole

    @cython.cfunc
    def fold(self, text: str, scratch: Scratch) -> cython.void:
        """Append the text, folded, and a space. Only one whose characters interact is normalised first."""
        if text.isascii():
            scratch.reserve_bytes(len(text) + 1)
            _copy_lower(PyUnicode_AsUTF8(text), len(text), scratch.data, scratch.size)
            scratch.size += len(text)
        elif not self.fold_each(text, scratch, False):
            self.fold_each(normal_form(text), scratch, True)
        scratch.data[scratch.size] = _SPACE
        scratch.size += 1

    @cython.cfunc
    def fold_each(self, text: str, scratch: Scratch, is_normal: cython.bint) -> cython.bint:
        """Append each character's folded bytes, unless two turn out to interact."""
        scratch.reserve_bytes(len(text) * _FOLDED_BYTES + 1)
        data: Bytes = scratch.data
        entries: Bytes = self.entries
        at: Index = scratch.size
        last_class: cython.int = 0
        takes: cython.int = 0
        for character in text:
            point: Index = ord(character)
            if point < 128:
                data[at] = _lower(point)
                at, last_class, takes = at + 1, 0, _ASCII_TAKES
                continue
            entry: Index = point * _ENTRY_BYTES
            if not entries[entry]:
                self.learn(point)
            out_of_order: cython.bint = 0 < entries[entry + 1] < last_class
            if (out_of_order or entries[entry + 3] & (takes | _TOO_LONG)) and not is_normal:
                return False
            last_class = entries[entry + 2]
            takes = entries[entry + 4] if entries[entry + 5] else takes
            size: Index = entries[entry] - 1
            _copy_folded(entries, entry + _ENTRY_BYTES - _FOLDED_BYTES, data, at)
            at += size
        scratch.size = at
        return True

    @cython.cfunc
    def fold_all(self, texts: list, scratch: Scratch, ngrams: Index) -> cython.void:
        scratch.open_rows(len(texts))
        row: Index
        for row in range(scratch.rows):
            self.fold(_exact(texts[row]), scratch)
            scratch.ends[row + 1] = scratch.size
            most: Index = _most_tokens(
                scratch, scratch.ends[row], scratch.size, 0 if self.by_character else _SPACE + 1
            )
            scratch.reserve_tokens(most, ngrams)
            scratch.most_tokens += most

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def cut(self, scratch: Scratch, begin: Index, end: Index) -> Index:
        """Fill `keys` and `starts` for one folded text, and count its tokens."""
        if self.by_character:
            return self.cut_characters(scratch, begin, end)
        count: Index = 0
        carried: Key = 0
        block: Index
        token: Index
        for block in range((end - begin + _BLOCK - 1) // _BLOCK):
            first: Index = block * _BLOCK
            unfinished: Index = count
            count = self.sum_block(scratch, begin, first, min(first + _BLOCK, end - begin), count)
            # A token's key is the difference of two running sums, divided by the power at which it starts.
            if unfinished:
                scratch.keys[unfinished] = (
                    scratch.keys[unfinished] + scratch.keys[unfinished + 1] * carried & self.mask
                )
            for token in range(unfinished + 1, count + 1):
                carried = self.inverses[scratch.starts[token] - first]
                scratch.keys[token] = (scratch.keys[token + 1] - scratch.keys[token]) * carried & self.mask
            carried = carried * self.powers[_BLOCK] & self.mask
        return count

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def sum_block(self, scratch: Scratch, begin: Index, first: Index, last: Index, count: Index) -> Index:
        """Note where each token starts and the running sum there, with no branch to be mispredicted."""
        before: Index = scratch.data[begin + first - 1] if first else _SPACE
        total: Key = 0
        at: Index
        for at in range(first, last):
            byte: Index = scratch.data[begin + at]
            value: Key = self.values[_ROW * before + byte]
            scratch.starts[count + 1], scratch.keys[count + 1] = at, total
            count += value >> _OPENS
            total += value * self.powers[at - first]
            if not cython.compiled:
                total &= self.mask
            before = byte
        scratch.keys[count + 1] = total
        return count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def cut_characters(self, scratch: Scratch, begin: Index, end: Index) -> Index:
        """One token a character, with each stretch of white space between them as one space."""
        count: Index = 0
        point: Key = _SPACE
        at: Index
        for at in range(begin, end):
            byte: Key = scratch.data[at]
            if 0x80 <= byte < 0xC0:
                point = point << 6 & 0x1FFFFF | byte & 0x3F
            else:
                is_space: cython.bint = 9 <= byte <= 13 or 28 <= byte <= _SPACE
                if is_space and point == _SPACE:
                    continue
                count += 1
                scratch.starts[count] = at - begin
                lead_bits: Key = (
                    0x7F if byte < 0x80 else 0x1F if byte < 0xE0 else 0x0F if byte < 0xF0 else 0x07
                )
                point = _SPACE if is_space else byte & lead_bits
            scratch.keys[count] = self.scramble(point)
        return max(count - 1, 0)  # less the space that ends every folded text

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def lengthen(self, keys: GivenKeys, first: Index, count: Index, grams: Keys, n: Index) -> cython.void:
        """Make `grams`, from its start, the n-grams that end at `keys[first:]`. For n > 2 it holds the shorter."""
        multiplier: Key = self.links[0 if n == 2 else 2]
        addend: Key = self.links[1 if n == 2 else 3]
        mask: Key = self.mask
        before: Key = self.opening
        token: Index
        for token in range(count):
            key: Key = keys[first + token]
            shorter: Key = key if n == 2 else grams[token]
            grams[token] = key - before & mask
            before = shorter * multiplier + addend

    def encode(self, texts: list) -> tuple:
        """The keys of every token, end to end, and the offsets that divide them."""
        scratch: Scratch = borrow()
        self.fold_all(texts, scratch, 0)
        scratch.reserve_output()
        row: Index
        with cython.nogil:
            for row in range(scratch.rows):
                scratch.keep_keys(row, self.cut(scratch, scratch.ends[row], scratch.ends[row + 1]))
        found = scratch.kept_keys()
        give_back(scratch)
        return found

    def places(self, text: str) -> tuple:
        """The folded text, and the byte at which each token starts."""
        scratch: Scratch = Scratch()
        self.fold_all([text], scratch, 0)
        count = self.cut(scratch, 0, scratch.size)
        data, starts = np.asarray(scratch.data), np.asarray(scratch.starts)
        return data[: scratch.size - 1].tobytes(), starts[1 : count + 1]

    def ngram_keys(self, tokens: np.ndarray, divisions: np.ndarray, ngrams: Index) -> np.ndarray:
        """[n, token]: the key of the n-gram that ends at each token."""
        keys: GivenKeys = view(tokens, np.uint64)
        offsets: GivenLongs = checked_offsets(divisions, len(keys))
        found = np.array([tokens] * ngrams, np.int64)
        all_grams: Longs = view(found, np.int64)
        grams: Keys = blank(len(keys), np.uint64)
        row: Index
        n: Index
        for row in range(len(offsets) - 1):
            count: Index = offsets[row + 1] - offsets[row]
            for n in range(2, ngrams + 1):
                self.lengthen(keys, offsets[row], count, grams, n)
                append_keys(grams, 0, count, all_grams, (n - 1) * len(keys) + offsets[row])
        return found

    def opening_key(self) -> int:
        return self.opening
