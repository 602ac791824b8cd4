"""Folds a text into UTF-8 in which only ASCII bytes separate tokens.

A word token is a run of letters and digits, a run of ASCII punctuation, or one character of a script
that is written without spaces. Scripts are named by code point, not by Unicode category, because the
categories change with the version of Python.
"""

import re
import unicodedata
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from toolkit.runtime.core.scheme import Scheme

_STANDALONE = (
    "\u00a1-\u00bf\u00d7\u00f7\u060c\u061b\u061f\u0964\u0965"  # punctuation of Latin, Arabic, Devanagari
    "\u0e00-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Myanmar, Khmer
    "\u2010-\u2bff"  # punctuation and symbols
    "\u2e00-\ua4cf\uac00-\ud7ff\uf900-\ufaff"  # Chinese, kana, Yi, Hangul
    "\U0001f000-\U0003ffff"  # emoji, rarer Chinese
)
_BLANK = "\u0080-\u009f\u1680\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufe0e\ufe0f\ufeff\ud800-\udfff"
_TYPED_AS = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")  # what editors make of quotes

# The ways in which normalisation composes two characters.
MARK, _HANGUL_VOWEL, _HANGUL_FINAL = 1, 2, 4
_HANGUL_SYLLABLES, _HANGUL_FINALS = range(0xAC00, 0xD7A4), 28
_IDEOGRAPHS = range(0x4E00, 0xA000)
MOST_GROWTH = 18  # NFKC makes no character longer than so many
_MOST_MARKS = 128
_COMPOSING_PLANES = 0x20000


@cache
def _character_classes() -> tuple[re.Pattern[str], re.Pattern[str]]:
    return re.compile(f"[{_BLANK}]"), re.compile(f"[{_STANDALONE}]")


@cache
def _sentence_breaks() -> re.Pattern[str]:
    return re.compile(r"(?<=[.!?\u061f\u0964])\s+|(?<=[.!?][\"'\u201d\u2019)])\s+|(?<=\u3002)|\n")


@cache
def _composing() -> tuple[set[int], set[int]]:
    """The characters that a following mark may change, and the marks that may change one."""
    bases, marks = set(), set()
    for point, parts in enumerate(map(unicodedata.decomposition, map(chr, range(_COMPOSING_PLANES)))):
        if " " in parts and not parts.startswith("<"):
            base, *rest = (int(part, 16) for part in parts.split())
            bases |= {base, point}
            marks.update(rest)
    return bases, marks


@cache
def _long_runs() -> re.Pattern[str]:
    """Of characters that are, or turn into, combining marks."""
    marks = [
        *filter(unicodedata.combining, map(chr, range(_COMPOSING_PLANES))),
        *"\u0f73\u0f75\u0f81\uff9e\uff9f",
    ]
    near = "".join(mark for mark in marks if mark <= "\uffff") + "\U00010000-\U0001efff"  # a range is quicker
    return re.compile(f"(?<![{near}])[{near}]{{{_MOST_MARKS},}}")


def normal_form(text: str) -> str:
    """The text that token spans refer to.

    Sorting a run of combining marks takes quadratic time, so one far longer than any language has is done in parts.
    """
    cuts = [0]
    if len(text) > 8 * _MOST_MARKS and not text.isascii():
        cuts += [
            at
            for run in _long_runs().finditer(text)
            for at in range(run.start() + _MOST_MARKS, run.end(), _MOST_MARKS)
        ]
    if len(cuts) == 1:
        return unicodedata.normalize("NFKC", text)
    return "".join(
        unicodedata.normalize("NFKC", text[start:end]) for start, end in pairwise([*cuts, len(text)])
    )


def split_sentences(text: str) -> list[str]:
    return _sentence_breaks().split(normal_form(text))


class Bonds(NamedTuple):
    """What tells whether normalisation treats a character in a text as it does alone.

    It does, unless the character `joins` something that the last base character `takes`, or its first
    combining class is out of order. This is the quick check of Unicode's UAX 15, told apart by script.
    """

    first_class: int
    last_class: int
    joins: int
    takes: int
    has_base: bool


def _joins(point: int) -> int:
    if 0x1161 <= point <= 0x1175:
        return _HANGUL_VOWEL
    return _HANGUL_FINAL if 0x11A8 <= point <= 0x11C2 else MARK * (point in _composing()[1])


def _takes(point: int) -> int:
    if point in _HANGUL_SYLLABLES:
        return _HANGUL_FINAL * ((point - _HANGUL_SYLLABLES.start) % _HANGUL_FINALS == 0)
    return _HANGUL_VOWEL if 0x1100 <= point <= 0x1112 else MARK * (point in _composing()[0])


def _bonds_of(character: str) -> Bonds:
    normal, parts = normal_form(character), unicodedata.normalize("NFKD", character)
    first_class = unicodedata.combining(parts[0])
    bases = [part for part in normal if not unicodedata.combining(part)]
    return Bonds(
        first_class,
        unicodedata.combining(normal[-1]),
        MARK if first_class and len(parts) > 1 else _joins(ord(parts[0])),
        _takes(ord(bases[-1])) if bases else 0,
        bool(bases),
    )


def folded(character: str, scheme: Scheme, by_character: bool) -> bytes:
    """What a character adds to a folded text, if normalisation treats it as it does alone."""
    text = normal_form(character).casefold().translate({**dict.fromkeys(scheme.dropped), **scheme.replaced})
    if by_character:
        return re.sub(r"\s", " ", text).encode(errors="surrogatepass")
    blank, standalone = _character_classes()
    return standalone.sub(r" \g<0> ", blank.sub(" ", text.translate(_TYPED_AS))).encode()


def entry_of(point: int, scheme: Scheme, by_character: bool) -> bytes:
    """What the kernel keeps for a character: its `Bonds`, then its folded bytes."""
    character = chr(point)
    if (
        point in _HANGUL_SYLLABLES or point in _IDEOGRAPHS
    ):  # there are thousands to meet, and no rule changes them
        takes = _takes(point) if point in _HANGUL_SYLLABLES else 0
        return bytes((0, 0, 0, takes, True)) + (character if by_character else f" {character} ").encode()
    return bytes(_bonds_of(character)) + folded(character, scheme, by_character)
