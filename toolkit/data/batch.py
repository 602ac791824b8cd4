"""What every format is read into: some rows of a table, held by column."""

import datetime
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from toolkit.data.columns import Columns

BATCH_ROWS = 4096


@dataclass(frozen=True)
class Batch:
    names: list[str]  # as written, so possibly repeated
    columns: list[list[Any]]
    rows: Sequence[int | str]  # where each record is: a row number, or a file's name
    errors: dict[int, str] = field(default_factory=dict)  # by position; such a record still has cells
    has_header: bool = True  # if not, the names are ours
    unlabelled: dict[int, str] = field(
        default_factory=dict
    )  # by position, why a labelling tool gave no label
    evident: Columns | None = None  # in a table without a header, the columns that leave no doubt
    objects: Sequence[dict[str, Any]] = ()  # the records of JSON, in which a field may be absent


def place(row: int | str) -> str:
    return f"row {row}" if isinstance(row, int) else repr(row)


def unique(names: Iterable[str]) -> list[str]:
    """Number the repeats among column names."""
    seen: dict[str, None] = {}
    for name in names:
        candidate, copy = name, 1
        while candidate in seen:
            copy += 1
            candidate = f"{name} ({copy})"
        seen[candidate] = None
    return list(seen)


def as_text(value: object) -> str | None:
    """A typed cell as it would be written, or None if it is no single value."""
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    is_single = isinstance(value, int | float | Decimal | datetime.date | datetime.time | datetime.timedelta)
    return str(value) if is_single else None
