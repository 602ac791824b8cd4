"""The `eval` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from toolkit.cli import options as o
from toolkit.cli import terminal
from toolkit.cli.terminal import say, shares, show, table

if TYPE_CHECKING:
    from toolkit.evaluation import EvalReport
    from toolkit.evaluation.metrics import ClassFigures


def with_interval(accuracy: float, interval: tuple[float, float], digits: int = 1) -> str:
    return f"{accuracy:.{digits}%} (95% interval {interval[0]:.1%} to {interval[1]:.1%})"


def describe_skew(per_class: "dict[str, ClassFigures]") -> None:
    """Accuracy hides what happens to rare classes, so this goes first."""
    from toolkit.evaluation.metrics import macro_f1, worst_classes

    worst = (
        f"{label!r} {x.f1:.2f} (precision {x.precision:.2f}, recall {x.recall:.2f}, {x.rows:,} rows)"
        for label, x in worst_classes(per_class).items()
    )
    say(f"Macro F1 {macro_f1(per_class):.3f}, with skewed classes. Lowest F1: {'; '.join(worst) or 'none'}.")


def _score(value: float, interval: tuple[float, float], form: str = ".3f") -> str:
    return f"{value:{form}} ({interval[0]:{form}} to {interval[1]:{form}})"


def _describe_classes(report: "EvalReport") -> None:
    rows = [
        (
            label,
            f"{c.rows:,}",
            _score(c.precision, c.precision_interval, ".2f"),
            _score(c.recall, c.recall_interval, ".2f"),
            _score(c.f1, c.f1_interval, ".2f"),
        )
        for label, c in report.per_class.items()
    ]
    say()
    table(("Class", "Rows", "Precision", "Recall", "F1"), rows)
    if report.confusions:
        say("\nCommonest confusions:")
        table(*report.commonest_confusions(), left=2)


def _describe_evaluation(report: "EvalReport") -> None:
    if report.skewed:
        describe_skew(report.per_class)
    accuracy = with_interval(report.accuracy, report.accuracy_interval, 2)
    say(f"Accuracy {accuracy} on {report.rows:,} rows ({report.stage}, backend {report.backend}).")
    if report.multi_label:
        micro_f1 = _score(report.micro_f1, report.micro_f1_interval)
        say(f"That counts exact matches of all a text's labels. Micro F1 {micro_f1}.")
    if report.macro_f1 is not None and report.macro_f1_interval:
        say(f"Macro F1 {_score(report.macro_f1, report.macro_f1_interval)}.")
    reasons, precision = (
        ", ".join(f"{why} {rows:,}" for why, rows in report.abstained.items()),
        "no label was given",
    )
    if report.precision is not None and report.precision_interval:
        precision = f"precision {_score(report.precision, report.precision_interval, '.1%')}"
    coverage = _score(report.coverage, report.coverage_interval, ".1%")
    say(f"Coverage {coverage}, and {precision}." + f" Abstained: {reasons}." * bool(reasons))
    say(f"Calibration error {_score(report.calibration_error, report.calibration_error_interval)}.")
    say(f"Answered by: {shares(report.stage_share)}. Tokens read: {report.read_fraction:.1%}.")
    if report.per_class:
        _describe_classes(report)
    if report.unknown_labels:
        listed = ", ".join(f"{label!r} ({rows:,} rows)" for label, rows in report.unknown_labels.items())
        say(f"\nLabels that the model never saw, counted as wrong: {listed}.")
    if report.training_rows is None:
        say("\nThe bundle's reference is not beside it, so rows that it was trained on are not counted.")
    elif report.training_rows:
        say(f"\nThe model was trained on {report.training_rows:,} of these rows, which flatters it.")


def evaluate(
    bundle: o.BundlePath,
    data: o.Data,
    errors: Annotated[
        Path | None,
        Option(help="Write the wrong rows, most confident first, to a .csv, .tsv or .jsonl file."),
    ] = None,
    report: o.Report = None,
    samples: o.Samples = 0,
    force: o.Overwrite = False,
    stage: o.Stage = "cascade",
    R: o.Window = None,
    N: o.Shuttles = None,
    backend: o.Backend = None,
    threads: o.Threads = 1,
    encoding: o.Encoding = None,
    no_header: o.NoHeader = False,
    text_columns: o.TextColumns = None,
    label_column: o.LabelColumn = None,
    label_separator: o.LabelSeparator = None,
    as_json: o.AsJson = False,
) -> None:
    """Measure accuracy on labelled data, and find the weak classes and the wrong rows."""
    from toolkit import evaluation
    from toolkit.data import DataFile
    from toolkit.runtime import Classifier

    with Classifier.load(bundle, backend, threads, R=R, N=N) as classifier:
        summary = evaluation.evaluate(
            classifier,
            DataFile(data, encoding, no_header, label_separator),
            stage=stage,
            text_columns=text_columns or (),
            label_column=label_column,
            errors=errors,
            report=report,
            samples=samples,
            force=force,
            progress=terminal.progress(),
        )
    for written in filter(None, (errors, report)):
        terminal.note(f"Wrote {written}.")
    show(summary, as_json, _describe_evaluation)
