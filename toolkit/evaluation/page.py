"""`eval --report`: which classes are weak, which are confused, and whether `confidence` can be trusted."""

from collections import Counter
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from toolkit.data.examples import Examples, as_text
from toolkit.evaluation.intervals import Interval, interval
from toolkit.evaluation.metrics import EvalReport
from toolkit.pages.charts import Panel
from toolkit.pages.markup import Figure, heading, paragraph, plots, table, tiles, write_page
from toolkit.runtime import Prediction

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LISTED = 10
_MATRIX_CLASSES = 24
_SAMPLE_CHARACTERS = 2000


def _ranged(value: float, bounds: Interval, form: str = ".1%") -> Figure:
    return f"{value:{form}}", f"{bounds[0]:{form}} to {bounds[1]:{form}}"


def _summary(report: EvalReport) -> str:
    figures = {
        "Exact matches" if report.multi_label else "Accuracy": _ranged(
            report.accuracy, report.accuracy_interval
        )
    }
    if report.macro_f1 is not None and report.macro_f1_interval:
        figures["Macro F1"] = _ranged(report.macro_f1, report.macro_f1_interval, ".3f")
    if report.multi_label:
        figures["Micro F1"] = _ranged(report.micro_f1, report.micro_f1_interval, ".3f")
    figures["Texts answered"] = _ranged(report.coverage, report.coverage_interval)
    if report.precision is not None and report.precision_interval:
        figures["Precision of answers"] = _ranged(report.precision, report.precision_interval)
    seen, unknown = report.training_rows, sum(report.unknown_labels.values())
    return tiles(figures) + paragraph(
        f"Measured on {report.rows:,} rows. The ranges in small print are 95% confidence intervals.",
        f"These are the {report.stage}'s own answers." * (report.stage != "cascade"),
        f"The model was trained on {seen:,} of these rows, which flatters it." if seen else None,
        f"{unknown:,} rows have a label that the model never saw, and count as wrong." if unknown else None,
    )


def _weakest(report: EvalReport) -> str:
    rows = [
        (
            label,
            f"{own.rows:,}",
            _ranged(own.f1, own.f1_interval, ".2f"),
            _ranged(own.precision, own.precision_interval, ".2f"),
            _ranged(own.recall, own.recall_interval, ".2f"),
        )
        for label, own in sorted(report.per_class.items(), key=lambda pair: pair[1].f1)
    ]
    header = ("Class", "Rows", "F1", "Precision", "Recall")
    rest = f"<details><summary>The other {len(rows) - _LISTED:,}</summary>{table(header, rows[_LISTED:])}</details>"
    return (
        heading("Weakest classes")
        + paragraph(
            "Low recall means that the class is missed. Low precision means that it is given to other texts."
        )
        + table(header, rows[:_LISTED])
        + (rest if rows[_LISTED:] else "")
    )


def _matrix(report: EvalReport) -> str:
    """Of many classes, only the most confused, in an order that keeps each confused pair together."""
    counts = {(found.label, found.predicted): found.rows for found in report.confusions}
    confused = [label for pair in counts if None not in pair for label in pair if label is not None]
    many = len(report.per_class) > _MATRIX_CLASSES
    shown = (
        [*dict.fromkeys([*confused, *report.per_class])][:_MATRIX_CLASSES] if many else [*report.per_class]
    )
    numbered = {label: str(number) for number, label in enumerate(shown, 1)}
    cells: Counter[tuple[str | None, str]] = Counter()
    for (label, given), rows in counts.items():
        cells[label, "none" if given is None else numbered.get(given, "other")] += rows
    columns = [*numbered.values(), *["other"] * many, *["none"] * report.multi_label]
    worst = max((rows for (label, column), rows in cells.items() if label and column.isdigit()), default=1)
    lines = ["<th class=name>True label</th>" + "".join(f"<th>{column}</th>" for column in columns)]
    for label, number in numbered.items():
        own, line = report.per_class[label], f"<th class=name>{number}.&nbsp;{escape(label)}</th>"
        for column in columns:
            rows = round(own.recall * own.rows) if column == number else cells[label, column]
            strength = 0.12 + 0.6 * min(rows / worst, 1) if rows else 0
            shade = "#d6e9f5" if column == number else f"rgba(230,110,0,{strength:.2f})"
            line += f'<td style="background:{shade}">{rows or ""}</td>'
        lines.append(line)
    return (
        paragraph(
            "In the confusion matrix each row is a true label, and each column the answer, by the same numbers.",
            "Blue cells are right.",
            f"It shows the {len(shown)} most confused of the {len(report.per_class):,} classes." * many,
        )
        + f'<div class="wide"><table class="matrix"><tr>{"</tr><tr>".join(lines)}</tr></table></div>'
    )


def _confusions(report: EvalReport) -> str:
    return heading("Confusions") + table(*report.commonest_confusions(), names=2) + _matrix(report)


def _reliability(report: EvalReport) -> Panel:
    def draw(axes: "Axes") -> None:
        bins = report.reliability
        confidences = [100 * found.confidence for found in bins]
        lows, highs = zip(
            *([100 * x for x in interval(found.accuracy, found.rows)] for found in bins), strict=True
        )
        axes.plot((0, 100), (0, 100), color="grey", linewidth=0.6, label="perfect calibration")
        axes.vlines(confidences, lows, highs, color="#9cc7e4", linewidth=3, label="95% interval")
        axes.plot(confidences, [100 * found.accuracy for found in bins], "o-", label="this bundle")
        axes.set(title="Reliability", xlabel="confidence, %", ylabel="answers that are right, %")

    return draw


def _samples(wrong: Examples, predictions: Sequence[Prediction]) -> str:
    parts = [heading("Most confident mistakes")]
    for item, truth, found in zip(wrong.items, wrong.label_sets(), predictions, strict=True):
        text = as_text(item)
        text = text[:_SAMPLE_CHARACTERS] + " […]" * (len(text) > _SAMPLE_CHARACTERS)
        title = heading(f"{found.verdict()}; labelled {', '.join(truth) or 'with nothing'}", 3)
        parts.append(f'{title}<p class="text">{escape(text)}</p>')
    return "".join(parts)


def write_report(
    path: str | Path, report: EvalReport, wrong: Examples, predictions: Sequence[Prediction]
) -> None:
    """The page holds class names, and of the texts only those in `wrong`."""
    error, bounds = _ranged(report.calibration_error, report.calibration_error_interval, ".3f")
    caption = (
        "Answers are grouped by their confidence. A point below the diagonal means that the model is overconfident "
        f"there. The mean gap, or expected calibration error, is {error} ({bounds})."
    )
    parts = [
        _summary(report),
        _weakest(report) if report.per_class else "",
        _confusions(report) if report.confusions else "",
        heading("Can the confidence be trusted?") + plots((_reliability(report), caption)),
        _samples(wrong, predictions) if predictions else "",
    ]
    write_page(path, "Evaluation", parts)
