"""Write results beside the user's own columns, as JSON Lines, CSV or TSV."""

import csv
import io
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import msgspec

from toolkit.data.columns import listing
from toolkit.data.dataset import Dataset
from toolkit.data.formats import SEPARATOR_BY_SUFFIX
from toolkit.data.reading import Chunk
from toolkit.data.source import STANDARD_INPUT
from toolkit.runtime.bundle.atomic import atomic_file
from toolkit.runtime.errors import InputError

_UNWRITTEN_SUFFIXES = (".xlsx", ".xls", ".ods", ".parquet", ".gz")
_FORMULA = re.compile(r"(?![-+]?\d+(\.\d+)?([eE][-+]?\d+)?\Z)(\s*[-+=@]|[\t\r])")
_FORMULA_AFTER_NUL = re.compile(r"\0[-+=@\s]")

_json = msgspec.json.Encoder(enc_hook=lambda value: value.tolist())  # the hook is for NumPy's numbers


def _side_by_side(chunk: Chunk, results: Mapping[str, Sequence[Any]]) -> dict[str, Sequence[Any]]:
    """The user's columns, then ours. One of theirs that has a name of ours gets `input_` in front."""
    ours = {"error", *map(str.casefold, results)}
    columns: dict[str, Sequence[Any]] = {}
    for name, column in chunk.columns.items():
        new = name
        while new.casefold() in ours or (new != name and new in chunk.columns):
            new = f"input_{new}"
        columns[new] = column
    columns.update(results)
    if any(len(column) != len(chunk) for column in columns.values()):
        raise ValueError("Every result column needs one value for each record.")
    return columns


@lru_cache(maxsize=16)
def row_type(names: tuple[str, ...]) -> Callable[..., object]:
    """Makes a row that encodes as an object with these keys, several times faster than a dict would be made."""
    renamed = {f"field{place}": name for place, name in enumerate(names)}
    try:
        return msgspec.defstruct("Row", list(renamed), rename=renamed, gc=False)
    except ValueError:  # a struct's key cannot hold a quote, a backslash or a control character
        return lambda *values: dict(zip(names, values, strict=True))


def _spreadsheet_cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return _json.encode(value).decode() if isinstance(value, dict | list | tuple | msgspec.Struct) else value


def _spreadsheet_column(column: Sequence[Any]) -> Iterable[object]:
    """Nested values as JSON, and an apostrophe before any text that a spreadsheet would run as a formula."""
    kinds = set(map(type, column))
    is_safe = kinds <= {int, float, type(None)} or (
        kinds == {str} and not _FORMULA_AFTER_NUL.search("\0" + "\0".join(column))
    )
    return column if is_safe else map(_spreadsheet_cell, column)


class ResultWriter:
    """Writes each chunk at once, so that a reader at the other end of a pipe need not wait."""

    def __init__(self, stream: IO[bytes], separator: str | None) -> None:
        self._stream = stream
        self._separator = separator
        self._header: list[str] = []

    def write(self, chunk: Chunk, results: Mapping[str, Sequence[Any]]) -> None:
        """Write one line for each record. `results` holds columns as long as the chunk."""
        columns = _side_by_side(chunk, results)
        if self._separator:
            self._stream.write(self._table(columns, len(chunk), self._separator).encode())
        else:
            self._stream.write(_json.encode_lines(map(row_type(tuple(columns)), *columns.values())))
        self._stream.flush()

    def _table(self, columns: dict[str, Sequence[Any]], rows: int, separator: str) -> str:
        text = io.StringIO()
        writer = csv.writer(text, delimiter=separator)
        if not self._header:
            self._header = list(dict.fromkeys([*columns, "error"]))
            text.write("\ufeff")  # without it, Excel reads UTF-8 as the local code page
            writer.writerow(map(_spreadsheet_cell, self._header))
        if late := [name for name in columns if name not in self._header]:
            raise InputError(
                f"The field {listing(late)} first appears after the header is written. Write .jsonl instead."
            )
        cells = (_spreadsheet_column(columns.get(name, [None] * rows)) for name in self._header)
        writer.writerows(zip(*cells, strict=True))
        return text.getvalue()


@contextmanager
def open_results(path: str | Path | None) -> Iterator[ResultWriter]:
    """Write to standard output, or to a file that takes the place of `path` once all is written."""
    if path is None or str(path) == STANDARD_INPUT:
        sys.stdout.flush()
        yield ResultWriter(sys.stdout.buffer, None)
        return
    suffix = Path(path).suffix.lower()
    if suffix in _UNWRITTEN_SUFFIXES:
        raise InputError(f"Results cannot be written as {suffix}. Name a .jsonl, .csv or .tsv file.")
    with atomic_file(path) as draft, draft.open("wb") as stream:
        yield ResultWriter(stream, SEPARATOR_BY_SUFFIX.get(suffix))


def write_csv(data: Dataset, path: str | Path) -> None:
    """Write `text` and `label` columns, unescaped, so that `read_labelled` gives the same rows back."""
    with atomic_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *zip(data.texts, map(str, data.labels), strict=True)])
