"""Texts made up from the user's own, for a teacher to label: some words are dropped, and some swapped for like ones."""

import random
from collections.abc import Sequence

import numpy as np

from toolkit.training.lexicon import Lexicon, Term

MOST_TOKENS = 250_000  # in all
_MOST_A_TEXT = 150
_LONGEST = 32  # words; a longer text gives an excerpt
_NEIGHBOURS = 20
_DROPPED, _SWAPPED, _RANDOM = 0.12, 0.2, 0.03  # shares of the words


def _neighbours(vectors: np.ndarray, words: np.ndarray) -> dict[int, list[int]]:
    """For each of `words`, the others whose vectors point most nearly the same way."""
    unit = vectors - vectors.mean(axis=0)
    unit /= np.maximum(np.linalg.norm(unit, axis=1, keepdims=True), 1e-9)
    count = min(_NEIGHBOURS + 1, len(unit))
    found: dict[int, list[int]] = {}
    for part in np.array_split(words, len(words) // 512 + 1):
        nearest = np.sort(np.argpartition(-unit[part] @ unit.T, count - 1, axis=1)[:, :count], axis=1)
        found |= dict(zip(part.tolist(), nearest.tolist(), strict=True))
    return found


def _excerpts(
    texts: Sequence[str], weights: np.ndarray, lexicon: Lexicon, rng: random.Random
) -> list[tuple[int, list[Term]]]:
    terms: dict[int, list[Term]] = {}
    excerpts, room = [], MOST_TOKENS
    for row in rng.choices(range(len(texts)), weights.tolist(), k=min(_MOST_A_TEXT * len(texts), room)):
        if row not in terms:
            terms[row] = lexicon.terms_of(texts[row])
        start = rng.randint(0, max(len(terms[row]) - _LONGEST, 0))
        excerpts.append((row, terms[row][start : start + _LONGEST]))
        if (room := room - len(excerpts[-1][1]) - 1) <= 0:
            break
    return excerpts


def make_variants(
    texts: Sequence[str], weights: np.ndarray, lexicon: Lexicon, vectors: np.ndarray, seed: int
) -> dict[str, int]:
    """Distinct variants, each with the row that it is from. Rows are drawn in proportion to `weights`."""
    rng = random.Random(seed)
    excerpts = _excerpts(texts, weights, lexicon, rng)
    near = _neighbours(vectors, np.array(sorted({word for _, terms in excerpts for word, _ in terms}), int))

    def varied(word: int) -> int:
        luck = rng.random()
        if luck < _SWAPPED:
            return rng.choice(near[word])
        return rng.randrange(len(vectors)) if luck < _SWAPPED + _RANDOM else word

    variants = {
        lexicon.text_of((varied(word), spaced) for word, spaced in terms if rng.random() >= _DROPPED): row
        for row, terms in excerpts
    }
    return {text: row for text, row in variants.items() if text}
