"""CSV as RFC 4180 has it, and TSV with or without quoting. A broken row costs only itself."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from toolkit.data.batch import BATCH_ROWS, Batch
from toolkit.data.columns import Wanted
from toolkit.data.grids import BrokenRow, grid_batches
from toolkit.data.headers import HEAD_ROWS, SAMPLE_ROWS, Layout, find_layout

SEPARATORS = ",\t;|"

_MOST_CELL_CHARS = 100_000_000
_STRAY_QUOTE = 'has an unbalanced quote. Put the cell in quotes and write each " inside it as ""'


class _Parser:
    """The csv module over blocks of lines, able to go back to the line after a broken row."""

    def __init__(self, blocks: Iterable[list[str]], separator: str, *, padded: bool = False) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), _MOST_CELL_CHARS))
        self._blocks = iter(blocks)
        self._separator = separator
        self._padded = padded
        self._waiting: deque[str] = deque()
        self._taken: list[str] = []  # the lines of the row being read

    def _lines(self) -> Iterator[str]:
        waiting, taken = self._waiting, self._taken
        while True:
            while waiting:
                line = waiting.popleft()
                taken.append(line)
                yield line + "\n"
            waiting.extend(next(self._blocks, ()))
            if not waiting:
                return

    def _joined_rows(self, row: list[str]) -> bool:
        """Whether, in TSV, two stray quotes have made one row of several: its first and last lines are whole."""
        first, last = (self._taken[at].count("\t") for at in (0, -1))
        return (
            self._separator == "\t" and first == last and any("\t" in cell and "\n" in cell for cell in row)
        )

    def _recover(self) -> list[str]:
        """Give up on the row after its first line. Much TSV has no quoting, so there quotes are text."""
        first, *rest = self._taken
        self._waiting.extendleft(reversed(rest))
        if self._separator == "\t" or '"' not in first:  # before 3.11, the csv module also refuses a NUL
            return first.split(self._separator)
        return BrokenRow([_STRAY_QUOTE])

    def __iter__(self) -> Iterator[list[list[str]]]:
        waiting, taken = self._waiting, self._taken
        rows: list[list[str]] = []
        while True:
            reader = csv.reader(
                self._lines(), delimiter=self._separator, skipinitialspace=self._padded, strict=True
            )
            try:
                for row in reader:
                    if len(taken) > 1 and self._joined_rows(row):
                        row = self._recover()
                    taken.clear()
                    rows.append(row if "".join(row).strip() or row == [""] else [])
                    if not waiting or len(rows) >= BATCH_ROWS:
                        yield rows
                        rows = []
                break
            except csv.Error:
                rows.append(self._recover())
                taken.clear()
                if not waiting:
                    yield rows
                    rows = []


def _first_rows(lines: list[str], separator: str) -> list[list[str]]:
    rows = chain.from_iterable(_Parser([lines], separator))
    return [[] if isinstance(row, BrokenRow) else row for row in islice(rows, SAMPLE_ROWS)]


def _best_layout(
    lines: list[str], wanted: Wanted, usual: str, no_header: bool
) -> tuple[str, Layout, list[str]]:
    """The separator that shows a header best, or else the most even rows; the layout; and the row that it is at."""
    found = {(-1, 0): (usual, Layout(0), list[str]())}
    for separator in dict.fromkeys(usual + SEPARATORS):
        if any(head := _first_rows(lines, separator)):
            layout = find_layout(head, wanted, no_header)
            cells = len(head[layout.at])
            is_unsplit = cells == 1 and not set(SEPARATORS).isdisjoint(head[layout.at][0])
            roles = 0 if is_unsplit else layout.roles
            fit = cells if roles else sum(len(row) == cells > 1 for row in head)
            found.setdefault((roles, fit), (separator, layout, head[layout.at]))
    return found[max(found)]


def delimited_batches(
    blocks: Iterator[list[str]], wanted: Wanted, usual: str, no_header: bool, notes: list[str]
) -> Iterator[Batch]:
    """Records, split by the `usual` separator unless the first rows show another."""
    lines: list[str] = []
    header: list[str] = []
    for block in blocks:
        lines += block
        separator, layout, header = _best_layout(lines[: 2 * SAMPLE_ROWS], wanted, usual, no_header)
        is_settled = (layout.roles or (no_header and wanted.asked.text)) and len(header) > wanted.needs_labels
        if is_settled or len(lines) >= HEAD_ROWS:
            break
    if not header:
        return
    padded = layout.is_header and all(re.match(r" |$", cell) for cell in header[1:]) and any(header[1:])
    parsed = iter(_Parser(chain([lines], blocks), separator, padded=padded))
    rows: list[list[str]] = []
    while len(rows) <= layout.at and (more := next(parsed, None)):
        rows += more
    if len(rows) > layout.at:
        yield from grid_batches(rows, parsed, layout, notes)
