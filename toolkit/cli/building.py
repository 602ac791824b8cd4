"""The commands that make and check a bundle."""

import shlex
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from toolkit.cli import options as o
from toolkit.cli import terminal
from toolkit.cli.evaluating import describe_skew, with_interval
from toolkit.cli.terminal import say, shares, show

if TYPE_CHECKING:
    from toolkit.calib.recalibrate import CalibrationReport
    from toolkit.demo import DemoReport
    from toolkit.evaluation import ParityReport
    from toolkit.export import ExportReport
    from toolkit.training import TrainReport

_NOT_SETTINGS = ("as_json", "encoding", "no_header", "label_separator")


def _describe_training(report: "TrainReport") -> None:
    say(
        f"Trained on {report.train_rows:,} rows in {report.seconds:.0f} s on {report.device}, and wrote {report.run}."
    )
    if report.skewed:
        describe_skew(report.per_class)
    kind = "out-of-fold" if report.cross_validated else "held-out"
    stages = {name: share for name, share in report.held_out_accuracy.items() if name != "cascade"}
    say(
        f"Accuracy {with_interval(report.held_out_accuracy['cascade'], report.accuracy_interval)} "
        f"on {report.held_out_rows:,} {kind} rows. Each stage alone: {shares(stages)}."
    )
    if report.multi_label:
        say(f"That counts exact matches of all a text's labels. Micro F1 {report.micro_f1:.3f}.")
    say(" ".join([f"Answered by: {shares(report.stage_share)}.", *report.notes]))


def _describe_with_advice(report: "TrainReport") -> None:
    _describe_training(report)
    if report.suggested_teacher:
        again = [word for word in sys.argv[1:] if word != "--force"]
        command = shlex.join(["toolkit", *again, "--force", "--teacher", report.suggested_teacher])
        say(
            "With so few rows, a teacher usually adds several points. It needs the teacher extra and a download:"
        )
        say(f"  {command}")


def _class_weights(values: list[str] | None) -> Any:
    if not values or values in (["balanced"], ["none"]):
        return values[0] if values else None
    try:
        return {label: float(weight) for label, _, weight in (value.rpartition("=") for value in values)}
    except ValueError:
        raise typer.BadParameter(
            "give balanced, none, or LABEL=NUMBER", param_hint="--class-weight"
        ) from None


def train(
    context: typer.Context,
    data: o.Data,
    out: Annotated[Path, Option(help="The folder for the run.")],
    dev: Annotated[str | None, Option(help="Validation data. By default part of DATA is held out.")] = None,
    preset: Annotated[
        str | None, Option(help="Train a model from the papers: imdb, rotten-tomatoes, ag, cbt-ne or sst2.")
    ] = None,
    reader: Annotated[
        str | None,
        Option(
            help="The second stage: shuttle (the default) jumps both ways, jump only forward, bijump "
            "makes a pass from each end, lstm reads everything, and none leaves it out."
        ),
    ] = None,
    head: Annotated[
        str | None,
        Option(
            help="What picks the reader's jumps: guided (the default) uses the gate's word weights, "
            "and paper only the LSTM's state."
        ),
    ] = None,
    gate: Annotated[
        str | None,
        Option(
            help="The first stage: ngram (the default) is linear, mlp is a network over the mean word "
            "vector, and none leaves it out."
        ),
    ] = None,
    strategy: Annotated[
        str | None,
        Option(
            help="What passes a text on: threshold (the default) on confidence, or a trained decision network."
        ),
    ] = None,
    unit: Annotated[
        str | None,
        Option(
            help="What the reader moves by: word, character or sentence. Chosen from the data by default."
        ),
    ] = None,
    ngrams: Annotated[
        int | None, Option(help="The gate's longest n-gram: 2 for words, 3 for syllables, 5 for characters.")
    ] = None,
    min_texts: Annotated[
        int | None,
        Option(
            help="Distinct texts that must hold a word for it to count. The default, 2, keeps one-off words private."
        ),
    ] = None,
    R: o.Window = None,
    K: Annotated[int | None, Option("-K", help="The longest jump that the reader can make.")] = None,
    N: o.Shuttles = None,
    layers: Annotated[int | None, Option(help="LSTM layers: 1 or 2.")] = None,
    hidden: Annotated[
        int | None, Option(help="LSTM units: 64, or 128 for harder tasks, if not given.")
    ] = None,
    embeddings: Annotated[
        str | None, Option(help="Pretrained word vectors: a word2vec or GloVe file, or a Hugging Face model.")
    ] = None,
    warm_start: Annotated[
        str | None, Option(help="A run with the same labels to start the reader from.")
    ] = None,
    teacher: Annotated[str | None, Option(help="A Hugging Face classifier or encoder to learn from.")] = None,
    unlabelled: Annotated[
        str | None, Option(help="Unlabelled text, which the teacher labels as extra training data.")
    ] = None,
    class_weight: Annotated[
        list[str] | None,
        Option(help="balanced, none, or LABEL=NUMBER, repeated. By default rare classes are weighted up."),
    ] = None,
    epochs: Annotated[
        int | None, Option(help="Passes over the data. Chosen from its size by default.")
    ] = None,
    rollouts: Annotated[
        int | None, Option(help="Reading paths sampled for each text, to train the jumps.")
    ] = None,
    seed: Annotated[int, Option(help="For the splits, the first weights and the order of the rows.")] = 0,
    device: Annotated[
        str | None, Option(help="cpu, cuda, cuda:1... The default is cuda if there is one.")
    ] = None,
    encoding: o.Encoding = None,
    no_header: o.NoHeader = False,
    text_columns: o.TextColumns = None,
    label_column: o.LabelColumn = None,
    label_separator: o.LabelSeparator = None,
    force: o.Force = False,
    as_json: o.AsJson = False,
) -> None:
    """Train a gate and a reader on labelled text. Repeat an interrupted command to resume it."""
    from toolkit import training
    from toolkit.data import DataFile

    settings = {
        name: value for name, value in context.params.items() if name not in (*_NOT_SETTINGS, "class_weight")
    }
    settings |= {
        "data": DataFile(data, encoding, no_header, label_separator),
        "dev": dev and DataFile(dev, encoding, no_header, label_separator),
    }
    report = training.train(
        **settings, class_weights=_class_weights(class_weight), progress=terminal.progress()
    )
    show(report, as_json, _describe_with_advice)


def _describe_parity(report: "ParityReport") -> None:
    rows = [("ok" if check.passed else "FAILED", check.name, check.detail) for check in report.checks]
    terminal.table(("", "Check", "Result"), rows, left=3)
    verdict = "passed" if report.passed else "FAILED"
    say(
        f"Parity {verdict}: {report.texts:,} texts, {report.precision}, backend {report.backend} ({report.provider})."
    )


def _describe_export(report: "ExportReport") -> None:
    say(f"Wrote {report.bundle} ({report.size_bytes / 1e6:.1f} MB, {report.precision} for {report.target}).")
    say(
        f"It passed {len(report.parity.checks)} parity checks on {report.parity.texts:,} texts, "
        f"on backend {report.parity.backend}."
    )
    say(
        " ".join(
            [
                f"Held-out accuracy {report.held_out_accuracy:.1%}. Answered by: {shares(report.stage_share)}.",
                *report.notes,
            ]
        )
    )
    if cost := report.pruning:
        kept = f"{cost.vocabulary:,} of the reader's words" if cost.vocabulary else "no reader"
        basis = (
            "rows that it was trained on, which understates the cost"
            if cost.on_training_rows
            else "held-out rows"
        )
        say(
            f"Pruned from {cost.full_size_bytes / 1e6:.1f} MB, keeping {kept}. That changes {cost.answers_changed:.1%} "
            f"of the answers, and accuracy from {cost.full_accuracy:.1%} to {cost.accuracy:.1%}, on {basis}."
        )
    say(f"The reference, {report.reference}, holds held-out texts: do not ship it.")


def export(
    run: Annotated[Path, Argument(metavar="RUN", help="The folder that train wrote.")],
    out: Annotated[Path, Option(help="The bundle's folder, or a name that ends in .zip.")],
    target: Annotated[str, Option(help="Where the bundle will run: cpu or gpu.")] = "cpu",
    precision: Annotated[
        str | None, Option(help="fp32, fp16 or int8. The default is int8 for cpu, fp16 for gpu.")
    ] = None,
    with_teacher: Annotated[
        bool, Option("--with-teacher", help="Add the run's teacher as a last stage.")
    ] = False,
    max_mb: Annotated[float | None, Option(help="Prune the model until the bundle fits this size.")] = None,
    force: o.Force = False,
    as_json: o.AsJson = False,
) -> None:
    """Turn a run into a bundle, and check it against PyTorch. Exits 1 if that fails, or if nothing fits --max-mb."""
    from toolkit.export import export as export_run

    settings: dict[str, Any] = {"target": target, "precision": precision, "with_teacher": with_teacher}
    show(
        export_run(run, out, **settings, max_mb=max_mb, force=force, progress=terminal.progress()),
        as_json,
        _describe_export,
    )


def parity(
    source: Annotated[
        Path,
        Argument(metavar="RUN|REFERENCE", help="The run, or BUNDLE.reference.zip, which needs no PyTorch."),
    ],
    bundle: o.BundlePath,
    data: Annotated[
        str | None, Argument(metavar="[DATA]", help="Texts in place of a run's held-out ones.")
    ] = None,
    backend: o.Backend = None,
    threads: o.Threads = 1,
    encoding: o.Encoding = None,
    no_header: o.NoHeader = False,
    text_columns: o.TextColumns = None,
    label_column: o.LabelColumn = None,
    label_separator: o.LabelSeparator = None,
    as_json: o.AsJson = False,
) -> None:
    """Check that a bundle gives the PyTorch model's answers. Exits 1 if they differ."""
    from toolkit.data import DataFile
    from toolkit.parity import check_parity

    report = check_parity(
        source,
        bundle,
        None if data is None else DataFile(data, encoding, no_header, label_separator),
        backend=backend,
        threads=threads,
        text_columns=text_columns or (),
        label_column=label_column,
        progress=terminal.progress(),
    )
    show(report, as_json, _describe_parity)
    raise typer.Exit(0 if report.passed else 1)


def _describe_calibration(report: "CalibrationReport") -> None:
    say(f"Calibrated {report.bundle} on {report.rows:,} rows, on backend {report.backend}: {report.goal}.")
    if report.training_rows_left_out:
        say(f"Left out {report.training_rows_left_out:,} rows that the model was trained on.")
    measure = "Accuracy" if report.labelled else "Without labels, agreement with the last stage"
    say(f"{measure}: {report.accuracy:.2%}; the best setting gives {report.best_accuracy:.2%}.")
    say(" ".join([f"Answered by: {shares(report.stage_share)}.", *report.notes]))
    if report.coverage is not None:
        figures = {
            "coverage": report.coverage,
            "precision": report.precision,
            "out-of-scope texts refused": report.out_of_scope_refused,
        }
        say(
            f"With abstaining, on these rows: {shares({name: x for name, x in figures.items() if x is not None})}."
        )
    if report.latency_ms is not None:
        say(f"Measured latency: {report.latency_ms:.4g} ms a text.")


def calibrate(
    context: typer.Context,
    bundle: o.BundlePath,
    data: o.Data,
    max_drop: Annotated[
        float | None,
        Option(help="Points of accuracy to give up for speed. The default is 0.5, or 2 with several labels."),
    ] = None,
    budget_ms: Annotated[
        float | None,
        Option(help="Be as accurate as possible within this mean latency for a text, on this machine."),
    ] = None,
    guarantee: Annotated[
        float | None,
        Option(help="Make --max-drop a statistical bound that holds with this probability, such as 0.95."),
    ] = None,
    min_precision: Annotated[
        float | None,
        Option(help="Abstain on doubtful texts, so that at least this share of the answers is right."),
    ] = None,
    min_coverage: Annotated[
        float | None, Option(help="Abstain on the most doubtful texts, but answer this share.")
    ] = None,
    out_of_scope: Annotated[
        str | None, Option(metavar="DATA", help="Examples of texts that the model should abstain on.")
    ] = None,
    out: Annotated[Path | None, Option(help="Write here and leave BUNDLE as it is.")] = None,
    batch_size: o.BatchSize = 1,
    backend: o.Backend = None,
    threads: o.Threads = 1,
    encoding: o.Encoding = None,
    no_header: o.NoHeader = False,
    text_columns: o.TextColumns = None,
    label_column: o.LabelColumn = None,
    label_separator: o.LabelSeparator = None,
    force: o.Force = False,
    as_json: o.AsJson = False,
) -> None:
    """Set a bundle's trade-off of speed, accuracy and abstaining. Exits 1 if a goal cannot be met."""
    from toolkit.calib import recalibrate
    from toolkit.data import DataFile

    settings = {name: value for name, value in context.params.items() if name not in _NOT_SETTINGS}
    settings["data"] = DataFile(data, encoding, no_header, label_separator)
    settings["out_of_scope"] = out_of_scope and DataFile(out_of_scope, encoding, no_header)
    show(recalibrate.calibrate(**settings, progress=terminal.progress()), as_json, _describe_calibration)


def _describe_demo(report: "DemoReport") -> None:
    from toolkit.cli.explaining import describe_explanation
    from toolkit.cli.profile import describe_profile

    say(
        "The demo's data is generated: made-up support tickets, so its accuracy says nothing about real text."
    )
    for title, describe in (
        ("train", lambda: _describe_training(report.train)),
        ("export", lambda: _describe_export(report.export)),
        ("parity", lambda: _describe_parity(report.export.parity)),
        ("profile", lambda: describe_profile(report.profile)),
        *(("explain", lambda found=found: describe_explanation(found)) for found in report.explanations),
    ):
        say(f"\n== {title}")
        describe()


def demo(
    out: Annotated[Path | None, Option(help="Keep the sample, run and bundle in this folder.")] = None,
    force: o.Force = False,
    as_json: o.AsJson = False,
) -> None:
    """Train, export, check, profile and explain, on a generated sample."""
    from toolkit.demo import run_demo

    with tempfile.TemporaryDirectory(prefix="toolkit-demo-") as scratch:
        report = run_demo(out or scratch, force=force, progress=terminal.progress())
    if as_json:
        terminal.write_json(
            vars(report) | {"explanations": [found.to_dict() for found in report.explanations]}
        )
    else:
        _describe_demo(report)
    if out is None:
        terminal.note("\nThose files were temporary. Add --out DIR to keep them.")
