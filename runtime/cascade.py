"""Routing: each stage answers the texts that it is sure of and passes on the rest."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from toolkit.runtime.manifest import StageSpec

ABSENT = -1e4  # the logit of a cloze candidate that a question does not have


class StageScores(NamedTuple):
    logits: np.ndarray
    trust: np.ndarray | None = None  # the decision network's belief that this answer may stand

    def take(self, rows: np.ndarray) -> "StageScores":
        return StageScores(self.logits[rows], None if self.trust is None else self.trust[rows])


class Routed(NamedTuple):
    probabilities: np.ndarray
    stage: np.ndarray  # the position of the stage that answered


def softmax(logits: np.ndarray) -> np.ndarray:
    # Along the short axis of a tall array numpy reduces slowly, so work on the transpose.
    columns = np.array(logits.T, np.float64, order="C")
    columns -= columns.max(axis=0)
    np.exp(columns, out=columns)
    columns /= columns.sum(axis=0)
    return columns.T


def mixed(spec: StageSpec, logits_so_far: Sequence[np.ndarray]) -> np.ndarray:
    """A stage's probabilities in the cascade, where it has the earlier stages' logits too."""
    total = spec.mix[0] * logits_so_far[0].astype(np.float64, copy=False)
    for weight, logits in zip(spec.mix[1:], logits_so_far[1:], strict=True):
        total += weight * logits
    return softmax(total)


def certainty(spec: StageSpec, probabilities: np.ndarray, scores: StageScores) -> np.ndarray:
    """What a stage's threshold is compared with."""
    return scores.trust if spec.rule == "decision" and scores.trust is not None else probabilities.max(axis=1)


def route(stages: Sequence[StageSpec], rows: int, score: Callable[[int, np.ndarray], StageScores]) -> Routed:
    """Run the cascade, calling `score(position, rows)` only for the rows that reach each stage."""
    pending, logits_so_far = np.arange(rows), []
    answered_by = np.zeros(rows, np.int64)
    for position, spec in enumerate(stages):
        scores = score(position, pending)
        logits_so_far.append(scores.logits)
        current = mixed(spec, logits_so_far)
        if position == 0:
            probabilities = current
        else:
            probabilities[pending], answered_by[pending] = current, position
        if position == len(stages) - 1 or spec.threshold <= 0:
            break
        in_doubt = (certainty(spec, current, scores) < spec.threshold).nonzero()[0]
        if not len(in_doubt):
            break
        pending, logits_so_far = pending[in_doubt], [logits[in_doubt] for logits in logits_so_far]
    return Routed(probabilities, answered_by)


def route_scored(stages: Sequence[StageSpec], scores: Sequence[StageScores]) -> Routed:
    """`route` over scores that every stage has already given for every row."""
    return route(stages, len(scores[0].logits), lambda position, rows: scores[position].take(rows))


def stack_logits(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The logits of several batches as one array, though cloze batches may differ in width."""
    width = max(part.shape[1] for part in parts)
    return np.vstack(
        [np.pad(part, ((0, 0), (0, width - part.shape[1])), constant_values=ABSENT) for part in parts]
    )
