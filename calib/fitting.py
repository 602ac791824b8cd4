"""Fits a cascade to held-out scores. `train`, `export` and `calibrate` all come here."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from toolkit.calib.candidates import Candidates, candidates_for
from toolkit.calib.forms import fit_blend, form_of
from toolkit.calib.guarantee import certified, fewest_rows
from toolkit.runtime.bundle.manifest import StageSpec
from toolkit.runtime.errors import CheckFailedError, InputError
from toolkit.runtime.stages.base import StageScores

DEFAULT_DROP = 0.5
_MULTI_LABEL_DROP = 2.0  # an exact match needs every label right, so it swings far more
_RARE_SHARE = 0.5  # a class is rare with less than this part of an even share of the rows
_RARE_RECALL_DROP = 0.02
_PLANNING_SHARE = 0.25
# Without a budget the costs only have to rank the settings, and each stage far outweighs the one before.
_RANKING_COSTS = (1.0, 10.0, 500.0)

Stages = tuple[StageSpec, ...]


@dataclass(frozen=True)
class Goal:
    """The cheapest cascade within `max_drop` points of the best; or, given a budget, the best within it."""

    max_drop: float | None = None
    budget_ms: float | None = None
    guarantee: float | None = None
    least_passed: float = 0.0  # of the texts, by the first stage, if the rest of the goal allows
    multi_label: bool = False

    def __post_init__(self) -> None:
        if self.max_drop is not None and not 0 <= self.max_drop < 100:
            raise InputError(f"--max-drop is in percentage points, from 0 to 100, not {self.max_drop}.")
        if self.budget_ms is not None and not 0 < self.budget_ms < math.inf:
            raise InputError(f"--budget-ms must be above 0, not {self.budget_ms}.")
        if self.guarantee is not None and not 0 < self.guarantee < 1:
            raise InputError(
                f"--guarantee is a probability between 0 and 1, such as 0.95, not {self.guarantee}."
            )

    @property
    def drop(self) -> float | None:
        """As a share. None if only the budget counts."""
        if self.max_drop is None and self.budget_ms is not None and self.guarantee is None:
            return None
        default = _MULTI_LABEL_DROP if self.multi_label else DEFAULT_DROP
        return (default if self.max_drop is None else self.max_drop) / 100

    def __str__(self) -> str:
        parts = [] if self.drop is None else [f"within {self.drop * 100:g} points of the best"]
        parts += [f"with probability {self.guarantee:g}"] if self.guarantee else []
        return ", ".join(parts + ([f"at most {self.budget_ms:g} ms a text"] if self.budget_ms else []))


class Timing(NamedTuple):
    """Measured on the device, in milliseconds a text."""

    stage_ms: Sequence[float]  # what reaching each stage adds
    measure: Callable[[Stages], float]  # the mean latency of a whole cascade


class Fit(NamedTuple):
    stages: Stages
    accuracy: float  # or, without labels, agreement with the last stage
    best_accuracy: float
    stage_share: dict[str, float]
    notes: tuple[str, ...]
    answers: np.ndarray  # the cascade's, for each row
    latency_ms: float | None = None


def _with_mixing(
    stages: Sequence[StageSpec], scores: Sequence[StageScores], answers: np.ndarray, weights: np.ndarray
) -> Stages:
    logits, form = [stage.logits for stage in scores], form_of(answers)
    own = [fit_blend([one], answers, weights, np.ones(1)) for one in logits]
    sharpness = np.array([blend.weights[0] for blend in own])
    mixes = [
        own[0],
        *(
            fit_blend(logits[:n], answers, weights, sharpness[:n] / math.sqrt(n))
            for n in range(2, len(own) + 1)
        ),
    ]
    return tuple(
        msgspec.structs.replace(
            spec,
            sharpness=alone.weights[0],
            own_offsets=alone.offsets,
            mix=mixed.weights,
            offsets=mixed.offsets,
            cutoffs=form.cutoffs(mixed.of(logits[: len(mixed.weights)]), answers),
        )
        for spec, alone, mixed in zip(stages, own, mixes, strict=True)
    )


def _spares_rare_classes(right: np.ndarray, answers: np.ndarray, classes: int) -> np.ndarray:
    """Which candidates keep each rare class's recall close to what passing everything on gives."""
    spared = np.ones(len(right), bool)
    counts = np.bincount(answers) if form_of(answers).exclusive else np.zeros(0)
    for rare in np.flatnonzero((counts > 0) & (counts < _RARE_SHARE * len(answers) / classes)):
        found = right[:, answers == rare].sum(axis=1)
        spared &= found >= found[0] - _RARE_RECALL_DROP * counts[rare]
    return spared


def _close_to_best(right: np.ndarray, weights: np.ndarray, allowed: np.ndarray, drop: float) -> np.ndarray:
    """The candidates whose loss against the best, plus one standard error of that loss, is at most `drop`."""
    shares = weights / weights.sum()
    accuracy = np.array([shares[row].sum() for row in right])
    best = np.where(allowed, accuracy, -1).argmax()
    error = np.sqrt([np.square(shares[row != right[best]]).sum() for row in right])
    return np.flatnonzero(allowed & (accuracy[best] - accuracy + error <= drop + 1e-12))


def _within_budget(
    options: Candidates, order: np.ndarray, budget_ms: float, timing: Timing
) -> tuple[int, float]:
    """The first candidate in `order` that really keeps to the budget, and its measured latency."""
    expected = options.reach() @ np.array(timing.stage_ms)
    cheapest, limit = order[expected[order].argmin()], budget_ms
    while True:
        choice = next((index for index in order if expected[index] <= limit), cheapest)
        measured = timing.measure(options.stages[choice])
        if measured <= budget_ms:
            return choice, measured
        if expected[choice] <= expected[cheapest]:
            raise CheckFailedError(
                f"The budget of {budget_ms:g} ms cannot be met: the cheapest setting allowed takes "
                f"{measured:.4g} ms a text here. The bundle is unchanged."
            )
        limit = expected[choice] * min(budget_ms / measured, 0.97)


def fit_cascade(
    stages: Sequence[StageSpec],
    scores: Sequence[StageScores],
    answers: np.ndarray | None,
    goal: Goal,
    class_weights: Sequence[float] = (),
    timing: Timing | None = None,
) -> Fit:
    """Calibrate the stages' scores and choose their thresholds.

    Without `answers`, the calibration is kept and the last stage's answers count as right.
    """
    rows, classes = scores[0].logits.shape
    weights = np.array(class_weights)[answers] if class_weights and answers is not None else np.ones(rows)
    # A guarantee holds only for rows that had no part in shaping the candidates.
    shaping = np.arange(rows)
    if goal.guarantee:
        shaping = np.random.default_rng(0).permutation(rows)[: math.ceil(rows * _PLANNING_SHARE)]
    if answers is not None:
        stages = _with_mixing(
            stages, [stage.take(shaping) for stage in scores], answers[shaping], weights[shaping]
        )
    options = candidates_for(stages, scores, shaping)
    truth = options.labels[-1] if answers is None else answers
    right, costs = options.right(truth), options.reach() @ np.array(_RANKING_COSTS[: len(stages)])
    accuracy, weighted, notes = right.mean(axis=1), np.array([weights[row].sum() for row in right]), []

    if goal.drop is None or len(stages) == 1:
        order = np.lexsort((costs, -weighted))
    else:
        if goal.guarantee:
            stakes = weights / max(class_weights, default=1.0) if answers is not None else weights
            allowed = certified(right, stakes, shaping, goal.drop, goal.guarantee)
            if not len(allowed):
                raise InputError(_too_few_to_certify(rows, goal.drop, goal.guarantee, float(stakes.mean())))
        elif rows * (goal.drop or DEFAULT_DROP / 100) < 1:
            allowed = np.zeros(1, int)
            notes.append(f"{rows} rows are too few to tell what a threshold would cost, so every stage runs.")
        else:
            # Counting mistakes is noisy, and the cheapest setting that passes is often only lucky.
            sound = _spares_rare_classes(right, truth, classes) & (
                options.expected_loss(weights) <= goal.drop
            )
            allowed = _close_to_best(right, weights, sound, goal.drop)
        order = allowed[np.lexsort((-weighted[allowed], costs[allowed]))]

    order = order[
        np.argsort((options.answered_by > 0).mean(axis=1)[order] < goal.least_passed, kind="stable")
    ]
    choice, latency = order[0], None
    if goal.budget_ms and timing:
        choice, latency = _within_budget(options, order, goal.budget_ms, timing)
    shares = np.bincount(options.answered_by[choice], minlength=len(stages)) / rows
    if len(stages) > 1 and options.stages[choice][0].threshold <= 0:
        gain = (accuracy.max() - accuracy[choice]) * 100
        notes.append(
            f"Reading adds {f'only {gain:.2f} points' if gain else 'nothing'} here, so the gate answers every text."
        )
    by_stage = {str(spec.name): share for spec, share in zip(stages, shares.tolist(), strict=True)}
    return Fit(
        options.stages[choice],
        float(accuracy[choice]),
        float(accuracy.max()),
        by_stage,
        tuple(notes),
        options.answers(choice),
        latency,
    )


def _too_few_to_certify(rows: int, drop: float, guarantee: float, stake: float) -> str:
    needed = fewest_rows(drop * stake, guarantee) / (1 - _PLANNING_SHARE)
    return (
        f"{rows:,} rows are too few to guarantee a drop of at most {drop * 100:g} points with probability "
        f"{guarantee:g}. That takes about {needed:,.0f} even if the stages never disagree, and more the more "
        "they do. Add rows or raise --max-drop."
    )
