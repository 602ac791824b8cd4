"""Rows of cells, from CSV or a spreadsheet: where the header is, and the records below it."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import mode
from typing import Any

from toolkit.data.batch import Batch
from toolkit.data.columns import Wanted
from toolkit.data.decoding import UNDECODABLE, is_decoded
from toolkit.runtime.errors import InputError

HEAD_ROWS = 50


class BrokenRow(list[str]):
    """Stands in for a row that could not be split into cells. Its one cell says why."""


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def find_header(head: Sequence[Sequence[str]], wanted: Wanted) -> tuple[int, int]:
    """The header's position among the first rows, and how many of text and label it names.

    What is above it must look like a title: narrower, or set off by a blank row. Otherwise a
    record with the label "question" could pass for the header, and the rows above it be lost.
    """
    widths = [_filled(row) for row in head]
    candidates = []
    for at, row in enumerate(head):
        roles = wanted.roles_in(row)
        is_below_title = widths[at - 1] < widths[at] and widths[at] * 2 > max(widths[at : at + 3])
        if roles == 2 or (roles and (at == 0 or is_below_title)):
            candidates.append((roles, widths[at], -at))
    if not candidates:
        return widths.index(mode([width for width in widths if width] or [0])), 0
    roles, _, earliness = max(candidates)
    return -earliness, roles


def _fit(row: list[Any], header: Sequence[str]) -> str | None:
    """Give a row the header's width, in place, and say what is wrong if cells are missing or left over."""
    width, cells = len(header), len(row)
    if isinstance(row, BrokenRow):
        problem: str | None = row.pop()
    elif _filled(row[width:]) or _filled(header[cells:]):
        problem = f"has {cells} cell(s) where the header has {width}. Quote any text that holds the separator"
    else:
        problem = None
    row[:] = (row + [""] * width)[:width]
    return problem


def grid_batches(header: Sequence[str], blocks: Iterable[list[list[Any]]], first_row: int) -> Iterator[Batch]:
    """The records in blocks of rows, where a blank row is an empty list."""
    if not is_decoded("".join(header)):
        raise InputError(f"the header {UNDECODABLE}.")
    names = [cell.strip() or f"column {at}" for at, cell in enumerate(header, 1)]
    for block in blocks:
        numbers: Sequence[int] = range(first_row, first_row + len(block))
        first_row += len(block)
        errors = {}
        if set(map(len, block)) != {len(names)} or BrokenRow in map(type, block):
            numbers = [number for number, row in zip(numbers, block, strict=True) if row]
            block = [row for row in block if row]
            for at, row in enumerate(block):
                if (len(row) != len(names) or type(row) is BrokenRow) and (problem := _fit(row, header)):
                    errors[at] = problem
        yield Batch(names, [[row[at] for row in block] for at in range(len(names))], numbers, errors)
