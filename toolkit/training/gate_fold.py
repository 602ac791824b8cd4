"""The linear models that the n-gram gate is a blend of, for one split of the rows.

Untaught, they are a logistic regression and naive Bayes. Taught, they are a regression on the teacher's answers,
its answers for single words, and the untaught gate.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from toolkit.calib.mixing import Blend
from toolkit.runtime.core.gate import NgramGate
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.training.config import TrainConfig
from toolkit.training.corpus import Corpus, Origin, Split
from toolkit.training.features import find_features, whole_keys
from toolkit.training.gate_tables import Tables
from toolkit.training.gate_weights import GateWeights, centred
from toolkit.training.regression import Linear, Regression, Settings, all_entries

_PLENTY = 1_000_000  # tokens. Past that, sub-words and the choice of settings cost much and add little
_ONE_OFF_SHARE = 0.02  # unless so many tokens occur only once, as in a language that inflects
_MOST_SCORES = 2_000_000  # held-out rows times classes


def _subwords_pay(corpus: Corpus) -> bool:
    tokens = corpus.texts.tokens.take(np.flatnonzero(corpus.origins == Origin.GIVEN)).values
    if len(tokens) <= _PLENTY:
        return True
    return bool((np.unique(tokens, return_counts=True)[1] == 1).sum() > _ONE_OFF_SHARE * len(tokens))


def _blended(models: Sequence[Linear], shares: Sequence[float]) -> Linear:
    weights = [model.weights * share for model, share in zip(models, shares, strict=False)]
    bias = np.sum([model.bias * share for model, share in zip(models, shares, strict=False)], axis=0)
    return Linear(sum(weights[1:], weights[0]).astype(np.float32, copy=False), bias)


class GateFold:
    """`fixed` lists the models that no setting changes. One of them is `tilt`, a bias towards rare classes."""

    def __init__(
        self,
        split: Split,
        tokenizer: Tokenizer,
        tilt: np.ndarray,
        config: TrainConfig,
        untaught: GateWeights | None,
    ) -> None:
        assert config.ngrams is not None
        self._train, self._tokenizer, self._seed = split.train, tokenizer, config.seed
        self._classes, self.taught = len(tilt), untaught is not None
        self._features = find_features(
            split.train, tokenizer, config.ngrams, config.min_texts, _subwords_pay(split.train)
        )
        self._inventory = self._features.inventory
        self.tables = Tables(self._inventory, tokenizer)
        self._regression = Regression(self._features, split.train, self._classes, np.arange(split.train.rows))
        self.plentiful = len(split.train.texts.tokens.values) > _PLENTY and self._regression.dense
        self.takes_subwords = self._regression.dense and self._features.pieces.nnz > 0
        self.fixed, self._start = [], None
        if untaught is None:
            self.fixed.append(self._regression.bayes())
        else:
            self.fixed.append(Linear(self._placed(untaught.inventory.keys, untaught.weights), untaught.bias))
        if untaught is not None and self._regression.dense:
            self.fixed.append(self._word_scores())
            self._start = self.fixed[-1].weights
        if tilt.any():
            self.fixed.append(Linear(sparse.csr_matrix(self.fixed[0].weights.shape, dtype=np.float32), tilt))
        self.held_out = held_out = split.held_out
        if held_out is not None:
            self.held_out = held_out.take(
                np.arange(0, held_out.rows, math.ceil(held_out.rows * len(tilt) / _MOST_SCORES))
            )

    def _shared(self, keys: np.ndarray) -> tuple[np.ndarray, ...]:
        """The keys that are also here, their places here, and their places in `keys`."""
        return np.intersect1d(self._inventory.keys, keys, return_indices=True)

    def _placed(self, keys: np.ndarray, weights: sparse.csr_matrix) -> sparse.csr_matrix:
        """Each row of `weights` at the place of its key here, if there is one."""
        _, ours, theirs = self._shared(keys)
        moves = np.ones(len(ours), np.float32), (ours, theirs)
        return sparse.csr_matrix(moves, (len(self._inventory.keys), len(keys))) @ weights

    def _word_scores(self) -> Linear:
        """What the teacher makes of each word alone, against what it makes of the average word in the texts."""
        words = self._train.take(np.flatnonzero(self._train.origins >= Origin.WORD))
        keys = whole_keys(words.texts.tokens, self._tokenizer, self._inventory.ngrams)
        scores, (_, ours, theirs) = np.log(words.targets(self._classes).toarray() + 1e-6), self._shared(keys)
        uses = self._inventory.uses[ours]
        scores -= uses @ scores[theirs] / max(uses.sum(), 1e-6)
        scores -= scores.mean(axis=1, keepdims=True) * words.form.exclusive
        return Linear(self._placed(keys, all_entries(scores)), np.zeros(self._classes))

    def solve(self, settings: Settings) -> Linear:
        return self._regression.solve(settings, self._seed, self._start)

    def logits(self, gate: NgramGate) -> np.ndarray:
        assert self.held_out is not None
        return gate.logits(self.held_out.items)

    def blend(self, solved: Linear, blend: Blend) -> GateWeights:
        weights, bias = _blended([solved, *self.fixed], blend.weights)
        weights = centred(weights) if self._train.form.exclusive else weights
        return GateWeights(self._inventory, weights, bias + np.array(blend.offsets or 0.0))

    def refit(self, settings: Settings, shares: Sequence[float], rows: np.ndarray) -> NgramGate:
        """A like gate that knows only these training rows, and so has no part that was fitted elsewhere."""
        regression = Regression(self._features, self._train, self._classes, rows)
        solved = regression.solve(settings, self._seed, self._start)
        return self.tables.gate(*_blended([solved] if self.taught else [solved, regression.bayes()], shares))
