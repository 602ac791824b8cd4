"""Rows of cells, from CSV or a spreadsheet: the records below the header, if there is one."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from statistics import mode
from typing import Any

from toolkit.data.batch import Batch
from toolkit.data.columns import listing
from toolkit.data.decoding import UNDECODABLE, is_decoded
from toolkit.data.headers import Layout, filled
from toolkit.runtime.errors import InputError


class BrokenRow(list[str]):
    """Stands in for a row that could not be split into cells. Its one cell says why."""


def _fit(row: list[Any], header: Sequence[str]) -> str | None:
    """Give a row the header's width, in place, and say what is wrong if cells are missing or left over."""
    width, cells = len(header), len(row)
    if isinstance(row, BrokenRow):
        problem: str | None = row.pop()
    elif filled(row[width:]) or filled(header[cells:]):
        problem = f"has {cells} cell(s) where the table has {width}. Quote any text that holds the separator"
    else:
        problem = None
    row[:] = (row + [""] * width)[:width]
    return problem


def grid_batches(
    head: list[list[Any]], rest: Iterable[list[list[Any]]], layout: Layout, notes: list[str]
) -> Iterator[Batch]:
    """The records in a table's first rows and in the blocks after them, where a blank row is an empty list."""
    header, skipped = list(head[layout.at]), layout.at + layout.is_header
    if layout.is_header and not is_decoded("".join(header)):
        raise InputError(f"the header {UNDECODABLE}.")
    if above := {
        number: " ".join(filter(None, row)) for number, row in enumerate(head[: layout.at], 1) if row
    }:
        notes.append(
            f"Left out as titles above the table, row(s) {listing(above)}: {listing(above.values())}."
        )
    if not layout.is_header:
        header = [
            f"column {number}"
            for number in range(1, mode([len(row) for row in head[layout.at :] if row]) + 1)
        ]
    names = [cell.strip() or f"column {at}" for at, cell in enumerate(header, 1)]
    blocks, first_row = chain([head[skipped:]], rest), skipped + 1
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
        yield Batch(
            names,
            [[row[at] for row in block] for at in range(len(names))],
            numbers,
            errors,
            layout.is_header,
            evident=None if layout.is_header else layout.columns,
        )
