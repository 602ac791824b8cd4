"""Records the reference: PyTorch's tokens, states, moves and scores."""

from typing import TYPE_CHECKING

import numpy as np
import torch

from toolkit.data.examples import Examples
from toolkit.evaluation.reference import ForcedPath, Reference
from toolkit.models.gates import LinearGate
from toolkit.models.model import Model
from toolkit.runtime.ragged import Ragged, offsets_of
from toolkit.runtime.stages.base import StageScores
from toolkit.runtime.stages.passes import initial_state
from toolkit.training.corpus import encode_all
from toolkit.training.run import Run

if TYPE_CHECKING:
    from toolkit.models.teacher import Teacher

_FORCED_TEXTS = 16
_FORCED_COUNTS = (
    1,
    1,
    1,
    1,
    5,
    0,
    20,
    20,
    3,
    40,
)  # single steps first, so that a fault shows where it starts


@torch.no_grad()
def _forced_path(model: Model, tokens: Ragged) -> ForcedPath:
    if (reader := model.reader) is None:
        return ForcedPath(*np.zeros((3, 0)))
    rng = np.random.default_rng(0)
    tokens = tokens.take(np.arange(min(tokens.rows, _FORCED_TEXTS)))
    starts = tokens.offsets[:-1] + (rng.random((len(_FORCED_COUNTS), tokens.rows)) * tokens.lengths).astype(
        np.int64
    )
    ends = np.minimum(starts + np.array(_FORCED_COUNTS)[:, None], tokens.offsets[1:])
    text = reader.tensors({"tokens": model.tokenizer.rows_of(tokens.values)})
    by_pass = []
    for index in range(len(reader.cells)):
        states = [
            torch.from_numpy(rng.uniform(-0.9, 0.9, initial_state(reader.spec, tokens.rows).shape)).float()
        ]
        for start, end in zip(torch.from_numpy(starts), torch.from_numpy(ends), strict=True):
            states.append(reader.read(index, text, start[:, None], end[:, None], states[-1]))
        by_pass.append(torch.stack(states).numpy())
    return ForcedPath(starts, ends, np.stack(by_pass))


def record(run: Run, examples: Examples, teacher: "Teacher | None" = None) -> Reference:
    batch = encode_all(run.model.encoder(), examples.items)
    scores, seen = run.model.network_scores(examples.items, batch)
    if isinstance(gate := run.model.gate, LinearGate):
        scores["gate"] = gate.scores(examples.items, batch.tokens)
    paths, margin = (seen.windows, seen.margin) if seen else ([[]] * batch.rows, np.full(batch.rows, np.inf))
    if teacher is not None:
        scores["teacher"] = StageScores(teacher.outputs(examples.as_dataset().texts))
    spans = np.array([span for path in paths for span in path], np.int64).reshape(-1, 2)
    windows = Ragged(spans, offsets_of([len(path) for path in paths]))
    forced = _forced_path(run.model, batch.tokens)
    return Reference(run.info.model_id, examples, batch.tokens, scores, windows, margin, forced)
