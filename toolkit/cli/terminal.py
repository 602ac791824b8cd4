"""Writing to the terminal. Users' text is never read as markup or as control codes."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from toolkit.runtime.progress import Progress

T = TypeVar("T")

_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """With control characters spelt out."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def say(line: str = "", checked: bool = False) -> None:
    """`checked` is for a line with colour codes of our own, whose other parts are already printable."""
    encoding, line = sys.stdout.encoding or "utf-8", line if checked else printable(line)
    sys.stdout.write(line.encode(encoding, "backslashreplace").decode(encoding) + "\n")


def note(line: str) -> None:
    sys.stderr.write(printable(line) + "\n")


def table(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """Columns after the first `left` are aligned to the right. Nothing is wrapped or cut."""
    from rich.cells import cell_len

    cells = [[" ".join(printable(str(cell)).split()) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = [(cell, " " * (width - cell_len(cell))) for cell, width in zip(row, widths, strict=True)]
        say(
            "  ".join(cell + gap if i < left else gap + cell for i, (cell, gap) in enumerate(padded)).rstrip()
        )


def labels(names: Sequence[str]) -> str:
    return ", ".join(names) or "(no label)"


def shares(parts: dict[str, float]) -> str:
    return ", ".join(f"{name} {share:.1%}" for name, share in parts.items())


def show(report: T, as_json: bool, describe: Callable[[T], None]) -> None:
    if as_json:
        write_json(report)
    else:
        describe(report)


def write_json(data: Any) -> None:
    import json

    import msgspec

    sys.stdout.write(json.dumps(msgspec.to_builtins(data)) + "\n")  # all ASCII, so safe on any terminal


def progress() -> "Progress":
    """Notes on standard error, and bars there too if it is a terminal."""
    from toolkit.runtime.progress import Progress

    class OnTerminal(Progress):
        def note(self, line: str) -> None:
            note(line)

        def track(self, steps: Iterable[T], description: str) -> Iterable[T]:
            if not sys.stderr.isatty():
                return steps
            from rich.console import Console
            from rich.progress import track

            return track(
                steps, description, console=Console(stderr=True), transient=True, refresh_per_second=2
            )

    return OnTerminal()
