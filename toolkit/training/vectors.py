"""First word vectors from the training text alone, which speed up learning and need no download."""

import numpy as np
import scipy.sparse
import torch

from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.runtime.ragged import Ragged
from toolkit.training.corpus import Corpus

_MOST_TOKENS = 5_000_000
_REACH = 3
SPREAD = 0.3  # the root mean square of a starting vector's entries


def _leading_directions(matrix: scipy.sparse.csr_matrix, count: int, rng: np.random.Generator) -> np.ndarray:
    """The left singular vectors, scaled by the root of their values, by a randomised SVD."""
    basis = rng.standard_normal((matrix.shape[1], count), np.float32)
    for side in (matrix, matrix.T, matrix):
        basis = torch.linalg.qr(torch.from_numpy(side @ basis))[0].contiguous().numpy()
    left, values, _ = torch.linalg.svd(torch.from_numpy(matrix.T @ basis).T, full_matrices=False)
    vectors = (torch.from_numpy(basis) @ left * values.sqrt()).numpy()
    return np.pad(vectors, ((0, 0), (0, count - vectors.shape[1])))


def _company(rows: Ragged, size: int) -> scipy.sparse.csr_matrix:
    """The positive pointwise mutual information of tokens that stand near each other."""
    values, owner = rows.values[:_MOST_TOKENS], np.arange(rows.rows).repeat(rows.lengths)[:_MOST_TOKENS]
    pairs = scipy.sparse.csr_matrix((size, size), dtype=np.float32)
    for gap in range(1, _REACH + 1):
        together = owner[gap:] == owner[:-gap]
        places = values[gap:][together], values[:-gap][together]
        pairs += scipy.sparse.csr_matrix((np.full(together.sum(), 1 / gap, np.float32), places), (size, size))
    pairs = (pairs + pairs.T).tocoo()
    totals = np.asarray(pairs.sum(axis=1)).ravel()
    context = totals**0.75
    information = np.log(pairs.data * context.sum() / (totals[pairs.row] * context[pairs.col]))
    return scipy.sparse.csr_matrix(
        (information.clip(min=0), (pairs.row, pairs.col)), (size, size), np.float32
    )


def starting_vectors(corpus: Corpus, tokenizer: Tokenizer, width: int, seed: int) -> np.ndarray:
    """Vectors that are alike for tokens that keep the same company."""
    rows = corpus.texts.tokens.holding(tokenizer.rows_of(corpus.texts.tokens.values))
    vectors = _leading_directions(
        _company(rows, tokenizer.embedding_rows), width, np.random.default_rng(seed)
    )
    vectors -= vectors.mean(axis=0)
    return vectors * (SPREAD / np.maximum(np.sqrt(np.square(vectors).mean(axis=1, keepdims=True)), 1e-6))


def reduced(table: np.ndarray, width: int) -> np.ndarray:
    """Pretrained vectors about their mean, at the starting spread, and cut to `width` by PCA if they are wider."""
    table = table - table.mean(axis=0)
    if table.shape[1] > width:
        table = table @ np.linalg.eigh(table.T @ table)[1][:, -width:]
    return table * (SPREAD / max(table.std(), 1e-12))
