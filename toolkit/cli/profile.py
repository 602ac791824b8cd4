"""The `profile` command."""

from dataclasses import astuple
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from toolkit.cli import options as o
from toolkit.cli import terminal
from toolkit.cli.devices import describe_jetson, say_if_uncompiled
from toolkit.cli.terminal import say, shares

if TYPE_CHECKING:
    from toolkit.profiling.comparison import BackendComparison
    from toolkit.profiling.profile import ProfileReport


def _describe_device(report: "ProfileReport") -> None:
    calls = [
        (b.batch_size, *(f"{n:.1f}" for n in astuple(b.device_calls)))
        for b in report.batches
        if b.device_calls
    ]
    if calls:
        say(f"\nDevice memory {report.device_memory_mb:.0f} MB. For each batch:")
        terminal.table(("Batch", "launches", "copies", "host syncs"), calls)
    for batch in report.batches:
        if energy := batch.energy:
            figure = (
                "unknown" if energy.millijoules_per_text is None else f"{energy.millijoules_per_text:.3g} mJ"
            )
            say(f"Energy for a text at batch {batch.batch_size}: {figure} ({energy.source}).")
    if report.jetson:
        describe_jetson(report.jetson)


def describe_profile(report: "ProfileReport") -> None:
    say(
        f"Backend {report.backend} ({report.provider}), {report.precision}, {report.threads} thread(s), "
        f"on {report.device}."
    )
    say_if_uncompiled(report.compiled)
    if report.caveat:
        say(report.caveat)
    say(
        f"Bundle {report.size_bytes / 1e6:.1f} MB, loaded in {report.load_ms:.0f} ms "
        f"by a process of {report.memory_mb:.0f} MB."
    )
    accuracy = "" if report.accuracy is None else f" Accuracy {report.accuracy:.1%}."
    say(
        f"{report.texts:,} texts. Answered by: {shares(report.stage_share)}. "
        f"Tokens read: {report.read_fraction:.1%}.{accuracy}"
    )
    say()
    terminal.table(report.LATENCY_COLUMNS, report.latency_rows())
    say(
        "\nMicroseconds a text in each part. Timing the parts slows them, so they add up to more than the latency:"
    )
    terminal.table(
        ("Batch", *report.batches[0].split_ms),
        [
            (b.batch_size, *(f"{b.split_ms.get(part, 0) * 1000:.1f}" for part in report.batches[0].split_ms))
            for b in report.batches
        ],
    )
    _describe_device(report)


def _describe_comparison(comparison: "BackendComparison") -> None:
    for report in comparison.profiles.values():
        describe_profile(report)
        say()
    for name, reason in comparison.unavailable.items():
        say(f"Not timed, {name}: {reason}")
    say("Texts a second:")
    terminal.table(
        ("Batch", *comparison.profiles, "Use"),
        [
            (
                row[0].batch_size,
                *(f"{b.texts_per_second:,.0f}" for b in row),
                comparison.recommended[row[0].batch_size],
            )
            for row in zip(*(report.batches for report in comparison.profiles.values()), strict=True)
        ],
    )


def profile(
    bundle: o.BundlePath,
    data: o.Data,
    batch_sizes: Annotated[
        list[int] | None, Option("--batch-size", help="Repeat it. The default is 1 and 64.")
    ] = None,
    report: o.Report = None,
    force: o.Overwrite = False,
    samples: o.Samples = 0,
    stage: o.Stage = "cascade",
    texts: o.Texts = 2000,
    backend: Annotated[
        str | None,
        Option(help="cpu, cuda, ort-tensorrt or tensorrt; or all, to compare those that work here."),
    ] = None,
    threads: o.Threads = 1,
    encoding: o.Encoding = None,
    no_header: o.NoHeader = False,
    text_columns: o.TextColumns = None,
    label_column: o.LabelColumn = None,
    label_separator: o.LabelSeparator = None,
    as_json: o.AsJson = False,
) -> None:
    """Measure latency, throughput and memory on this device."""
    from toolkit.data import DataFile
    from toolkit.data.examples import read_examples
    from toolkit.data.outputs import check_output, has_generator_tag
    from toolkit.profiling import profile as profiling
    from toolkit.profiling.comparison import compare_backends
    from toolkit.runtime import Bundle

    source, progress = DataFile(data, encoding, no_header, label_separator), terminal.progress()
    if report is not None:  # before the timing, not after it
        check_output(report, [source, bundle], has_generator_tag, force)
    examples = read_examples(
        source, Bundle.load(bundle).manifest, text_columns or (), label_column, "optional", progress
    )
    sizes = batch_sizes or profiling.DEFAULT_BATCH_SIZES
    options: dict[str, Any] = {
        "batch_sizes": sizes,
        "stage": stage,
        "threads": threads,
        "texts": texts,
        "progress": progress,
    }
    comparison = compare_backends(bundle, examples, **options) if backend == "all" else None
    if comparison:
        timed = comparison.profiles[comparison.recommended[sizes[0]]]
    else:
        timed = profiling.profile(bundle, examples, backend=backend, **options)
    if report is not None:
        from toolkit.profiling.report import write_report

        write_report(report, bundle, examples, timed, samples=samples, force=force)
        terminal.note(f"Wrote {report}.")
    if comparison:
        terminal.show(comparison, as_json, _describe_comparison)
    else:
        terminal.show(timed, as_json, describe_profile)
