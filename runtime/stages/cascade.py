"""The core's router and decisions, set up from a manifest's stages."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from toolkit.runtime.bundle.manifest import StageSpec
from toolkit.runtime.core.kernel import Decision, Router
from toolkit.runtime.prediction import probabilities_of
from toolkit.runtime.stages.base import Scored, Stage, StageScores


class Verdict(NamedTuple):
    """What a stage makes of the rows that reach it."""

    probabilities: np.ndarray
    certainty: np.ndarray  # what its threshold is compared with


class Routed(NamedTuple):
    probabilities: np.ndarray
    stage: np.ndarray  # the position of the stage that answered


def plans_of(specs: Sequence[StageSpec]) -> dict[str, Sequence[StageSpec]]:
    """What a caller may ask for: the cascade, or any stage's own answer."""
    own = {str(spec.name): (StageSpec(name=spec.name, mix=(spec.sharpness,)),) for spec in specs}
    return {"cascade": specs, **own}


def _decisions(specs: Sequence[StageSpec], labels: tuple[str, ...]) -> list[Decision]:
    return [Decision(spec.name, labels, spec.mix, spec.threshold, spec.rule == "decision") for spec in specs]


def router_for(stages: Mapping[str, Stage], specs: Sequence[StageSpec], labels: tuple[str, ...]) -> Router:
    return Router([stages[spec.name] for spec in specs], _decisions(specs, labels))


def verdicts(specs: Sequence[StageSpec], scores: Sequence[StageScores]) -> list[Verdict]:
    """Each stage's verdict in the cascade, if every row reached it."""
    return [
        Verdict(*decision.weigh([stage.logits for stage in scores[:count]], scores[count - 1].trust))
        for count, decision in enumerate(_decisions(specs, ()), 1)
    ]


def softmax(logits: np.ndarray) -> np.ndarray:
    return verdicts([StageSpec(name="reader")], [StageScores(logits)])[0].probabilities


class _Recorded(NamedTuple):
    """A stage that has already scored every row. Its items are row numbers."""

    scores: StageScores

    def score(self, items: list) -> Scored:
        logits, trust = self.scores.take(items)
        return Scored(logits, [0] * len(items), None, trust)


def route_scored(specs: Sequence[StageSpec], scores: Sequence[StageScores]) -> Routed:
    """The cascade over scores that every stage has already given for every row."""
    (rows, classes), names = scores[0].logits.shape, [spec.name for spec in specs]
    stages = dict[str, Stage](zip(names, map(_Recorded, scores), strict=True))
    answers = router_for(stages, specs, ("",) * classes).classify(list(range(rows)))
    return Routed(probabilities_of(answers), np.array([names.index(answer.stage) for answer in answers]))
