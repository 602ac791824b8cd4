"""A trained model with honest scores: those of held-out rows, from one split or from a cross-validation's folds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from toolkit.calib.forms import fit_blend, form_of
from toolkit.models.model import Model
from toolkit.models.reader import Reader
from toolkit.runtime.stages.base import StageScores
from toolkit.training.corpus import Split, encode_all
from toolkit.training.fitting import Job
from toolkit.training.heads import FITTINGS
from toolkit.training.linear_gate import FittedGate
from toolkit.training.networks import Vectors, fit_model

_MOST_TILT = 2.0


class Student(NamedTuple):
    model: Model
    gate: FittedGate | None
    scores: dict[str, StageScores]  # by stage
    job: Job


class Standing(NamedTuple):
    """How the best blend of some stages does on the held-out rows."""

    loss: float
    accuracy: float


class HeldOut(NamedTuple):
    answers: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, splits: Sequence[Split]) -> "HeldOut":
        parts = [split.held_out for split in splits if split.held_out]
        return cls(np.concatenate([x.answers for x in parts]), np.concatenate([x.weights for x in parts]))

    def standing(self, logits: Sequence[np.ndarray]) -> Standing:
        blend = fit_blend(logits, *self)
        right = form_of(self.answers).right(blend.of(logits), self.answers)
        return Standing(blend.loss, float(np.average(right, weights=self.weights)))


def _tilted(reader: Reader, scores: StageScores, held_out: HeldOut, tilt: np.ndarray) -> StageScores:
    """A network learns a rare class's few rows by heart, so weighting them leaves it too slow to name that class."""
    own, added = fit_blend([scores.logits, np.broadcast_to(tilt, scores.logits.shape)], *held_out).weights
    offsets = (min(added / own, _MOST_TILT) * tilt).astype(np.float32)
    reader.answer.linear.bias.data += torch.from_numpy(offsets)
    return scores._replace(logits=scores.logits + offsets)


def fit_student(
    labels: tuple[str, ...],
    splits: Sequence[Split],
    gates: Sequence[FittedGate],
    vectors: Sequence[Vectors],
    job: Job,
) -> Student:
    """A model for each split. The last is kept, and the others only score their held-out rows."""
    parts, readers = [], []
    for number, split in enumerate(splits, 1):
        own_job = job.for_fold(number, len(splits) - 1) if len(splits) > 1 else job
        gate = gates[number - 1] if gates else None
        model = fit_model(labels, split, gate, vectors[number - 1], own_job)
        if split.held_out:
            items = split.held_out.items
            scores = {"gate": StageScores(gate.gate.logits(items))} if gate else {}
            parts.append(scores | model.network_scores(items, encode_all(model.encoder(), items))[0])
            readers += [model.reader] if model.reader else []
    scores = {name: StageScores.join([part[name] for part in parts]) for name in parts[0]}
    if model.reader:
        FITTINGS[model.reader.spec.head].adopt(model.reader, readers)
        if job.tilt.any():
            scores["reader"] = _tilted(model.reader, scores["reader"], HeldOut.of(splits), job.tilt)
    return Student(model, gate, scores, job)
