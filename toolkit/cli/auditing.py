"""The `audit` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from toolkit.cli import options as o
from toolkit.cli import terminal
from toolkit.cli.terminal import labels, say, table

if TYPE_CHECKING:
    from toolkit.auditing import Audit

_LISTED = 10
_SHOWN_CHARACTERS = 70


def _short(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."


def _heading(title: str, count: int) -> bool:
    say(f"\n{title}: {count:,}." + f" The first {_LISTED}:" * (count > _LISTED))
    return count > 0


def _describe(found: "Audit") -> None:
    say(f"{found.rows:,} rows. Each was classified by a model that was trained without it.")
    if _heading("Rows whose label that model contradicts, most suspect first", len(found.suspects)):
        rows = [
            (s.row, labels(s.labels), f"{s.probability:.1%}", labels(s.suggested), _short(s.text))
            for s in found.suspects[:_LISTED]
        ]
        table(("Row", "Label", "Its probability", "Suggested", "Text"), rows, left=5)
    if _heading("Texts that are repeated with different labels", len(found.conflicts)):
        repeats = [
            (
                _short(", ".join(map(str, c.rows))),
                " / ".join(dict.fromkeys(map(labels, c.labels))),
                _short(c.text),
            )
            for c in found.conflicts[:_LISTED]
        ]
        table(("Rows", "Labels", "Text"), repeats, left=3)
    if _heading("Pairs of classes that are hard to tell apart", len(found.overlaps)):
        pairs = [(*pair.labels, f"{pair.rows:,}", f"{pair.share:.0%}") for pair in found.overlaps[:_LISTED]]
        table(("Class", "Class", "Rows mixed up", "Share"), pairs, left=2)
    if found.unchecked:
        say(f"\nClasses with only one text, whose rows cannot be checked: {_short(labels(found.unchecked))}")


def audit(
    data: o.Data,
    output: Annotated[
        Path | None, Option(help="Write all the suspect and conflicting rows to a .csv, .tsv or .jsonl file.")
    ] = None,
    force: o.Overwrite = False,
    encoding: o.Encoding = None,
    no_header: o.NoHeader = False,
    text_columns: o.TextColumns = None,
    label_column: o.LabelColumn = None,
    label_separator: o.LabelSeparator = None,
    as_json: o.AsJson = False,
) -> None:
    """Find likely label errors, conflicting duplicates and overlapping classes, before you train."""
    from toolkit import auditing
    from toolkit.data import DataFile

    found = auditing.audit(
        DataFile(data, encoding, no_header, label_separator),
        output=output,
        force=force,
        text_columns=text_columns or (),
        label_column=label_column,
        progress=terminal.progress(),
    )
    if output:
        terminal.note(f"Wrote {output}.")
    terminal.show(found, as_json, _describe)
