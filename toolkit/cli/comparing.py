"""The `compare` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from toolkit.cli import options as o
from toolkit.cli import terminal
from toolkit.cli.terminal import say, table

if TYPE_CHECKING:
    from toolkit.comparing import Comparison, Side

_LISTED = 5
_SIGNIFICANT = 0.05


def _figures(side: "Side") -> dict[str, str]:
    own = side.evaluation
    return {
        "Exact matches" if own.multi_label else "Accuracy": f"{own.accuracy:.2%}",
        **({} if own.macro_f1 is None else {"Macro F1": f"{own.macro_f1:.3f}"}),
        **({"Micro F1": f"{own.micro_f1:.3f}"} if own.multi_label else {}),
        "Coverage": f"{own.coverage:.2%}",
        "Precision": "none" if own.precision is None else f"{own.precision:.2%}",
        "Mean latency, µs": f"{side.mean_ms * 1000:,.1f}",
        "99th percentile, µs": f"{side.p99_ms * 1000:,.1f}",
        "Size, MB": f"{side.size_bytes / 1e6:.2f}",
    }


def _describe_changes(found: "Comparison") -> None:
    lost = [change for change in found.classes if change.new_f1 < change.old_f1]
    for title, changes in (("lost", lost), ("gained", found.classes[len(lost) :][::-1])):
        if changes:
            say(f"\nClasses that {title} most, of {len(changes):,} that did:")
            rows = [(c.label, f"{c.rows:,}", f"{c.old_f1:.3f}", f"{c.new_f1:.3f}") for c in changes[:_LISTED]]
            table(("Class", "Rows", "Old F1", "New F1"), rows)
    wrong = len(found.changes) - found.fixed - found.broken
    counts = f"{found.fixed:,} fixed, {found.broken:,} broken, {wrong:,} still wrong"
    say(f"\n{len(found.changes):,} answers changed: {counts}.")
    if broken := [change for change in found.changes if change.outcome == "broken"][:_LISTED]:
        say("The first that broke; --output FILE writes all the changes, with their texts:")
        table(
            ("Row", "True label", "New answer"),
            [(c.row, *map(terminal.labels, (c.expected, c.new))) for c in broken],
            left=3,
        )


def _describe(found: "Comparison") -> None:
    say(f"{found.old.evaluation.rows:,} rows, one text at a time, on {found.device}.\n")
    old, new = _figures(found.old), _figures(found.new)
    table(
        ("", f"Old: {found.old.bundle}", f"New: {found.new.bundle}"),
        [(name, old[name], new[name]) for name in old],
    )
    low, high = (100 * end for end in found.gain_interval)
    verdict = "is unlikely to be chance" if found.p_value < _SIGNIFICANT else "could be chance"
    say(
        f"\nAccuracy changes by {100 * found.gain:+.2f} points (95% interval {low:+.2f} to {high:+.2f}). "
        f"That {verdict}: p = {found.p_value:.2g} by McNemar's test."
    )
    for name, side in (("old", found.old), ("new", found.new)):
        if seen := side.evaluation.training_rows:
            say(f"The {name} model was trained on {seen:,} of these rows, which flatters it.")
    _describe_changes(found)


def compare(
    old: Annotated[Path, Argument(metavar="OLD", help="The bundle that you have now.")],
    new: Annotated[Path, Argument(metavar="NEW", help="The bundle that would replace it.")],
    data: o.Data,
    max_drop: Annotated[
        float | None, Option(help="Exit with status 1 if accuracy falls by more than this many points.")
    ] = None,
    output: Annotated[
        Path | None, Option(help="Write the answers that changed to a .csv, .tsv or .jsonl file.")
    ] = None,
    force: o.Overwrite = False,
    backend: o.Backend = None,
    threads: o.Threads = 1,
    encoding: o.Encoding = None,
    no_header: o.NoHeader = False,
    text_columns: o.TextColumns = None,
    label_column: o.LabelColumn = None,
    label_separator: o.LabelSeparator = None,
    as_json: o.AsJson = False,
) -> None:
    """Compare two bundles on labelled data: accuracy, changed answers, latency and size."""
    from toolkit.comparing import compare_bundles
    from toolkit.data import DataFile
    from toolkit.runtime.errors import CheckFailedError

    found = compare_bundles(
        old,
        new,
        DataFile(data, encoding, no_header, label_separator),
        max_drop=max_drop,
        output=output,
        force=force,
        backend=backend,
        threads=threads,
        text_columns=text_columns or (),
        label_column=label_column,
        progress=terminal.progress(),
    )
    if output:
        terminal.note(f"Wrote {output}.")
    terminal.show(found, as_json, _describe)
    if not found.passed:
        raise CheckFailedError(
            f"Accuracy falls by {-100 * found.gain:.2f} points, and --max-drop allows {max_drop:g}."
        )
