"""The core's router and decisions, set up from a manifest's stages."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from toolkit.runtime.bundle.manifest import StageSpec
from toolkit.runtime.core.kernel import Decision, Router, SeveralLabels
from toolkit.runtime.stages.base import Stage, StageScores, Strangeness


class Verdict(NamedTuple):
    """What a stage makes of the rows that reach it."""

    probabilities: np.ndarray
    certainty: np.ndarray  # what its threshold is compared with
    signs: np.ndarray  # [row, sign], for abstaining; only if the rows' strangeness was given


def plans_of(specs: Sequence[StageSpec]) -> dict[str, Sequence[StageSpec]]:
    """What a caller may ask for: the cascade, or any stage's own answer."""
    return {"cascade": specs, **{str(spec.name): (spec.alone(),) for spec in specs}}


def _decisions(specs: Sequence[StageSpec], labels: tuple[str, ...]) -> list[Decision]:
    return [(SeveralLabels if spec.cutoffs else Decision)(spec, labels) for spec in specs]


def router_for(
    stages: Mapping[str, Stage], specs: Sequence[StageSpec], labels: tuple[str, ...], strangeness: Strangeness
) -> Router:
    return Router([stages[spec.name] for spec in specs], _decisions(specs, labels), strangeness)


def verdicts(
    specs: Sequence[StageSpec], scores: Sequence[StageScores], strangeness: np.ndarray | None = None
) -> list[Verdict]:
    """Each stage's verdict in the cascade, if every row reached it."""
    return [
        Verdict(
            *decision.weigh([stage.logits for stage in scores[:count]], scores[count - 1].trust, strangeness)
        )
        for count, decision in enumerate(_decisions(specs, ()), 1)
    ]
