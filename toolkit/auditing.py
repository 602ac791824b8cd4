"""`audit`: what is wrong with labelled data, before any model is trained on it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from toolkit.data import Dataset
from toolkit.data.examples import Source, read_examples
from toolkit.data.outputs import check_output, has_columns
from toolkit.data.results import check_results_name, write_table
from toolkit.data.source import LabelColumn
from toolkit.evaluation.metrics import confusions
from toolkit.runtime.progress import Progress
from toolkit.training.out_of_fold import OutOfFold, out_of_fold

_OVERLAP_SHARE = 0.25  # of two classes' rows that get the other's label; a coin's toss would give a half
_OVERLAP_ROWS = 4
_COLUMNS = ("row", "problem", "text", "label", "probability", "suggested", "repeats_row")

Labels = tuple[str, ...]


@dataclass(frozen=True)
class Suspect:
    row: int  # from 1
    text: str
    labels: Labels
    probability: float  # of its label; with several, of the least likely of its labels and omissions
    suggested: Labels


@dataclass(frozen=True)
class Conflict:
    """Rows with the same text, but for case and spacing."""

    text: str
    rows: list[int]
    labels: list[Labels]


@dataclass(frozen=True)
class Overlap:
    labels: tuple[str, str]
    rows: int  # of either class that get the other's label in place of their own
    share: float  # the mean over the two classes


@dataclass(frozen=True)
class Audit:
    rows: int
    suspects: list[Suspect]  # the least likely label first
    conflicts: list[Conflict]
    overlaps: list[Overlap]  # the greatest share first
    unchecked: list[str]  # classes of one text, which no model can both learn and be tested on


def _suspects(data: Dataset, found: OutOfFold) -> list[Suspect]:
    truth = data.label_sets()
    return [
        Suspect(
            row + 1, data.texts[row], tuple(truth[row]), float(found.belief[row]), tuple(found.answers[row])
        )
        for row in np.argsort(found.belief, kind="stable").tolist()
        if {*found.answers[row]} != {*truth[row]}
    ]


def _conflicts(data: Dataset) -> list[Conflict]:
    copies, truth = defaultdict(list), data.label_sets()
    for row, key in enumerate(data.keys.tolist()):
        copies[key].append(row)
    return [
        Conflict(data.texts[rows[0]], [row + 1 for row in rows], [tuple(truth[row]) for row in rows])
        for rows in copies.values()
        if any({*truth[row]} != {*truth[rows[0]]} for row in rows[1:])
    ]


def _overlaps(data: Dataset, found: OutOfFold) -> list[Overlap]:
    sizes, rows, shares = (
        data.label_counts(),
        Counter[tuple[str, str]](),
        defaultdict[tuple[str, str], float](float),
    )
    for confusion in confusions(data.label_sets(), found.answers):
        if confusion.label is not None and confusion.predicted is not None:
            pair = min(confusion.label, confusion.predicted), max(confusion.label, confusion.predicted)
            rows[pair] += confusion.rows
            shares[pair] += confusion.rows / sizes[confusion.label] / 2
    kept = [pair for pair in rows if rows[pair] >= _OVERLAP_ROWS and shares[pair] >= _OVERLAP_SHARE]
    return [Overlap(pair, rows[pair], shares[pair]) for pair in sorted(kept, key=lambda pair: -shares[pair])]


def _write(path: str | Path, data: Dataset, found: Audit) -> None:
    def cell(labels: Labels) -> object:
        return labels if data.multi_label else labels[0]

    rows: list[tuple[object, ...]] = [
        (
            row,
            "conflicting duplicate",
            data.texts[row - 1],
            data.labels[row - 1],
            None,
            None,
            conflict.rows[0],
        )
        for conflict in found.conflicts
        for row in conflict.rows
    ]
    rows += [
        (s.row, "suspect label", s.text, cell(s.labels), s.probability, cell(s.suggested), None)
        for s in found.suspects
    ]
    write_table(path, {name: [row[place] for row in rows] for place, name in enumerate(_COLUMNS)})


def audit(
    data: Source,
    *,
    output: str | Path | None = None,
    force: bool = False,
    text_columns: Sequence[str] = (),
    label_column: LabelColumn = None,
    progress: Progress | None = None,
) -> Audit:
    """Check each row's label with a gate that was trained on the other rows. `output` gets the rows in doubt."""
    examples = read_examples(data, "classify", text_columns, label_column, progress=progress)
    if output is not None:
        check_results_name(output)
        check_output(output, [examples.source], has_columns(_COLUMNS), force)
    rows, found = examples.as_dataset(), out_of_fold(examples, progress or Progress())
    report = Audit(
        len(rows), _suspects(rows, found), _conflicts(rows), _overlaps(rows, found), found.unchecked
    )
    if output is not None:
        _write(output, rows, report)
    return report
