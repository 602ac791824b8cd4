"""The words that a taught model may know: the teacher's own, and those that enough of the user's texts hold."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np

from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.training.config import TrainConfig
from toolkit.training.corpus import Corpus, encode_all
from toolkit.training.features import counts_matrix, spelt_out, texts_holding

_MOST_TOKENS = 4  # of ours in one word, where a token is a syllable
_COMMON_SCRIPT = 0.02  # of the letters
_SAMPLE_TEXTS = 2000

Term = tuple[int, bool]  # a word's place in the lexicon, and whether a space comes before it


def _script(letter: str) -> str:
    return unicodedata.name(letter, "").partition(" ")[0]


def _scripts_of(texts: Sequence[str]) -> set[str]:
    letters = Counter("".join(text[:500] for text in texts[:: len(texts) // _SAMPLE_TEXTS + 1]))
    counts: Counter[str] = Counter()
    for letter in filter(str.isalpha, letters):
        counts[_script(letter)] += letters[letter]
    return {script for script, count in counts.items() if count >= _COMMON_SCRIPT * counts.total()}


def _public_words(entries: Iterable[str], texts: Sequence[str], tokenizer: Tokenizer) -> list[str]:
    """The entries of a teacher's vocabulary that are words in the scripts of these texts, folded."""
    scripts, words = _scripts_of(texts), []
    for entry in map(str.strip, entries):
        if entry and all(_script(letter) in scripts for letter in entry):
            tokens = tokenizer.words_of(entry)
            if len(tokens) <= _MOST_TOKENS:
                words.append("".join(tokens))
    return list(dict.fromkeys(filter(None, words)))


class Lexicon:
    """`words` opens with the `public` ones, which may get a weight however few of the user's texts hold them."""

    def __init__(self, public: Sequence[str], own: Sequence[str], tokenizer: Tokenizer) -> None:
        self.words, self.public = list(dict.fromkeys([*public, *own])), len(public)
        self._places, self._tokenizer = {word: place for place, word in enumerate(self.words)}, tokenizer
        self._runs_on = (tokenizer.encode_texts([f"a{word}a" for word in self.words]).lengths == 1).tolist()

    def terms_of(self, text: str) -> list[Term]:
        """The text as the longest words that fit. Any other word is left out, so no made-up text repeats it."""
        tokens, spans = self._tokenizer.words_of(text), self._tokenizer.locate(text)[1]
        spaced = [not at or spans[at][0] > spans[at - 1][1] for at in range(len(tokens))]
        terms, at = [], 0
        while at < len(tokens):
            end = at + 1
            while end < min(len(tokens), at + _MOST_TOKENS) and not spaced[end]:
                end += 1
            while end > at + 1 and "".join(tokens[at:end]) not in self._places:
                end -= 1
            if (place := self._places.get("".join(tokens[at:end]))) is not None:
                terms.append((place, spaced[at]))
            at = end
        return terms

    def text_of(self, terms: Iterable[Term]) -> str:
        """Two words that would run together into one token get a space between them."""
        parts, open_ended = [], False
        for place, spaced in terms:
            parts.append(" " * (spaced or (open_ended and self._runs_on[place])) + self.words[place])
            open_ended = self._runs_on[place]
        return "".join(parts).strip()


def build_lexicon(
    entries: Iterable[str], given: Corpus, tokenizer: Tokenizer, config: TrainConfig
) -> Lexicon:
    """From a teacher's vocabulary and the user's texts. The words that those use are the first to be kept."""
    words = Tokenizer(unit="word")
    if tokenizer.unit == "character":
        given = given._replace(texts=encode_all(words, given.items))
    keys, counts = counts_matrix(given.texts.tokens)
    texts_with = texts_holding(counts, given)
    common = np.argsort(-texts_with, kind="stable")[: config.vocabulary]
    own = spelt_out(keys[common[texts_with[common] >= config.min_texts]], given, words)
    public = _public_words(entries, cast("Sequence[str]", given.items), words)
    tokens = words.encode_texts(public)
    unused = ~np.isin(tokens.values[tokens.offsets[:-1]], keys) | (tokens.lengths > 1)
    return Lexicon([public[at] for at in np.argsort(unused, kind="stable")[: config.vocabulary]], own, words)
