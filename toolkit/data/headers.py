"""Which of a table's first rows is its header; or, if it has none, which columns hold the text and the label."""

import re
from collections.abc import Sequence
from statistics import mode
from typing import NamedTuple

from toolkit.data.columns import Columns, Wanted

HEAD_ROWS = 50  # a header is among so many rows
SAMPLE_ROWS = 1000  # that tell what the columns hold

Rows = Sequence[Sequence[str]]  # a blank row is empty

_NUMBER = re.compile(r"[-+\d.,:/ ]*")


class Layout(NamedTuple):
    at: int  # the header's position, or else the first record's
    roles: int = 0  # how many of text and label the header names
    is_header: bool = True
    columns: Columns = Columns()  # by number, if there is no header and they leave no doubt


def filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_record(at: int, rows: Rows) -> bool:
    """Whether a row has a value that recurs below it among other repeats, as a label does and a name does not."""
    row = rows[at]
    others = [other for other in rows[at + 1 :] if len(other) == len(row) and other != row]
    return any(
        cell.strip() and cell in below and len(set(below)) <= max(0.9 * len(below), 4)
        for cell, below in zip(row, zip(*others, strict=True), strict=False)
    )


def _evident_columns(rows: Rows) -> Columns:
    """The one column of free text and the one of a few repeating values, where there is just one of either."""
    width = mode([len(row) for row in rows if row])
    columns = list(zip(*(row for row in rows if len(row) == width), strict=True))
    labels, texts = [], []
    for number, cells in enumerate(columns, 1):
        if len(set(cells)) * 2 <= len(cells):
            labels += [str(number)] * any(map(str.strip, cells))
        elif not all(map(_NUMBER.fullmatch, cells)) and (width <= 2 or any(" " in cell for cell in cells)):
            texts.append(str(number))
    if len(texts) != 1 or len(labels) > 1:
        return Columns((), labels[0] if len(labels) == 1 else None)
    return Columns(tuple(texts), labels[0] if labels else None)


def _named_header(rows: Rows, start: int, wanted: Wanted) -> Layout | None:
    """The first row that names a column and is no record. No record may stand above it."""
    found = None
    for at in range(start, min(len(rows), HEAD_ROWS)):
        plain, roles = wanted.plain_roles_in(rows[at]), wanted.roles_in(rows[at])
        is_usual = at == start and roles == 2 and wanted.is_clearly_header(rows[at])
        if not (plain or is_usual) and _is_record(at, rows):
            break
        # Lines such as `Title,Tickets` may stand above a header, and give way only to a plainer one.
        stands_out = filled(rows[at - 1]) < filled(rows[at]) or wanted.is_clearly_header(rows[at])
        if (at == start and roles) or (roles == 2 and found is None and stands_out) or plain == 2:
            found = Layout(at, roles)
            if plain or roles == 2:
                break
    return found


def find_layout(rows: Rows, wanted: Wanted, no_header: bool) -> Layout:
    """`rows` are the first of a table, and not all blank."""
    first = next(at for at, row in enumerate(rows) if row)
    if no_header:
        return Layout(first, 0, False, _evident_columns(rows))
    width = mode([filled(row) for row in rows if row][::-1])

    def is_title(at: int) -> bool:
        is_alone = filled(rows[at]) == 1 and bool(rows[at][0].strip())
        is_set_off = width > 1 or not all(rows[at + 1 : at + 2])
        return not rows[at] or (is_alone and is_set_off and not wanted.plain_roles_in(rows[at]))

    start = next((at for at in range(min(len(rows), HEAD_ROWS)) if not is_title(at)), first)
    if width == 1 and not wanted.plain_roles_in(rows[start]):
        is_second_name = wanted.roles_in(rows[start]) and not wanted.roles_in(rows[first])
        start = (
            start if is_second_name else first
        )  # or else the first was a header with a blank line below it
    if found := _named_header(rows, start, wanted):
        return found
    if _is_record(start, rows):
        return Layout(start, 0, False, _evident_columns(rows[start:]))
    return Layout(start)
