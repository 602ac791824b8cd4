"""What the n-gram gate may learn from: the words, n-grams and sub-words that enough distinct texts hold."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from toolkit.runtime.core.kernel import Spelling
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.runtime.ragged import Ragged, offsets_of
from toolkit.training.corpus import Corpus


class Features(NamedTuple):
    """Columns are the known words, commonest first, and then the longer n-grams."""

    ngrams: int
    keys: np.ndarray
    texts_with: np.ndarray  # the distinct texts that hold each
    counts: scipy.sparse.csr_matrix  # [row, column]
    piece_keys: np.ndarray
    pieces: scipy.sparse.csr_matrix  # [word, sub-word]
    spellings: list[list[int]]  # the keys of each word's, or none if it cannot be misspelt

    @property
    def words(self) -> int:
        return len(self.spellings)


def counts_matrix(keys: Ragged) -> tuple[np.ndarray, scipy.sparse.csr_matrix]:
    """The distinct keys, in order, and how often each occurs in each row."""
    distinct, columns = np.unique(keys.values, return_inverse=True)
    ones = np.ones(len(columns), np.float32)
    counts = scipy.sparse.csr_matrix((ones, columns, keys.offsets), (keys.rows, len(distinct)), copy=True)
    counts.sum_duplicates()
    return distinct, counts


def texts_holding(counts: scipy.sparse.csr_matrix, corpus: Corpus) -> np.ndarray:
    """For each column, how many of the user's texts hold it. Duplicates, and pieces of one text, count once."""
    _, sources = counts_matrix(Ragged(corpus.keys, np.arange(corpus.rows + 1)))
    return np.bincount((sources.T.tocsr() @ counts).indices, minlength=counts.shape[1])


def _spelt_out(keys: np.ndarray, corpus: Corpus, tokenizer: Tokenizer) -> list[str]:
    """The word that each key stands for, from the first text that holds it."""
    tokens = corpus.texts.tokens
    distinct, first = np.unique(tokens.values, return_index=True)
    places = first[distinct.searchsorted(keys)]
    rows, words = tokens.offsets.searchsorted(places, "right") - 1, [""] * len(keys)
    row, in_row = -1, []
    for index in places.argsort().tolist():
        if rows[index] != row:
            row = rows[index]
            in_row = tokenizer.words_of(corpus.items[row])
        words[index] = in_row[places[index] - tokens.offsets[row]]
    return words


def find_features(corpus: Corpus, tokenizer: Tokenizer, ngrams: int, min_texts: int) -> Features:
    """A word in too few texts is never cut into sub-words, which would give its label away as it does."""
    tokens = corpus.texts.tokens
    by_length = tokenizer.cutter.ngram_keys(*tokens, ngrams)
    keys, counts = counts_matrix(Ragged(by_length.T.ravel(), tokens.offsets * ngrams))
    texts_with, is_word = texts_holding(counts, corpus), np.isin(keys, np.unique(tokens.values))
    kept = np.flatnonzero(texts_with >= min_texts)
    kept = kept[np.lexsort((-texts_with[kept], ~is_word[kept]))]
    word_keys = keys[kept[is_word[kept]]]

    words = (
        [""] * len(word_keys) if tokenizer.unit == "character" else _spelt_out(word_keys, corpus, tokenizer)
    )
    described = list(map(Spelling(tokenizer.cutter).describe, words))
    own_pieces = np.array([key for pieces, _ in described for key in pieces], np.int64)
    piece_keys, pieces = counts_matrix(
        Ragged(own_pieces, offsets_of([len(pieces) for pieces, _ in described]))
    )
    spellings = [found for _, found in described]
    return Features(ngrams, keys[kept], texts_with[kept], counts[:, kept], piece_keys, pieces, spellings)
