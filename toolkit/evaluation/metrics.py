"""`eval`: accuracy, by class and by stage."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from toolkit.data.examples import Source, read_examples
from toolkit.data.seen import were_seen
from toolkit.data.source import LabelColumn
from toolkit.runtime import Classifier, Prediction
from toolkit.runtime.progress import Progress
from toolkit.runtime.question import Item

_CALIBRATION_BINS = 10
_STEP_ROWS = 4096
_WORST_CLASSES = 3
_Z_95 = 1.959964
_SKEW = 3  # a class is rare if another has over so many times its rows


@dataclass(frozen=True)
class ClassFigures:
    rows: int
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class ConfidenceBin:
    low: float
    high: float
    rows: int
    confidence: float
    accuracy: float


@dataclass(frozen=True)
class EvalReport:
    backend: str
    stage: str
    rows: int
    multi_label: bool
    accuracy: (
        float  # of the likeliest label, even where the model abstains; with several labels, of exact matches
    )
    accuracy_interval: tuple[float, float]  # at 95%
    macro_f1: float | None  # None for cloze
    micro_f1: float
    coverage: float  # the share of the rows on which the model does not abstain
    precision: float | None  # of the labels given; None if there are none
    abstained: dict[str, int]  # rows, by reason
    skewed: bool  # whether these rows, or those that the model was trained on, have a rare class
    calibration_error: float
    read_fraction: float
    stage_share: dict[str, float]
    per_class: dict[str, ClassFigures]
    unknown_labels: dict[str, int]  # labels that the model never saw; their rows count as wrong
    training_rows: int | None  # rows that it was trained on, which flatter it; None without the reference


def is_skewed(counts: Sequence[float] | np.ndarray) -> bool:
    return len(counts) > 0 and bool(max(counts) > _SKEW * min(counts))


def interval(share: float, rows: int) -> tuple[float, float]:
    """Wilson's, at 95%."""
    slack = _Z_95**2 / rows
    centre, reach = share + slack / 2, math.sqrt(slack * share * (1 - share) + slack**2 / 4)
    return max((centre - reach) / (1 + slack), 0.0), min((centre + reach) / (1 + slack), 1.0)


def macro_f1(per_class: dict[str, ClassFigures]) -> float | None:
    return float(np.mean([figures.f1 for figures in per_class.values()])) if per_class else None


def worst_classes(per_class: dict[str, ClassFigures]) -> dict[str, ClassFigures]:
    """The few with the lowest F1, worst first, but never the best."""
    ranked = sorted(per_class.items(), key=lambda pair: pair[1].f1)
    return dict(ranked[:-1][:_WORST_CLASSES])


def confidence_bins(confidence: np.ndarray, right: np.ndarray) -> list[ConfidenceBin]:
    """The bins, of equal width, that have any rows."""
    places = np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    bins = []
    for place in np.unique(places).tolist():
        inside = places == place
        edges = (place / _CALIBRATION_BINS, (place + 1) / _CALIBRATION_BINS)
        bins.append(
            ConfidenceBin(
                *edges, int(inside.sum()), float(confidence[inside].mean()), float(right[inside].mean())
            )
        )
    return bins


def stage_share(classifier: Classifier, predictions: Sequence[Prediction]) -> dict[str, float]:
    counts = Counter(prediction.stage for prediction in predictions)
    return {spec.name: counts[spec.name] / len(predictions) for spec in classifier.bundle.manifest.stages}


def read_fraction(predictions: Sequence[Prediction]) -> float:
    return sum(p.tokens_read for p in predictions) / max(sum(p.tokens_total for p in predictions), 1)


def predict_all(
    classifier: Classifier, items: Sequence[Item], stage: str, progress: Progress | None = None
) -> list[Prediction]:
    starts = (progress or Progress()).track(range(0, len(items), _STEP_ROWS), "classifying")
    return [p for start in starts for p in classifier.predict_batch(items[start : start + _STEP_ROWS], stage)]


def class_figures(
    classes: Sequence[str], truth: Sequence[Collection[str]], found: Sequence[Collection[str]]
) -> dict[str, ClassFigures]:
    wanted, given = Counter(chain.from_iterable(truth)), Counter(chain.from_iterable(found))
    hits = Counter(
        label for own, answer in zip(truth, found, strict=True) for label in own if label in answer
    )
    return {
        label: ClassFigures(
            wanted[label],
            hits[label] / max(given[label], 1),
            hits[label] / max(wanted[label], 1),
            2 * hits[label] / (wanted[label] + given[label]),
        )
        for label in classes
        if wanted[label] or given[label]
    }


def _hits(truth: Sequence[Collection[str]], found: Sequence[Collection[str]]) -> int:
    return sum(label in answer for own, answer in zip(truth, found, strict=True) for label in own)


def micro_f1(truth: Sequence[Collection[str]], found: Sequence[Collection[str]]) -> float:
    return 2 * _hits(truth, found) / max(sum(map(len, chain(truth, found))), 1)


def evaluate(
    classifier: Classifier,
    data: Source,
    *,
    stage: str = "cascade",
    text_columns: Sequence[str] = (),
    label_column: LabelColumn = None,
    progress: Progress | None = None,
) -> EvalReport:
    """Score the cascade, or one stage, on labelled rows."""
    classifier.predict_batch([], stage)  # an unknown stage is told before the data is read
    manifest = classifier.bundle.manifest
    examples = read_examples(data, manifest, text_columns, label_column, progress=progress)
    predictions = predict_all(classifier, examples.items, stage, progress)
    truth, given, right = examples.label_sets(), [p.labels for p in predictions], examples.right(predictions)
    found = given if manifest.multi_label else [(p.label,) for p in predictions]
    likeliest_right = np.array([p.label in own for p, own in zip(predictions, truth, strict=True)])
    bins = confidence_bins(np.array([p.confidence for p in predictions]), likeliest_right)
    reasons, labels_given = Counter(str(p.reason) for p in predictions if p.reason), sum(map(len, given))
    unknown, seen = examples.unknown_labels(classifier.labels), were_seen(examples, classifier)
    per_class = class_figures([*classifier.labels, *unknown], truth, found)
    return EvalReport(
        backend=classifier.backend.name,
        stage=stage,
        rows=len(examples),
        multi_label=manifest.multi_label,
        accuracy=float(right.mean()),
        accuracy_interval=interval(float(right.mean()), len(right)),
        macro_f1=macro_f1(per_class),
        micro_f1=micro_f1(truth, found),
        coverage=1 - reasons.total() / len(examples),
        precision=_hits(truth, given) / labels_given if labels_given else None,
        abstained=dict(reasons),
        skewed=is_skewed([x.rows for x in per_class.values() if x.rows]) or is_skewed(manifest.class_shares),
        calibration_error=sum(b.rows * abs(b.accuracy - b.confidence) for b in bins) / len(right),
        read_fraction=read_fraction(predictions),
        stage_share=stage_share(classifier, predictions),
        per_class=per_class,
        unknown_labels={label: per_class[label].rows for label in unknown},
        training_rows=None if seen is None else int(seen.sum()),
    )
