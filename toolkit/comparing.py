"""`compare`: an old bundle and a new one, on the same rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from toolkit.calib.timing import device_name, time_calls
from toolkit.data.examples import Examples, Source, as_text, columns_of, file_of, read_examples
from toolkit.data.outputs import check_output, has_columns
from toolkit.data.results import check_results_name, write_table
from toolkit.data.source import DataFile, LabelColumn, Place
from toolkit.evaluation.evaluating import summarise
from toolkit.evaluation.intervals import Interval, paired_interval, paired_p_value
from toolkit.evaluation.metrics import EvalReport, answers_in, predict_all
from toolkit.profiling.profile import sample_of
from toolkit.runtime import Classifier, InputError, Prediction
from toolkit.runtime.progress import Progress

_TIMED_TEXTS = 2000
_TURNS = 5
_CHANGE_COLUMNS = ("row", "text", "expected", "old", "new", "outcome")
_OUTCOMES = {(False, True): "fixed", (True, False): "broken", (False, False): "still wrong"}


@dataclass(frozen=True)
class Side:
    bundle: str
    size_bytes: int
    mean_ms: float  # for one text at a time
    p99_ms: float
    evaluation: EvalReport


@dataclass(frozen=True)
class ClassChange:
    label: str
    rows: int
    old_f1: float
    new_f1: float


@dataclass(frozen=True)
class AnswerChange:
    row: int  # from 1
    expected: tuple[str, ...]
    old: tuple[str, ...]
    new: tuple[str, ...]
    outcome: str  # fixed, broken or still wrong


@dataclass(frozen=True)
class Comparison:
    old: Side
    new: Side
    device: str
    gain: float  # the new accuracy less the old
    gain_interval: Interval
    p_value: float  # of McNemar's exact test, two-sided
    fixed: int
    broken: int
    classes: list[ClassChange]  # those whose F1 changed, the greatest loss first
    changes: list[AnswerChange]
    max_drop: float | None  # in points
    passed: bool


def _read(
    pair: Sequence[Classifier],
    data: Source,
    text_columns: Sequence[str],
    label_column: LabelColumn,
    progress: Progress | None,
) -> list[Examples]:
    """Each bundle reads the columns that it was trained on."""
    old, new = (classifier.bundle.manifest for classifier in pair)
    if (old.task, old.multi_label) != (new.task, new.multi_label):
        raise InputError(
            "The bundles do different tasks, so their accuracies mean different things. "
            "Both must give one label a text, or several, or answer cloze questions."
        )
    first = read_examples(data, old, text_columns, label_column, progress=progress)
    if columns_of(old) == columns_of(new) or (isinstance(data, Place) and DataFile.of(data).is_piped):
        return [first, first]
    second = read_examples(data, new, text_columns, label_column)
    if first.labels != second.labels:
        raise InputError("The bundles were trained on different label columns. Name one with --label-column.")
    return [first, second]


def _latencies(pair: Sequence[Classifier], rows: Sequence[Examples]) -> list[np.ndarray]:
    """The bundles take turns, so that a busy spell slows both."""
    samples = [sample_of(examples, _TIMED_TEXTS).items for examples in rows]
    turns = [
        [time_calls(classifier, items[turn::_TURNS]) for classifier, items in zip(pair, samples, strict=True)]
        for turn in range(min(_TURNS, len(samples[0])))
    ]
    return [np.concatenate(own) for own in zip(*turns, strict=True)]


def _class_changes(old: EvalReport, new: EvalReport) -> list[ClassChange]:
    changes = [
        ClassChange(label, own.rows, own.f1, new.per_class[label].f1)
        for label, own in old.per_class.items()
        if own.rows and own.f1 != new.per_class[label].f1
    ]
    return sorted(changes, key=lambda change: change.new_f1 - change.old_f1)


def _answer_changes(examples: Examples, found: Sequence[Sequence[Prediction]]) -> list[AnswerChange]:
    answers = (answers_in(own, examples.multi_label) for own in found)
    rows = zip(examples.label_sets(), *answers, strict=True)
    return [
        AnswerChange(row, tuple(truth), old, new, _OUTCOMES[{*old} == {*truth}, {*new} == {*truth}])
        for row, (truth, old, new) in enumerate(rows, 1)
        if {*old} != {*new}
    ]


def _write_changes(path: str | Path, examples: Examples, changes: Sequence[AnswerChange]) -> None:
    def cell(labels: tuple[str, ...]) -> object:
        return labels if examples.multi_label else labels[0]

    rows = [
        (c.row, as_text(examples.items[c.row - 1]), *map(cell, (c.expected, c.old, c.new)), c.outcome)
        for c in sorted(changes, key=lambda change: change.outcome)
    ]
    write_table(path, {name: [row[place] for row in rows] for place, name in enumerate(_CHANGE_COLUMNS)})


def compare_bundles(
    old: str | Path,
    new: str | Path,
    data: Source,
    *,
    max_drop: float | None = None,
    output: str | Path | None = None,
    force: bool = False,
    backend: str | None = None,
    threads: int = 1,
    text_columns: Sequence[str] = (),
    label_column: LabelColumn = None,
    progress: Progress | None = None,
) -> Comparison:
    """`passed` is false if accuracy falls by more than `max_drop` points. `output` gets the answers that changed."""
    if max_drop is not None and not 0 <= max_drop <= 100:
        raise InputError(f"--max-drop is in points of accuracy, from 0 to 100, not {max_drop}.")
    if output is not None:
        check_results_name(output)
        check_output(output, [file_of(data), old, new], has_columns(_CHANGE_COLUMNS), force)
    with Classifier.load(old, backend, threads) as first, Classifier.load(new, backend, threads) as second:
        pair = first, second
        rows = _read(pair, data, text_columns, label_column, progress)
        found = [predict_all(own, x.items, "cascade", progress) for own, x in zip(pair, rows, strict=True)]
        before, after = (
            Side(
                str(path),
                own.bundle.size_bytes,
                float(ms.mean()),
                float(np.percentile(ms, 99)),
                summarise(own, examples, predictions, "cascade"),
            )
            for path, own, examples, predictions, ms in zip(
                (old, new), pair, rows, found, _latencies(pair, rows), strict=True
            )
        )
    changes, count = _answer_changes(rows[0], found), len(rows[0])
    fixed, broken = (sum(change.outcome == outcome for change in changes) for outcome in ("fixed", "broken"))
    if output is not None:
        _write_changes(output, rows[0], changes)
    drop = 100 * (broken - fixed) / count
    return Comparison(
        old=before,
        new=after,
        device=device_name(),
        gain=(fixed - broken) / count,
        gain_interval=paired_interval(fixed, broken, count),
        p_value=paired_p_value(fixed, broken),
        fixed=fixed,
        broken=broken,
        classes=_class_changes(before.evaluation, after.evaluation),
        changes=changes,
        max_drop=max_drop,
        passed=max_drop is None or drop <= max_drop or math.isclose(drop, max_drop),
    )
