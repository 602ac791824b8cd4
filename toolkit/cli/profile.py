"""The `profile` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from toolkit.cli import options as o
from toolkit.cli import terminal
from toolkit.cli.terminal import say, shares

if TYPE_CHECKING:
    from toolkit.profiling.profile import ProfileReport


def describe_profile(report: "ProfileReport") -> None:
    say(
        f"Backend {report.backend} ({report.provider}), {report.precision}, {report.threads} thread(s), on {report.device}."
    )
    say(
        f"Bundle {report.size_bytes / 1e6:.1f} MB, loaded in {report.load_ms:.0f} ms by a process of {report.memory_mb:.0f} MB."
    )
    accuracy = "" if report.accuracy is None else f" Accuracy {report.accuracy:.1%}."
    say(
        f"{report.texts:,} texts. Answered by: {shares(report.stage_share)}. Tokens read: {report.read_fraction:.1%}.{accuracy}"
    )
    say()
    terminal.table(report.LATENCY_COLUMNS, report.latency_rows())
    say("\nMicroseconds a text on the plain Python loop:")
    terminal.table(
        ("Batch", *report.batches[0].split_ms),
        [
            (b.batch_size, *(f"{b.split_ms.get(part, 0) * 1000:.1f}" for part in report.batches[0].split_ms))
            for b in report.batches
        ],
    )


def profile(
    bundle: o.BundlePath,
    data: o.Data,
    batch_sizes: Annotated[
        list[int] | None, Option("--batch-size", help="Repeat it. The default is 1 and 64.")
    ] = None,
    report: Annotated[Path | None, Option(help="Also write one self-contained HTML page.")] = None,
    samples: Annotated[
        int, Option(min=0, max=100, help="Texts to show in the page. It then holds your data.")
    ] = 0,
    stage: o.Stage = "cascade",
    texts: o.Texts = 2000,
    backend: o.Backend = None,
    threads: o.Threads = 1,
    text_columns: o.TextColumns = None,
    label_column: o.LabelColumn = None,
    as_json: o.AsJson = False,
) -> None:
    """Measure latency, throughput and memory on this device."""
    from toolkit.data.examples import read_examples
    from toolkit.profiling import profile as profiling
    from toolkit.runtime import Bundle

    examples = read_examples(data, Bundle.load(bundle).manifest, text_columns or (), label_column, "optional")
    sizes, progress = batch_sizes or profiling.DEFAULT_BATCH_SIZES, terminal.progress()
    timed = profiling.profile(
        bundle,
        examples,
        batch_sizes=sizes,
        stage=stage,
        backend=backend,
        threads=threads,
        texts=texts,
        progress=progress,
    )
    if report is not None:
        from toolkit.profiling.report import write_report

        write_report(report, bundle, examples, timed, samples=samples)
        terminal.note(f"Wrote {report}.")
    terminal.show(timed, as_json, describe_profile)
