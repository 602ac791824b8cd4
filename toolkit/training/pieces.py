"""Cuts unlabelled text into pieces about as long as the texts that the model will meet."""

import re
import textwrap
from collections.abc import Iterable, Iterator

import numpy as np

from toolkit.runtime.tokenizer import split_sentences

_LINE_BREAK_TAG = re.compile(r"<(?:br|/?p)\s*/?>", re.IGNORECASE)


def _sentences(text: str, longest: int) -> Iterator[str]:
    for sentence in split_sentences(_LINE_BREAK_TAG.sub("\n", text)):
        if sentence := sentence.strip():
            yield from textwrap.wrap(sentence, longest) if len(sentence) > longest else [sentence]


def cut_into_pieces(texts: Iterable[str], lengths: np.ndarray, seed: int) -> list[str]:
    """Distinct runs of whole sentences, each filled up to a length in characters drawn from `lengths`."""
    rng, longest = np.random.default_rng(seed), max(int(lengths.max()), 20)
    pieces: list[str] = []
    for text in texts:
        room = 0
        for sentence in _sentences(text, longest):
            if len(sentence) < room:
                pieces[-1] += f" {sentence}"
            else:
                pieces.append(sentence)
                room = lengths[rng.integers(len(lengths))]
            room -= len(sentence) + 1
    return list(dict.fromkeys(pieces))
