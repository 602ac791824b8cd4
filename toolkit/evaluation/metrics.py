"""Figures that compare answers with true labels."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain, product

import numpy as np
from scipy import sparse

from toolkit.evaluation.intervals import Interval, bootstrap, f1_interval, interval
from toolkit.runtime import Classifier, Prediction
from toolkit.runtime.progress import Progress
from toolkit.runtime.question import Item

_CALIBRATION_BINS = 10
_STEP_ROWS = 4096
_WORST_CLASSES = 3
_COMMONEST = 10
_SKEW = 3  # a class is rare if another has over so many times its rows

LabelSets = Sequence[Collection[str]]  # one for each row


@dataclass(frozen=True)
class ClassFigures:
    rows: int
    precision: float
    recall: float
    f1: float
    precision_interval: Interval
    recall_interval: Interval
    f1_interval: Interval


@dataclass(frozen=True)
class Confusion:
    """With several labels a text, a label that was missed beside one that was wrongly given. Either may be None."""

    label: str | None
    predicted: str | None
    rows: int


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
    # Of the likeliest label, even where the model abstains; with several labels, of exact matches.
    accuracy: float
    accuracy_interval: Interval  # at 95%, as all are
    macro_f1: float | None  # None for cloze
    macro_f1_interval: Interval | None
    micro_f1: float
    micro_f1_interval: Interval
    coverage: float  # the share of the rows on which the model does not abstain
    coverage_interval: Interval
    precision: float | None  # of the labels given; None if there are none
    precision_interval: Interval | None
    abstained: dict[str, int]  # rows, by reason
    skewed: bool  # whether these rows, or those that the model was trained on, have a rare class
    calibration_error: float
    calibration_error_interval: Interval
    reliability: list[ConfidenceBin]
    read_fraction: float
    stage_share: dict[str, float]
    per_class: dict[str, ClassFigures]
    confusions: list[Confusion]  # the commonest first
    unknown_labels: dict[str, int]  # labels that the model never saw; their rows count as wrong
    training_rows: int | None  # rows that it was trained on, which flatter it; None without the reference

    def commonest_confusions(self) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
        """As a table's header and rows."""
        header = ("Missed label", "Wrong label") if self.multi_label else ("True label", "Answer")
        rows = self.confusions[:_COMMONEST]
        return (*header, "Rows"), [
            (c.label or "(none)", c.predicted or "(none)", f"{c.rows:,}") for c in rows
        ]


def is_skewed(counts: Sequence[float] | np.ndarray) -> bool:
    return len(counts) > 0 and bool(max(counts) > _SKEW * min(counts))


def macro_f1(per_class: dict[str, ClassFigures]) -> float | None:
    return float(np.mean([figures.f1 for figures in per_class.values()])) if per_class else None


def worst_classes(per_class: dict[str, ClassFigures]) -> dict[str, ClassFigures]:
    """The few with the lowest F1, worst first, but never the best."""
    ranked = sorted(per_class.items(), key=lambda pair: pair[1].f1)
    return dict(ranked[:-1][:_WORST_CLASSES])


def _bin_of(confidence: np.ndarray) -> np.ndarray:
    return np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> tuple[float, Interval]:
    """The expected calibration error: the mean gap between confidence and accuracy over the bins."""
    kinds, size = 2 * _bin_of(confidence) + right, 2 * _CALIBRATION_BINS
    counts = np.bincount(kinds, minlength=size)
    gaps = np.bincount(kinds, right - confidence, size) / np.maximum(counts, 1)

    def error(counts: np.ndarray) -> float:
        return float(np.abs((counts * gaps).reshape(-1, 2).sum(axis=1)).sum() / len(right))

    return error(counts), bootstrap(error, counts)


def confidence_bins(confidence: np.ndarray, right: np.ndarray) -> list[ConfidenceBin]:
    """The bins, of equal width, that have any rows."""
    places, bins = _bin_of(confidence), []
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


def answers_in(predictions: Sequence[Prediction], multi_label: bool) -> list[tuple[str, ...]]:
    """What accuracy and F1 judge: the labels given, or else the likeliest label even where the model abstains."""
    return [p.labels if multi_label else (p.label,) for p in predictions]


def _figures(right: int, wanted: int, given: int) -> ClassFigures:
    precision, recall = right / max(given, 1), right / max(wanted, 1)
    bounds = (
        interval(precision, given),
        interval(recall, wanted),
        f1_interval(right, wanted + given - 2 * right),
    )
    return ClassFigures(wanted, precision, recall, 2 * right / (wanted + given), *bounds)


def class_figures(classes: Sequence[str], truth: LabelSets, found: LabelSets) -> dict[str, ClassFigures]:
    wanted, given = Counter(chain.from_iterable(truth)), Counter(chain.from_iterable(found))
    right = Counter(
        label for own, answer in zip(truth, found, strict=True) for label in own if label in answer
    )
    return {
        label: _figures(right[label], wanted[label], given[label])
        for label in classes
        if wanted[label] or given[label]
    }


def hits(truth: LabelSets, found: LabelSets) -> int:
    return sum(label in answer for own, answer in zip(truth, found, strict=True) for label in own)


def micro_f1(truth: LabelSets, found: LabelSets) -> float:
    return 2 * hits(truth, found) / max(sum(map(len, chain(truth, found))), 1)


def _kinds(truth: LabelSets, found: LabelSets) -> Counter[tuple[frozenset[str], frozenset[str]]]:
    """Rows counted by their true labels and their answer."""
    return Counter(zip(map(frozenset, truth), map(frozenset, found), strict=True))


def f1_intervals(truth: LabelSets, found: LabelSets) -> tuple[Interval, Interval]:
    """Of macro F1 and of micro F1."""
    kinds = _kinds(truth, found)
    places = {label: place for place, label in enumerate(sorted({*chain(*truth, *found)}))}
    cells = [
        (places[label], kind, label in own and label in answer)
        for kind, (own, answer) in enumerate(kinds)
        for label in chain(own, answer)
    ]
    label_of, kind_of, is_hit = np.array(cells).T
    mentions, right = (
        sparse.csr_matrix((values, (label_of, kind_of)), (len(places), len(kinds)))
        for values in (np.ones_like(is_hit), is_hit)
    )

    def macro(counts: np.ndarray) -> float:
        totals = mentions @ counts
        return float((right @ counts / np.maximum(totals, 1)).sum() / max(np.count_nonzero(totals), 1))

    def micro(counts: np.ndarray) -> float:
        return float((right @ counts).sum() / max((mentions @ counts).sum(), 1))

    counts = np.array([*kinds.values()])
    return bootstrap(macro, counts), bootstrap(micro, counts)


def confusions(truth: LabelSets, found: LabelSets) -> list[Confusion]:
    counts: Counter[tuple[str | None, str | None]] = Counter()
    for (own, answer), rows in _kinds(truth, found).items():
        if own != answer:
            for pair in product(own - answer or {None}, answer - own or {None}):
                counts[pair] += rows
    return [
        Confusion(*pair, counts[pair]) for pair in sorted(counts, key=lambda pair: (-counts[pair], str(pair)))
    ]
