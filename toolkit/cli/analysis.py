"""The commands that study how the reader moves: `sweep` and `analyse`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from toolkit.cli import options as o
from toolkit.cli import terminal
from toolkit.cli.terminal import say, shares, show, table

if TYPE_CHECKING:
    from toolkit.profiling.analysis import Analysis
    from toolkit.profiling.sweep import SweepReport


def _describe_sweep(report: "SweepReport") -> None:
    say(f"Stage {report.stage}, one text at a time, on backend {report.backend}.")
    rows = [
        (
            s.R,
            s.N,
            f"{s.accuracy:.2%}",
            f"{s.read_fraction:.1%}",
            f"{s.backward_ratio:.2f}",
            f"{s.latency_ms:.3f}",
        )
        for s in report.settings
    ]
    table(("R", "N", "Accuracy", "Tokens read", "Backward", "ms"), rows, left=0)


def sweep(
    bundle: o.BundlePath,
    data: o.Data,
    R: Annotated[list[int] | None, Option("-R", help="A window size to try. Repeat it.")] = None,
    N: Annotated[list[int] | None, Option("-N", help="A number of jumps to try. Repeat it.")] = None,
    stage: o.Stage = "reader",
    backend: o.Backend = None,
    threads: o.Threads = 1,
    encoding: o.Encoding = None,
    no_header: o.NoHeader = False,
    text_columns: o.TextColumns = None,
    label_column: o.LabelColumn = None,
    label_separator: o.LabelSeparator = None,
    as_json: o.AsJson = False,
) -> None:
    """Tabulate accuracy against latency for several window sizes and numbers of jumps, without retraining."""
    from toolkit.data import DataFile
    from toolkit.profiling.sweep import sweep as run_sweep

    report = run_sweep(
        bundle,
        DataFile(data, encoding, no_header, label_separator),
        R=R or (),
        N=N or (),
        stage=stage,
        backend=backend,
        threads=threads,
        text_columns=text_columns or (),
        label_column=label_column,
        progress=terminal.progress(),
    )
    show(report, as_json, _describe_sweep)


def _describe_analysis(report: "Analysis") -> None:
    say(f"{report.rows:,} rows, on backend {report.backend}.")
    if moves := report.shuttles:
        say(
            f"\n{moves.shuttles_per_text:.2f} shuttles a text, {moves.backward_ratio:.0%} of them backward, "
            f"over {moves.total_distance:.1f} {moves.unit}s in all."
        )
        rows = zip(moves.count_by_shuttle, moves.distance_by_shuttle, strict=True)
        table(
            ("Shuttle", "Count", "Mean distance"),
            [(i, f"{n:,}", f"{d:.1f}") for i, (n, d) in enumerate(rows, 1)],
        )
    if routing := report.routing:
        say(f"\nAccuracy alone: {shares(routing.accuracy)}.\nWho is right: {shares(routing.confusion)}.\n")
        say("SUC is a strategy's mean accuracy over all its settings that save time. Higher is better.")
        table(
            ("Strategy", "SUC"),
            [(name, f"{strategy.suc:.2%}") for name, strategy in routing.strategies.items()],
        )
        say()
        table(
            ("Stage", "Confidence", "Rows", "Accuracy"),
            [
                (stage, f"{b.low:.1f} to {b.high:.1f}", f"{b.rows:,}", f"{b.accuracy:.1%}")
                for stage, bins in routing.confidence_bins.items()
                for b in bins
            ],
            left=2,
        )


def analyse(
    bundle: o.BundlePath,
    data: o.Data,
    plots: Annotated[
        Path | None, Option(help="Also draw the plots, t-SNE included, as one PNG, SVG or PDF.")
    ] = None,
    force: o.Overwrite = False,
    texts: o.Texts = 5000,
    batch_size: o.BatchSize = 1,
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
    """The papers' analyses: how the reader shuttles, and when reading beats skimming."""
    from toolkit.data import DataFile
    from toolkit.data.examples import read_examples
    from toolkit.profiling import analysis
    from toolkit.profiling.profile import sample_of
    from toolkit.runtime import Classifier

    with Classifier.load(bundle, backend, threads, R=R, N=N) as classifier:
        manifest, source = classifier.bundle.manifest, DataFile(data, encoding, no_header, label_separator)
        examples = sample_of(
            read_examples(
                source, manifest, text_columns or (), label_column, "optional", terminal.progress()
            ),
            texts,
        )
        report = analysis.analyse(classifier, examples, batch_size=batch_size, plots=plots, force=force)
    show(report, as_json, _describe_analysis)
