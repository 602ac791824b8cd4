"""How much each token pushed towards a label: exactly for the n-gram gate, and otherwise by occlusion."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from toolkit.runtime.bundle.manifest import StageSpec
from toolkit.runtime.core.gate import NgramGate
from toolkit.runtime.errors import InputError
from toolkit.runtime.explanation import Contribution, Explanation, Step
from toolkit.runtime.prediction import Prediction
from toolkit.runtime.question import Item
from toolkit.runtime.stages import Stages
from toolkit.runtime.stages.cascade import verdicts

# Occlusion scores the text once for each part left out. These bound the parts times the text's characters.
_CHARACTERS = {"gate": 4_000_000, "reader": 4_000_000, "teacher": 40_000}
_FEWEST_PARTS, _MOST_PARTS = 4, 1000

Spans = Sequence[tuple[int, int]]


def _direction(classes: Sequence[str], label: str, spec: StageSpec) -> np.ndarray:
    """The weights that turn a row of logits into the label's: against the others' mean, if they exclude it."""
    if label not in classes:
        raise InputError(f"There is no label {label!r}. Choose from {', '.join(classes):.300}.")
    direction = np.full(len(classes), 0.0 if spec.cutoffs else -1 / max(len(classes) - 1, 1))
    direction[classes.index(label)] = 1
    return direction


def _mixed(stages: Stages, reached: Sequence[StageSpec], items: list[Item]) -> np.ndarray:
    """The logits that the last of these stages decides by."""
    own = [stages.by_name[spec.name].score(items).logits for spec in reached]
    return np.tensordot(reached[-1].mix, own, 1) + np.array(reached[-1].offsets or 0.0)


def _without(item: Item, text: str, start: int, end: int, gap: str) -> Item:
    shorter = text[:start] + gap + text[end:]
    return shorter if isinstance(item, str) else replace(item, passage=tuple(shorter.split("\n")))


def _occlusion(
    stages: Stages, reached: Sequence[StageSpec], item: Item, text: str, spans: Spans, direction: np.ndarray
) -> np.ndarray:
    """How far the logit falls without each token. In a long text, runs of tokens share their fall evenly."""
    if not spans:
        return np.zeros(0)
    parts = np.clip(_CHARACTERS[reached[-1].name] // len(text), _FEWEST_PARTS, _MOST_PARTS)
    cuts = np.unique(np.linspace(0, len(spans), parts + 1).astype(int))
    gap = "" if stages.tokenizer.unit == "character" else " "
    shorter = [_without(item, text, spans[a][0], spans[b - 1][1], gap) for a, b in pairwise(cuts)]
    logits = _mixed(stages, reached, [item, *shorter]) @ direction
    return ((logits[0] - logits[1:]) / np.diff(cuts)).repeat(np.diff(cuts))


def _route(
    stages: Stages, specs: Sequence[StageSpec], reached: Sequence[StageSpec], item: Item
) -> list[Step]:
    found = verdicts(reached, [stages.by_name[spec.name].score([item]).scores for spec in reached])
    return [
        Step(spec.name, float(verdict.certainty[0]), None if spec is specs[-1] else spec.threshold)
        for spec, verdict in zip(reached, found, strict=True)
    ]


def explain(
    stages: Stages,
    specs: Sequence[StageSpec],
    item: Item,
    prediction: Prediction,
    readers_own: Prediction | None,
    label: str | None,
) -> Explanation:
    reached = specs[: [str(spec.name) for spec in specs].index(prediction.stage) + 1]
    label, (text, spans) = prediction.label if label is None else label, stages.tokenizer.locate(item)
    direction, last, gate = _direction(prediction.classes, label, reached[-1]), reached[-1], stages.encoder
    bias = None
    if isinstance(gate, NgramGate):
        weights, known = gate.scorer.parts(item, direction * last.mix[0])
    else:
        known = gate.rows_of(gate.encode([item]).tokens.values) >= gate.shared_rows
    if isinstance(gate, NgramGate) and last.name == "gate":
        bias = float((np.multiply(gate.spec.bias, last.mix[0]) + (last.offsets or 0.0)) @ direction)
    else:
        weights = _occlusion(stages, reached, item, text, spans, direction)
    reader = stages.reader if readers_own else None
    return Explanation(
        prediction=prediction,
        reader=readers_own,
        text=text,
        token_spans=spans,
        windows=reader.read_quickest(reader.encode([item])).windows.spans()[0] if reader else [],
        route=_route(stages, specs, reached, item),
        towards=label,
        logit=float(_mixed(stages, reached, [item])[0] @ direction),
        bias=bias,
        method="occlusion" if bias is None else "exact",
        contributions=[
            Contribution(*span, weight, is_known)
            for span, weight, is_known in zip(spans, weights.tolist(), known.tolist(), strict=True)
        ],
    )
