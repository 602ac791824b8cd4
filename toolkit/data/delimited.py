"""CSV and TSV, read so that a stray quote costs one row and never takes its neighbours with it."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice, takewhile

from toolkit.data.batch import BATCH_ROWS, Batch
from toolkit.data.columns import Wanted
from toolkit.data.grids import HEAD_ROWS, BrokenRow, find_header, grid_batches

SEPARATORS = ",\t;|"

_MOST_CELL_CHARS = 100_000_000
_NEIGHBOURS = 50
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

    def _swallowed_rows(self, row: list[str], earlier: list[list[str]]) -> bool:
        """Whether a cell of several lines is really rows between two stray quotes.

        It is if each line is as wide as a row, and either there are many or
        a piece that the quotes took in is a whole cell of that column nearby.
        """
        lines = [line.split(self._separator) for line in self._taken]
        if len(row) < 2 or any(len(line) != len(row) for line in lines):
            return False
        if self._separator == "\t" or len(lines) >= 8:
            return True
        unquoted = takewhile(lambda line: '"' not in line, islice(self._waiting, _NEIGHBOURS))
        later = (line.split(self._separator) for line in unquoted)
        others = chain(earlier[-_NEIGHBOURS:], later)
        nearby = {cell for other in others if len(other) == len(row) for cell in enumerate(other)}
        opening = next(at for at, cell in enumerate(row) if "\n" in cell)
        pieces = list(enumerate(lines[0]))[opening + 1 :] + list(enumerate(lines[-1]))[:opening]
        return any(cell.strip() and (at, cell) in nearby for at, cell in pieces)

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
                    if len(taken) > 1 and self._swallowed_rows(row, rows):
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
    return [[] if isinstance(row, BrokenRow) else row for row in islice(rows, HEAD_ROWS)]


def _layout(lines: list[str], wanted: Wanted, usual: str) -> tuple[int, str, int, list[str]]:
    """The separator that shows a header best: the roles it names, the separator, its position, its cells."""
    layouts: dict[tuple[int, int], tuple[int, str, int, list[str]]] = {}
    for separator in dict.fromkeys(usual + SEPARATORS):
        head = _first_rows(lines, separator)
        at, roles = find_header(head, wanted)
        cells = len(head[at])
        fit = cells if roles else sum(len(row) == cells > 1 for row in head)
        layouts.setdefault((roles, fit), (roles, separator, at, head[at]))
    return layouts[max(layouts)]


def delimited_batches(blocks: Iterator[list[str]], wanted: Wanted, usual: str) -> Iterator[Batch]:
    """Records, split by the `usual` separator unless the header shows another."""
    lines: list[str] = []
    header: list[str] = []
    for block in blocks:
        lines += block
        roles, separator, at, header = _layout(lines[: HEAD_ROWS * 2], wanted, usual)
        if len(lines) >= HEAD_ROWS or (roles and len(header) > wanted.needs_labels):
            break
    if not header:
        return
    padded = len(header) > 1 and all(re.match(r" |$", cell) for cell in header[1:]) and any(header[1:])
    parsed = iter(_Parser(chain([lines], blocks), separator, padded=padded))
    rows: list[list[str]] = []
    while len(rows) <= at and (more := next(parsed, None)):
        rows += more
    if len(rows) > at:
        yield from grid_batches(rows[at], chain([rows[at + 1 :]], parsed), first_row=at + 2)
