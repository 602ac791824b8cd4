"""Fits the n-gram gate. Held-out rows choose its settings, the shares of its blend, its size and its respelling."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import torch

from toolkit.calib.forms import calibrated_loss, fit_blend
from toolkit.calib.mixing import Blend
from toolkit.runtime.core.gate import NgramGate
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.runtime.progress import Progress
from toolkit.runtime.ragged import Ragged
from toolkit.training.config import TrainConfig
from toolkit.training.corpus import Corpus, Split, encode_all
from toolkit.training.fitting import Job
from toolkit.training.gate_fold import GateFold
from toolkit.training.gate_tables import ANY_EDIT_FROM, Tables
from toolkit.training.gate_weights import GateWeights, row_bytes
from toolkit.training.regression import Linear, Settings

_LADDERS = {
    "rate": (0.15, 0.3, 0.6, 1.2, 2.4, 5.0),
    "power": (0.0, 0.5, 1.0, 2.0),
    "subwords": (0.0, 0.3, 0.6, 1.2),
}
_FIRST = Settings(rate=0.6, power=1.0, subwords=0.6)
_TAUGHT = Settings(rate=0.6, power=0.0, subwords=0.0)
_CLEAR_GAIN = 0.003  # the share of the held-out loss that another setting must save
_LEAST_PRIOR = 0.05
_MOST_BYTES = 4_400_000
_CACHED_ROWS = 30_000  # a table this small stays in a processor's cache, and is not pruned further
_PRUNING_LOSS = 0.005  # the share by which pruning may raise the held-out loss
_CORRECTING_LOSS = 0.003  # and by which correcting more spellings may
_FOLDS = 4


class FittedGate(NamedTuple):
    gate: NgramGate
    weights: GateWeights
    refit: Callable[[np.ndarray], NgramGate]  # a like gate from some of the training rows


class _Trial(NamedTuple):
    settings: Settings
    solved: list[Linear]
    blend: Blend


class _Judge:
    """The held-out rows of all the folds together."""

    def __init__(self, folds: Sequence[GateFold]) -> None:
        self.folds = [fold for fold in folds if fold.held_out]
        self._answers = np.concatenate([fold.held_out.answers for fold in folds if fold.held_out])
        self._weights = np.concatenate([fold.held_out.weights for fold in folds if fold.held_out])
        self._fixed = [self._of(models) for models in zip(*(fold.fixed for fold in self.folds), strict=True)]

    def _logits(self, gates: Iterable[NgramGate]) -> np.ndarray:
        return np.vstack([fold.logits(gate) for fold, gate in zip(self.folds, gates, strict=False)])

    def _of(self, models: Sequence[Linear]) -> np.ndarray:
        return self._logits(fold.tables.gate(*model) for fold, model in zip(self.folds, models, strict=True))

    def loss(self, gates: Iterable[NgramGate]) -> float:
        return calibrated_loss(self._logits(gates), self._answers, self._weights)

    def trials(self, *choices: Settings) -> list[_Trial]:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            solving = [[pool.submit(fold.solve, settings) for fold in self.folds] for settings in choices]
        found = []
        for settings, futures in zip(choices, solving, strict=True):
            solved = [future.result() for future in futures]
            found.append(_Trial(settings, solved, self._blend([self._of(solved), *self._fixed])))
        return found

    def _blend(self, logits: Sequence[np.ndarray]) -> Blend:
        """Taught models know words that no held-out row may show, so each starts with an even say."""
        prior = None
        if self.folds[0].taught:
            alone = [fit_blend([own], self._answers, self._weights).weights[0] for own in logits]
            prior = np.maximum(np.array(alone) / len(logits), _LEAST_PRIOR)
        return fit_blend(logits, self._answers, self._weights, prior)


def _climbed(judge: _Judge, best: _Trial, name: str) -> _Trial:
    """Move one setting along its ladder for as long as the loss falls."""
    ladder = _LADDERS[name]
    tried = {at := ladder.index(getattr(best.settings, name))}
    while rungs := sorted({at - 1, at + 1} & set(range(len(ladder))) - tried):
        trials = judge.trials(*(best.settings._replace(**{name: ladder[rung]}) for rung in rungs))
        other = min(trials, key=lambda trial: trial.blend.loss)
        if other.blend.loss > best.blend.loss * (1 - _CLEAR_GAIN):
            break
        best, at, tried = other, ladder.index(getattr(other.settings, name)), {*tried, *rungs}
    return best


def _search(judge: _Judge, progress: Progress) -> _Trial:
    subwords = all(fold.takes_subwords for fold in judge.folds)
    first = _FIRST if subwords else _FIRST._replace(subwords=0.0)
    if judge.folds[0].plentiful and not subwords:
        return min(
            judge.trials(first, first._replace(rate=2 * first.rate)), key=lambda trial: trial.blend.loss
        )
    best = judge.trials(first)[0]
    for name in progress.track([name for name in _LADDERS if subwords or name != "subwords"], "gate"):
        best = _climbed(judge, best, name)
    return best if best.settings.power == _FIRST.power else _climbed(judge, best, "rate")  # the two interact


def _pruned(
    weights: list[GateWeights], tokenizer: Tokenizer, judge: _Judge
) -> list[tuple[GateWeights, Tables]]:
    """Within the size allowed, and then halved towards the cache's for as long as that costs little."""

    def within(budget: float) -> tuple[list[tuple[GateWeights, Tables]], float]:
        pairs = [
            (kept, Tables(kept.inventory, tokenizer)) for kept in (own.within(budget) for own in weights)
        ]
        return pairs, judge.loss(tables.gate(kept.weights, kept.bias) for kept, tables in pairs)

    (best, loss), a_row = within(_MOST_BYTES), row_bytes(len(weights[0].bias))
    floor, size = max(_CACHED_ROWS, 2 * weights[-1].inventory.words), len(best[-1][0].inventory.keys)
    while size > floor and a_row * (size := max(size // 2, floor)) < _MOST_BYTES:
        smaller, other_loss = within(a_row * size)
        if other_loss > loss * (1 + _PRUNING_LOSS):
            break
        best = smaller
    return best


def fit_linear_gates(
    splits: Sequence[Split], tokenizer: Tokenizer, job: Job, untaught: Sequence[FittedGate] = ()
) -> list[FittedGate]:
    """A gate for each split, all with the same settings. With the `untaught` gates, the splits are a teacher's."""
    bases: list[GateWeights | None] = [*(own.weights for own in untaught), *[None] * len(splits)]
    folds = [
        GateFold(split, tokenizer, job.tilt, job.config, base)
        for split, base in zip(splits, bases, strict=False)
    ]
    judge = _Judge(folds)
    settings, solved, blend = (
        _climbed(judge, judge.trials(_TAUGHT)[0], "rate") if untaught else _search(judge, job.progress)
    )
    solved += [fold.solve(settings) for fold in folds[len(solved) :]]
    pruned = _pruned(
        [fold.blend(own, blend) for fold, own in zip(folds, solved, strict=True)], tokenizer, judge
    )

    def gates(any_edit_from: int) -> Iterable[NgramGate]:
        return (tables.gate(kept.weights, kept.bias, any_edit_from) for kept, tables in pruned)

    # Correct as much as does no harm: where unknown words are mostly real ones, corrections mislead.
    losses = np.array([judge.loss(gates(letters)) for letters in ANY_EDIT_FROM])
    letters = ANY_EDIT_FROM[np.argmax(losses <= losses.min() * (1 + _CORRECTING_LOSS))]
    job.progress.note(f"{job.name('gate')}: held-out loss {losses.min():.3f}")
    return [
        FittedGate(gate, kept._replace(any_edit_from=letters), partial(fold.refit, settings, blend.weights))
        for gate, (kept, _), fold in zip(gates(letters), pruned, folds, strict=True)
    ]


def fold_gates(
    splits: Iterator[Split],
    judged: int,
    classes: int,
    tokenizer: Tokenizer,
    config: TrainConfig,
    progress: Progress,
) -> Iterator[NgramGate]:
    """A calibrated, unpruned gate for each split, one at a time. The first `judged` splits choose the settings."""
    folds = (GateFold(split, tokenizer, np.zeros(classes), config, None) for split in splits)
    judge = _Judge([*islice(folds, judged)])
    settings, solved, blend = _search(judge, progress)
    for fold, own in chain(
        zip(judge.folds, solved, strict=True), ((fold, fold.solve(settings)) for fold in folds)
    ):
        blended = fold.blend(own, blend)
        yield fold.tables.gate(blended.weights, blended.bias)


def cross_fitted_evidence(train: Corpus, fitted: FittedGate) -> Ragged | None:
    """Each row's evidence from a gate that never saw it: on its own rows, a gate's evidence is too good.

    `train` is the rows that the gate was fitted on, or the first of them.
    """
    spec, tokens, folds = fitted.gate.spec, train.texts.tokens, train.folds(_FOLDS)
    evidence = np.zeros(len(tokens.values), np.int16)
    for fold in np.unique(folds):
        inside = folds == fold
        if inside.all():
            return None
        gate = fitted.refit(np.flatnonzero(~inside))
        found = encode_all(gate, train.take(np.flatnonzero(inside)).items, scores=False).evidence
        assert found is not None
        rescaled = np.round(found.values * (gate.spec.scale / spec.scale))
        evidence[inside.repeat(tokens.lengths)] = rescaled.clip(max=30_000)
    return tokens.holding(evidence)
