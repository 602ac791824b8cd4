"""Text to token ids. An id is a hash of the token's bytes, so no word is ever stored.

A word token is a run of letters and digits, a run of ASCII punctuation, or one character of a script
that is written without spaces. Scripts are named by code point, not by Unicode category, because the
categories change with the version of Python.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache

import numpy as np

from toolkit.runtime.hashing import ID_SPACE, MARKS, hash_tokens, scrambled
from toolkit.runtime.ragged import Ragged, offsets_of

_STANDALONE = (
    "\u00a1-\u00bf\u00d7\u00f7\u060c\u061b\u061f\u0964\u0965"  # punctuation of Latin, Arabic, Devanagari
    "\u0e00-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Myanmar, Khmer
    "\u2010-\u2bff"  # punctuation and symbols
    "\u2e00-\ua4cf\uac00-\ud7ff\uf900-\ufaff"  # Chinese, kana, Yi, Hangul
    "\U0001f000-\U0003ffff"  # emoji, rarer Chinese
)
_BLANK = "\u0080-\u009f\u1680\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufe0e\ufe0f\ufeff\ud800-\udfff"
_TYPED_AS = {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"'}  # what editors make of quotes

_NOT_ASCII = bytes(128) + b"\1" * 128
_TOKEN = re.compile(b"[0-9a-z\x80-\xff]+|[%s]+" % re.escape(MARKS))


@cache
def _character_classes() -> tuple[re.Pattern[str], re.Pattern[str]]:
    return re.compile(f"[{_BLANK}]"), re.compile(f"([{_STANDALONE}])")


@cache
def _sentence_breaks() -> re.Pattern[str]:
    return re.compile(r"(?<=[.!?\u061f\u0964])\s+|(?<=[.!?][\"'\u201d\u2019)])\s+|(?<=\u3002)|\n")


def normal_form(text: str) -> str:
    """The text that token spans refer to."""
    return unicodedata.normalize("NFKC", text)


def _spaced_bytes(text: str) -> bytes:
    """Folded UTF-8 in which only ASCII bytes separate tokens."""
    text = normal_form(text).casefold()
    for fancy, plain in _TYPED_AS.items():
        text = text.replace(fancy, plain)
    blank, standalone = _character_classes()
    return " ".join(standalone.split(blank.sub(" ", text))).encode()


def _folded_bytes(text: str) -> bytes:
    """`_spaced_bytes` but for the case of ASCII letters, with little work if hardly anything else is in it."""
    data = text.encode(errors="surrogatepass")
    if len(data) - len(text) > len(text) // 50:
        return _spaced_bytes(text)
    marks, done = data.translate(_NOT_ASCII), 0
    parts: list[bytes] = []
    while (at := marks.find(1, done)) >= 0:  # no normal form joins characters across a space
        start, end = max(data.rfind(b" ", done, at), done), data.find(b" ", at) % (len(data) + 1)
        parts += data[done:start], _spaced_bytes(data[start:end].decode(errors="surrogatepass"))
        done = end
    return b"".join((*parts, data[done:]))


def opened_bytes(text: str) -> bytes:
    """One text for `hash_tokens`, after the full stop that every text is taken to follow."""
    return b"  . " + (text.encode() if text.isascii() else _folded_bytes(text))


OPENING = int(hash_tokens(opened_bytes(""))[0][0]) % ID_SPACE


def words_of(text: str) -> list[str]:
    """The word tokens themselves, folded."""
    return [token.decode() for token in _TOKEN.findall(_spaced_bytes(text))]


def encode_words(texts: Sequence[str]) -> Ragged:
    parts = [text.encode() if text.isascii() else _folded_bytes(text) for text in texts]
    hashes, starts = hash_tokens(b" ".join([b" ", *parts]))
    text_starts = offsets_of(np.fromiter(map(len, parts), np.int64, len(parts)) + 1)
    return Ragged(hashes & (ID_SPACE - 1), starts.searchsorted(text_starts + 1))


def encode_characters(texts: Sequence[str]) -> Ragged:
    """One token a character, with each stretch of white space as one space."""
    parts = [" ".join(normal_form(text).casefold().split()) for text in texts]
    points = np.frombuffer("".join(parts).encode("utf-32-le", "surrogatepass"), "<u4")
    return Ragged(scrambled(points.astype(np.int64)), offsets_of([len(part) for part in parts]))


def split_sentences(text: str) -> list[str]:
    return _sentence_breaks().split(normal_form(text))


def word_spans(text: str) -> list[tuple[int, int]]:
    """Where each word token lies in `text`, which is in normal form."""
    pieces = {character: _spaced_bytes(f"0{character}0")[1:-1] for character in set(text)}
    owners = np.arange(len(text)).repeat([len(pieces[character]) for character in text])
    data = b"".join(pieces[character] for character in text)
    return [(int(owners[m.start()]), int(owners[m.end() - 1]) + 1) for m in _TOKEN.finditer(data)]


def character_spans(text: str) -> list[tuple[int, int]]:
    """Where each character token lies in `text`, which is in normal form."""
    matches = re.finditer(r"\S|(?<=\S)\s+(?=\S)", text)
    return [m.span() for m in matches for _ in (" " if m[0].isspace() else m[0].casefold())]
