"""The n-gram gate's two models: naive Bayes, and a logistic regression that moves most where that finds a signal.

A known word's weight includes those of its sub-words, so only an unknown word has to be cut up at run time.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from toolkit.training.corpus import Corpus
from toolkit.training.descent import Descent
from toolkit.training.features import Features

_FEW_CLASSES = 16
_MOST_DENSE_WEIGHTS = 8_000_000
_STEPS = 150_000  # rows visited, within these numbers of epochs; twice as many to tell many classes apart
_EPOCHS = (4, 10)


class Settings(NamedTuple):
    rate: float
    power: float  # of naive Bayes's weight, in each weight's step
    subwords: float  # what each counts for beside its word


class Linear(NamedTuple):
    weights: sparse.csr_matrix  # [row of the inventory, class]
    bias: np.ndarray


def all_entries(weights: np.ndarray) -> sparse.csr_matrix:
    """With its zeros stored too."""
    rows, classes = weights.shape
    places = np.tile(np.arange(classes, dtype=np.int32), rows), np.arange(rows + 1) * classes
    return sparse.csr_matrix((weights.ravel(), *places), weights.shape, np.float32)


def _log_ratios(seen: sparse.csr_matrix, totals: np.ndarray, dense: bool) -> sparse.csr_matrix:
    """Naive Bayes's weights, from the rows that hold each feature: those of each class, and all of them.

    If they are not dense, each is relative to that of a class that never has the feature.
    """
    if dense:
        within = seen.toarray() + 1
        without = np.maximum(totals - within, -1) + 2
        return all_entries(
            np.log(within / within.sum(axis=0) / (without / without.sum(axis=0))) * (totals > 0)
        )
    ratios, totals = seen.sorted_indices(), totals[:, 0].repeat(np.diff(seen.indptr)) + 1
    ratios.data = np.log((ratios.data + 1) * totals / np.maximum(totals - ratios.data, 1))
    return ratios


class Regression:
    """With many classes, a feature has a weight only for the classes that it occurs with, and no sub-words."""

    def __init__(self, features: Features, corpus: Corpus, classes: int, rows: np.ndarray) -> None:
        self._features, counts = features, features.counts[rows]
        self._shape = (len(features.inventory.keys), classes)
        self.dense = classes <= _FEW_CLASSES or self._shape[0] * classes <= _MOST_DENSE_WEIGHTS
        self._targets = (sparse.diags(corpus.weights) @ corpus.targets(classes))[rows].sorted_indices()
        self._seen = (self._targets.T.tocsr() @ (holds := counts.sign())).T.tocsr()
        self._totals, self._exclusive = (holds.T @ corpus.weights[rows])[:, None], corpus.form.exclusive
        self._steps = corpus.form.steps(corpus.answers, classes)
        self._first_bias = corpus.form.first_bias(corpus.answers[rows], classes)
        lengths = np.maximum(corpus.texts.tokens.lengths[rows], 1).astype(np.float32)
        counts.data *= (lengths**-0.5).repeat(np.diff(counts.indptr))
        self._epochs = int(np.clip(_STEPS // len(rows), *_EPOCHS))
        self._epochs *= 2 if self.dense and classes > _FEW_CLASSES and corpus.soft is None else 1
        self._plain = counts, _log_ratios(self._seen, self._totals, self.dense)

    @cached_property
    def _with_pieces(self) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
        (design, bayes), words, pieces = self._plain, self._features.inventory.words, self._features.pieces
        return (
            sparse.hstack([design, design[:, :words] @ pieces], "csr"),
            sparse.vstack(
                [
                    bayes,
                    _log_ratios(pieces.T.tocsr() @ self._seen[:words], pieces.T @ self._totals[:words], True),
                ],
                "csr",
            ),
        )

    def _padded(self, weights: sparse.csr_matrix) -> sparse.csr_matrix:
        starts = np.pad(weights.indptr, (0, self._shape[0] - weights.shape[0]), "edge")
        return sparse.csr_matrix((weights.data, weights.indices, starts), self._shape)

    def bayes(self) -> Linear:
        return Linear(self._padded(self._plain[1]), np.zeros(self._shape[1]))

    def solve(self, settings: Settings, seed: int, start: sparse.csr_matrix | None = None) -> Linear:
        """The rate falls to zero, and no penalty holds the weights back. Only dense weights take a `start`."""
        design, bayes = self._with_pieces if settings.subwords else self._plain
        columns, words = self._features.inventory.first_piece, self._features.inventory.words
        freedom = ((np.abs(bayes.data) + 0.1) ** settings.power).astype(np.float32) * self._steps[
            bayes.indices
        ]
        freedom[bayes.indptr[columns] :] *= settings.subwords
        values = np.zeros_like(freedom) if start is None else start[: bayes.shape[0]].toarray().ravel()
        weights = sparse.csr_matrix((values, bayes.indices, bayes.indptr), bayes.shape)
        bias, rng, rows = self._first_bias.copy(), np.random.default_rng(seed), design.shape[0]
        descent, epochs = (
            Descent(design, self._targets, weights, bias, freedom, self._exclusive),
            self._epochs,
        )
        for left in range(epochs, 0, -1):
            descent.visit(
                rng.permutation(rows), settings.rate * left / epochs, settings.rate * (left - 1) / epochs
            )
        if settings.subwords:
            dense = weights.data.reshape(weights.shape)
            dense[:words] += self._features.pieces @ dense[columns:]
        return Linear(self._padded(weights), bias)
