"""When to skim and when to read: Johansen et al.'s comparison of strategies, with costs measured here."""

from dataclasses import dataclass

import numpy as np

from toolkit.calib import curves
from toolkit.calib.candidates import candidates_for
from toolkit.calib.forms import FORMS, same
from toolkit.calib.recalibrate import measure_stages
from toolkit.calib.scoring import score_every_stage
from toolkit.calib.timing import mean_ms
from toolkit.data.examples import Examples
from toolkit.evaluation.metrics import ConfidenceBin, confidence_bins
from toolkit.runtime import Classifier, InputError
from toolkit.runtime.stages.cascade import verdicts

OUTCOMES = ("both right", "only the gate", "only the reader", "neither")
_CURVE_POINTS = 101
_TIMED_TEXTS = 1024


@dataclass(frozen=True)
class Strategy:
    suc: float
    time_saved: list[float]
    accuracy: list[float]


@dataclass(frozen=True)
class Point:
    latency_ms: float
    accuracy: float


@dataclass(frozen=True)
class RoutingAnalysis:
    """Strategies use each stage's own answer, as the post does. `frontier` is the bundle's own cascade."""

    batch_size: int
    accuracy: dict[str, float]
    cost_ms: dict[str, float]  # for one text, by each stage alone
    confusion: dict[str, float]  # the share of the texts with each of OUTCOMES
    confidence_bins: dict[str, list[ConfidenceBin]]
    strategies: dict[str, Strategy]
    frontier: list[Point]  # the best accuracy that some thresholds give for each latency
    operating_point: Point


def outcomes(gate_right: np.ndarray, reader_right: np.ndarray) -> np.ndarray:
    """Each text's place in OUTCOMES."""
    return 2 * ~gate_right + ~reader_right


def _strategy(curve: curves.Curve) -> Strategy:
    points = np.unique(np.linspace(0, len(curve.accuracy) - 1, _CURVE_POINTS).astype(int))
    return Strategy(curve.suc, curve.time_saved[points].tolist(), curve.accuracy[points].tolist())


def analyse_routing(classifier: Classifier, examples: Examples, batch_size: int = 1) -> RoutingAnalysis:
    manifest = classifier.bundle.manifest
    if manifest.gate is None or manifest.reader is None or examples.labels is None:
        raise InputError("Comparing the stages needs labelled rows and a bundle with a gate and a reader.")
    answers, scores = examples.answers(manifest.labels), score_every_stage(classifier, examples.items)
    form = FORMS[manifest.multi_label]
    own = {
        str(spec.name): verdicts([spec.alone()], [stage])[0]
        for spec, stage in zip(manifest.stages, scores, strict=True)
    }
    right = {
        spec.name: same(form.decide(own[spec.name].probabilities, spec.cutoffs), answers)
        for spec in manifest.stages
    }
    truth = examples.label_sets()
    bins = {
        name: confidence_bins(
            found.max(axis=1),
            np.array([manifest.labels[x] in y for x, y in zip(found.argmax(axis=1), truth, strict=True)]),
        )
        for name, (found, *_) in own.items()
    }
    stage_ms = np.array(measure_stages(classifier, examples.items, batch_size).stage_ms)
    cost_ms = {
        "gate": float(stage_ms[0]),
        "reader": mean_ms(classifier, examples.items[:_TIMED_TEXTS], batch_size, "reader"),
    }

    strategies = {"random mix": curves.random_curve(right["gate"], right["reader"], *cost_ms.values())}
    for name, certainty in (("threshold", own["gate"].certainty), ("decision network", scores[0].trust)):
        if certainty is not None:
            accuracy = curves.accuracy_by_gate_share(certainty, right["gate"], right["reader"])
            strategies[name] = curves.guided_curve(accuracy, stage_ms[0], stage_ms[1], cost_ms["reader"])

    options = candidates_for(manifest.stages, scores)
    latencies, accuracies = options.reach() @ stage_ms, options.right(answers).mean(axis=1)
    order = latencies.argsort(kind="stable")
    if len(manifest.stages) > 2:  # two thresholds give a cloud of settings, not a curve
        order = order[accuracies[order] >= np.maximum.accumulate(accuracies[order])]
    predictions, names = classifier.predict_batch(examples.items), list(own)
    shares = np.bincount(outcomes(right["gate"], right["reader"]), minlength=len(OUTCOMES)) / len(answers)
    return RoutingAnalysis(
        batch_size=batch_size,
        accuracy={name: float(hits.mean()) for name, hits in right.items()},
        cost_ms=cost_ms,
        confusion=dict(zip(OUTCOMES, shares.tolist(), strict=True)),
        confidence_bins=bins,
        strategies={name: _strategy(curve) for name, curve in strategies.items()},
        frontier=[Point(float(latencies[i]), float(accuracies[i])) for i in order],
        operating_point=Point(
            float(stage_ms.cumsum()[[names.index(p.stage) for p in predictions]].mean()),
            float(examples.right(predictions).mean()),
        ),
    )
