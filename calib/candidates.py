"""Every setting of a cascade's thresholds that is worth weighing, and what each does on some rows."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from toolkit.calib.forms import FORMS, same
from toolkit.runtime.bundle.manifest import StageSpec
from toolkit.runtime.stages.base import StageScores
from toolkit.runtime.stages.cascade import verdicts

ALWAYS_PASS_ON = 2.0  # a threshold that no certainty reaches
_LEVELS = {1: 1, 2: 100, 3: 30}  # thresholds tried for each stage, by the number of stages


class Candidates(NamedTuple):
    """The first candidate passes every text on to the last stage."""

    stages: list[tuple[StageSpec, ...]]
    labels: np.ndarray  # [stage, row]: what each stage answers in the cascade
    answered_by: np.ndarray  # [candidate, row]
    belief: np.ndarray  # [stage, row]: the last stage's probability of what each stage answers

    def right(self, answers: np.ndarray) -> np.ndarray:
        """[candidate, row]"""
        return np.take_along_axis(
            np.stack([same(own, answers) for own in self.labels]), self.answered_by, axis=0
        )

    def answers(self, candidate: int) -> np.ndarray:
        return self.labels[self.answered_by[candidate], np.arange(self.labels.shape[1])]

    def expected_loss(self, weights: np.ndarray) -> np.ndarray:
        """The accuracy that each gives up, going by the last stage's probabilities and not by the labels."""
        gaps, rows = self.belief[-1] - self.belief, np.arange(len(weights))
        return np.array([np.average(gaps[stages, rows], weights=weights) for stages in self.answered_by])

    def reach(self) -> np.ndarray:
        """[candidate, stage]: the share of the rows that each stage has to run on."""
        return np.stack(
            [(self.answered_by >= stage).mean(axis=1) for stage in range(len(self.labels))], axis=1
        )


def candidates_for(
    stages: Sequence[StageSpec], scores: Sequence[StageScores], levels_from: np.ndarray | slice = slice(None)
) -> Candidates:
    """Thresholds at quantiles of the certainty of the rows `levels_from`, closest where few are passed on."""
    found = verdicts(stages, scores)
    certainties = [verdict.certainty for verdict in found[:-1]]
    shares = np.linspace(1, 0, _LEVELS[len(stages)] + 1)[1:-1] ** 2
    levels = [
        [ALWAYS_PASS_ON, *np.unique(np.quantile(c[levels_from], shares))[::-1].tolist(), 0.0]
        for c in certainties
    ]
    settings = list(itertools.product(*levels))
    answered_by = np.full((len(settings), len(scores[0].logits)), len(stages) - 1, np.int8)
    for row, thresholds in zip(answered_by, settings, strict=True):
        for position in reversed(range(len(thresholds))):
            row[certainties[position] >= thresholds[position]] = position
    specs = [
        tuple(
            msgspec.structs.replace(spec, threshold=t)
            for spec, t in zip(stages, (*thresholds, 0.0), strict=True)
        )
        for thresholds in settings
    ]
    form = FORMS[bool(stages[0].cutoffs)]
    labels = np.stack(
        [form.decide(own.probabilities, spec.cutoffs) for own, spec in zip(found, stages, strict=True)]
    )
    return Candidates(
        specs, labels, answered_by, np.stack([form.belief(found[-1].probabilities, own) for own in labels])
    )
