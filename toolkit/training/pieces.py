"""Cuts unlabelled text into pieces about as long as the texts that the model will meet."""

import re
import textwrap
from collections.abc import Iterable, Iterator

import numpy as np

from toolkit.data import text_keys
from toolkit.runtime.core.folding import split_sentences

_PIECES_A_TEXT = 100  # a text that gives more is a book or a dump of many, and counts as several
_LINE_BREAK_TAG = re.compile(r"<(?:br|/?p)\s*/?>", re.IGNORECASE)


def _sentences(text: str, longest: int) -> Iterator[str]:
    for sentence in split_sentences(_LINE_BREAK_TAG.sub("\n", text)):
        if sentence := sentence.strip():
            yield from textwrap.wrap(sentence, longest) if len(sentence) > longest else [sentence]


def cut_into_pieces(texts: Iterable[str], lengths: np.ndarray, seed: int) -> dict[str, int]:
    """Distinct runs of whole sentences, each filled up to a length in characters drawn from `lengths`.

    Each comes with a digest of the text that it is from, so that a word said twice in one text stays private.
    """
    rng, longest = np.random.default_rng(seed), max(int(lengths.max()), 20)
    sources: dict[str, int] = {}
    for text in texts:
        pieces: list[str] = []
        room = 0
        for sentence in _sentences(text, longest):
            if len(sentence) < room:
                pieces[-1] += f" {sentence}"
            else:
                pieces.append(sentence)
                room = lengths[rng.integers(len(lengths))]
            room -= len(sentence) + 1
        key = int(text_keys([text])[0])
        sources |= {piece: key ^ place // _PIECES_A_TEXT for place, piece in enumerate(pieces)}
    return sources
