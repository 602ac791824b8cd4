"""What an unknown word shares with known ones."""

import cython
import numpy as np

from toolkit.runtime.core.kernel.arrays import GivenKeys, GivenShorts, Index, Key, require, view
from toolkit.runtime.core.kernel.cutter import Cutter
from toolkit.runtime.core.kernel.scratch import LONGEST_WORD, Scratch, borrow, give_back
from toolkit.runtime.core.kernel.table import KeyTable


@cython.final
@cython.cclass
class Spelling:
    """Hashes of a word's letters between two marks. Those of its parts and its edits follow from its prefixes'."""

    cutter: Cutter

    def __init__(self, cutter: Cutter) -> None:
        self.cutter = cutter

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def read(self, scratch: Scratch, at: Index) -> Index:
        """Fill `letters` and `prefixes` for the token at this byte. Its letters, or 0 if it is no plain word."""
        count: Index = 0
        scratch.letters[0] = ord("<")
        while scratch.data[at] >= 0x80 or ord("a") <= scratch.data[at] <= ord("z"):
            if 0x80 <= scratch.data[at] < 0xC0:
                scratch.letters[count] = scratch.letters[count] << 8 & self.cutter.mask | scratch.data[at]
            elif count == LONGEST_WORD:
                return 0
            else:
                count += 1
                scratch.letters[count] = scratch.data[at]
            at += 1
        if count < 2 or ord("0") <= scratch.data[at] <= ord("9"):
            return 0
        scratch.letters[count + 1], scratch.prefixes[0] = ord(">"), 0
        place: Index
        for place in range(count + 2):
            total: Key = scratch.prefixes[place] * self.cutter.base + scratch.letters[place]
            scratch.prefixes[place + 1] = total & self.cutter.mask
        return count

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def without(self, scratch: Scratch, count: Index, place: Index) -> Key:
        """The hash of the word less one letter. Adding 1 to a hash marks it as that of a shortened word."""
        gap: Key = scratch.prefixes[place + 1] - scratch.prefixes[place]
        return scratch.prefixes[count + 2] - gap * self.cutter.powers[count + 1 - place]

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def swapped(self, scratch: Scratch, count: Index, place: Index) -> Key:
        """The hash of the word with this letter before the one that it follows."""
        change: Key = scratch.letters[place] - scratch.letters[place - 1]
        return scratch.prefixes[count + 2] + change * (
            self.cutter.powers[count + 2 - place] - self.cutter.powers[count + 1 - place]
        )

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def add_pieces(self, scratch: Scratch, count: Index) -> cython.void:
        """Append the keys of the word's runs of three and four letters, marks included."""
        size: Index
        first: Index
        for size in range(3, 5):
            for first in range(count + 3 - size):
                span: Key = (
                    scratch.prefixes[first + size] - scratch.prefixes[first] * self.cutter.powers[size]
                )
                scratch.pieces[scratch.piece_count] = self.cutter.scramble(span)
                scratch.piece_count += 1

    def describe(self, word: str) -> tuple:
        """For training: the keys of a word's sub-words, and of its spellings, the whole one first."""
        scratch: Scratch = borrow()
        self.cutter.fold_all([word], scratch, 0)
        scratch.piece_count, spellings = 0, []
        count: Index = self.read(scratch, 0)
        place: Index
        if count:
            self.add_pieces(scratch, count)
            spellings.append(self.cutter.scramble(scratch.prefixes[count + 2]))
            for place in range(1, count + 1):
                spellings.append(self.cutter.scramble(self.without(scratch, count, place) + 1))
        pieces = [scratch.pieces[place] for place in range(scratch.piece_count)]
        give_back(scratch)
        return pieces, spellings


@cython.final
@cython.cclass
class Speller:
    """Finds the known word that is one edit from an unknown one.

    Its table holds each known word, whole and with each letter left out, so a word of n letters takes about 3n
    look-ups whatever the alphabet.
    """

    spelling: Spelling
    table: KeyTable
    ranks: GivenShorts  # for each slot, the word's place in `words`, where the commonest come first
    words: GivenKeys
    any_edit_from: Index

    def __init__(
        self, cutter: Cutter, table: KeyTable, ranks: np.ndarray, words: np.ndarray, any_edit_from: int
    ) -> None:
        require(len(ranks) == table.slots and ranks.ndim == words.ndim == 1, "the spelling tables disagree")
        require(0 <= ranks.min() <= ranks.max() < len(words), "a spelling leads to no word")
        require(0 <= words.min() <= words.max() <= cutter.mask, "a spelling's word is not a key")
        self.spelling, self.table, self.any_edit_from = Spelling(cutter), table, any_edit_from
        self.ranks, self.words = view(ranks, np.int16), view(words, np.uint64)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def rank(self, spelt: Key) -> Index:
        slot: Index = self.table.find(self.spelling.cutter.scramble(spelt))
        return self.ranks[slot] if slot else len(self.words)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def nearest(self, scratch: Scratch, count: Index) -> Index:
        """The rank of the commonest word that a swapped, lost or doubled letter explains; or else any edit."""
        best: Index = self.rank(scratch.prefixes[count + 2] + 1)
        place: Index
        for place in range(2, count + 1):
            if scratch.letters[place] == scratch.letters[place - 1]:
                best = min(best, self.rank(self.spelling.without(scratch, count, place)))
            else:
                best = min(best, self.rank(self.spelling.swapped(scratch, count, place)))
        if best < len(self.words) or count < self.any_edit_from:
            return best
        for place in range(1, count + 1):
            shorter: Key = self.spelling.without(scratch, count, place)
            best = min(best, self.rank(shorter), self.rank(shorter + 1))
        return best
