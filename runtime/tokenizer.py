"""Text to token ids. An id is a hash of the token's bytes, so no word is ever stored.

A word token is a run of letters and digits, a run of ASCII punctuation, or one character of a script
that is written without spaces. Scripts are named by code point, not by Unicode category, because the
categories change with the version of Python.
"""

import re
import string
import unicodedata
from collections.abc import Sequence
from functools import cache

import numpy as np

from toolkit.runtime.ragged import Ragged, offsets_of

ID_SPACE = 2_038_019  # a prime far from any power of two, so that similar words do not collide
MAX_TOKEN_BYTES = 256  # later bytes do not count towards the id
SHORT_TEXT_BYTES = MAX_TOKEN_BYTES  # below this, a Python loop beats the fixed cost of the array operations

_STANDALONE = (
    "\u00a1-\u00bf\u00d7\u00f7\u060c\u061b\u061f\u0964\u0965"  # punctuation of Latin, Arabic, Devanagari
    "\u0e00-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Myanmar, Khmer
    "\u2010-\u2bff"  # punctuation and symbols
    "\u2e00-\ua4cf\uac00-\ud7ff\uf900-\ufaff"  # Chinese, kana, Yi, Hangul
    "\U0001f000-\U0003ffff"  # emoji, rarer Chinese
)
_BLANK = "\u0080-\u009f\u1680\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufe0e\ufe0f\ufeff\ud800-\udfff"
_TYPED_AS = {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"'}  # what editors make of quotes

_SPACE, _LETTER, _MARK = range(3)
_MARKS = string.punctuation.encode()
_KINDS = bytes(_MARK if b in _MARKS else _SPACE if b <= 32 or b == 127 else _LETTER for b in range(256))
_NOT_ASCII = bytes(128) + b"\1" * 128
_TOKEN = re.compile(b"[0-9a-z\x80-\xff]+|[%s]+" % re.escape(_MARKS))
_find_tokens = _TOKEN.findall
_LOW_BYTES = np.array([256**count - 1 for count in range(9)], np.uint64)
_MODULUS = np.uint64(ID_SPACE)
_from_bytes = int.from_bytes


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


def _hash_tokens(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Ids and byte positions of the tokens in `data`, which has a space before and eight after."""
    kinds = np.frombuffer(data.translate(_KINDS), np.uint8)
    edges = (kinds[1:] != kinds[:-1]).nonzero()[0]
    opening = (kinds[1:].take(edges) != _SPACE).nonzero()[0]
    starts = edges.take(opening)
    sizes = edges[1:].take(opening) - starts
    eights = np.ndarray(len(data) - 8, "<u8", data, 1, (1,))  # the eight bytes at every position
    ids = eights.take(starts) & _LOW_BYTES.take(sizes, mode="clip")
    ids %= _MODULUS
    longer, done = (sizes > 8).nonzero()[0], 8
    while len(longer) and done < MAX_TOKEN_BYTES:
        left = sizes[longer] - done
        part = eights[starts[longer] + done] & _LOW_BYTES.take(left, mode="clip")
        ids[longer] = (part % _MODULUS * np.uint64(pow(256, done, ID_SPACE)) + ids[longer]) % _MODULUS
        longer, done = longer[left > 8], done + 8
    return ids.view(np.int64), starts


def word_ids(text: str) -> list[int] | np.ndarray:
    """One text's ids: a list if the text is short."""
    data = (text.encode() if text.isascii() else _folded_bytes(text)).lower()
    if len(data) < SHORT_TEXT_BYTES:
        return [_from_bytes(token, "little") % ID_SPACE for token in _find_tokens(data)]
    return _hash_tokens(b" %s        " % data)[0]


def words_of(text: str) -> list[str]:
    """The word tokens themselves, folded."""
    return [token.decode() for token in _find_tokens(_spaced_bytes(text))]


def encode_words(texts: Sequence[str]) -> Ragged:
    if len(texts) == 1:
        return Ragged.single(np.asarray(word_ids(texts[0]), np.int64))
    parts = [text.encode() if text.isascii() else _folded_bytes(text) for text in texts]
    ids, starts = _hash_tokens(b" ".join([b"", *parts, b"        "]).lower())
    text_starts = offsets_of(np.fromiter(map(len, parts), np.int64, len(parts)) + 1)
    return Ragged(ids, starts.searchsorted(text_starts))


def encode_characters(texts: Sequence[str]) -> Ragged:
    """One token a character, with each stretch of white space as one space."""
    parts = [" ".join(normal_form(text).casefold().split()) for text in texts]
    points = np.frombuffer("".join(parts).encode("utf-32-le", "surrogatepass"), "<u4")
    return Ragged(points.astype(np.int64), offsets_of([len(part) for part in parts]))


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
