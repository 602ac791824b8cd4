"""What a model may learn from: the words, n-grams and sub-words that enough distinct texts hold, and public words."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute
from scipy import sparse

from toolkit.runtime.core.kernel import Spelling
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.runtime.ragged import Ragged, offsets_of
from toolkit.training.corpus import Corpus, Origin
from toolkit.training.gate_tables import Inventory

_MOST_SPELT_WORDS = 4096
_PUBLIC_USES = 0.3  # what a public word counts for, in texts, if none holds it


class Features(NamedTuple):
    inventory: Inventory
    counts: sparse.csr_matrix  # [row, word or longer n-gram]
    pieces: sparse.csr_matrix  # [word, sub-word]


def counts_matrix(keys: Ragged) -> tuple[np.ndarray, sparse.csr_matrix]:
    """The distinct keys, in order, and how often each occurs in each row."""
    coded = pa.array(
        keys.values
    ).dictionary_encode()  # by hashing, which is several times quicker than sorting
    distinct, places = np.unique(coded.dictionary.to_numpy(), return_inverse=True)
    columns = places.astype(np.int32)[coded.indices.to_numpy()]
    ones = np.ones(len(columns), np.float32)
    counts = sparse.csr_matrix((ones, columns, keys.offsets), (keys.rows, len(distinct)), copy=True)
    counts.sum_duplicates()
    return distinct, counts


def texts_holding(counts: sparse.csr_matrix, corpus: Corpus) -> np.ndarray:
    """For each column, how many of the user's texts hold it. Duplicates, and pieces of one text, count once."""
    given = corpus.origins == Origin.GIVEN
    _, sources = counts_matrix(Ragged(corpus.keys[given], offsets_of(given)))
    return np.bincount((sources.T.tocsr() @ counts).indices, minlength=counts.shape[1])


def spelt_out(keys: np.ndarray, corpus: Corpus, tokenizer: Tokenizer) -> list[str]:
    """The word that each key stands for, from the first text that holds it."""
    tokens = corpus.texts.tokens
    places = pyarrow.compute.index_in(pa.array(keys), pa.array(tokens.values)).to_numpy()
    rows, words = tokens.offsets.searchsorted(places, "right") - 1, [""] * len(keys)
    row, in_row = -1, []
    for index in places.argsort().tolist():
        if rows[index] != row:
            row = rows[index]
            in_row = tokenizer.words_of(corpus.items[row])
        words[index] = in_row[places[index] - tokens.offsets[row]]
    return words


def whole_keys(words: Ragged, tokenizer: Tokenizer, ngrams: int) -> np.ndarray:
    """The key of each row as one n-gram, or of its end if it is longer than any. No row may be empty."""
    return tokenizer.cutter.ngram_keys(*words, ngrams)[
        np.minimum(words.lengths, ngrams) - 1, words.offsets[1:] - 1
    ]


def allowed(
    keys: np.ndarray, counts: sparse.csr_matrix, corpus: Corpus, public: np.ndarray, min_texts: int
) -> tuple[np.ndarray, np.ndarray]:
    """The columns that may get a weight, commonest first and then as `public` has them; and the texts with each."""
    texts_with, ranks = texts_holding(counts, corpus), np.full(len(keys), len(public))
    ranks[keys.searchsorted(public[::-1])] = np.arange(len(public))[::-1]
    kept = np.flatnonzero((texts_with >= min_texts) | (ranks < len(public)))
    return kept[np.lexsort((ranks[kept], -texts_with[kept]))], texts_with


def public_tokens(corpus: Corpus) -> Ragged:
    return corpus.texts.tokens.take(np.flatnonzero(corpus.origins == Origin.PUBLIC_WORD))


def _ragged(rows: list[list[int]], count: int) -> Ragged:
    """With empty rows added, to make `count`."""
    lengths = [*map(len, rows), *[0] * (count - len(rows))]
    return Ragged(np.array([key for row in rows for key in row], np.int64), offsets_of(lengths))


def find_features(
    corpus: Corpus, tokenizer: Tokenizer, ngrams: int, min_texts: int, subwords: bool
) -> Features:
    """A word in too few texts is never cut into sub-words, which would give its label away as it does."""
    tokens, public = corpus.texts.tokens, public_tokens(corpus)
    by_length = tokenizer.cutter.ngram_keys(*tokens, ngrams)
    keys, counts = counts_matrix(Ragged(by_length.T.ravel(), tokens.offsets * ngrams))
    exempt = np.append(whole_keys(public, tokenizer, ngrams), public.values)
    kept, texts_with = allowed(keys, counts, corpus, exempt, min_texts)
    is_word = np.isin(keys[kept], pa.array(tokens.values).unique().to_numpy())
    kept, words = np.append(kept[is_word], kept[~is_word]), int(is_word.sum())

    cut = int((texts_with[kept[:words]] >= min_texts).sum()) if subwords else 0
    wanted = keys[kept[:words]][: max(cut, _MOST_SPELT_WORDS) * (tokenizer.unit != "character")]
    described = list(map(Spelling(tokenizer.cutter).describe, spelt_out(wanted, corpus, tokenizer)))
    piece_keys, pieces = counts_matrix(_ragged([own for own, _ in described[:cut]], words))
    spellings = _ragged([own for _, own in described[:_MOST_SPELT_WORDS]], words)
    # A sub-word counts only in unknown words, which are about as common as the rarest known ones.
    uses = np.append(np.maximum(texts_with[kept], _PUBLIC_USES), pieces.getnnz(axis=0)).astype(np.float32)
    inventory = Inventory(
        ngrams, np.append(keys[kept], piece_keys), uses, len(kept), spellings, not corpus.form.exclusive
    )
    return Features(inventory, counts[:, kept], pieces)
