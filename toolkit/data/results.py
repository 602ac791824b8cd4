"""Write results beside the user's own columns, as JSON Lines, CSV or TSV."""

import csv
import io
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import starmap
from operator import attrgetter
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np

from toolkit.data.columns import listing
from toolkit.data.dataset import Dataset
from toolkit.data.formats import SEPARATOR_BY_SUFFIX
from toolkit.data.reading import Chunk
from toolkit.data.source import STANDARD_INPUT
from toolkit.runtime.bundle.atomic import atomic_file
from toolkit.runtime.errors import InputError
from toolkit.runtime.prediction import Prediction, probabilities_of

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


def _scores(predictions: Sequence[Prediction], top_k: int | None) -> list[Any]:
    label_sets = set(map(attrgetter("classes"), predictions))  # each cloze question has its own
    if len(label_sets) != 1:
        return [dict(prediction.top(top_k)) if top_k else prediction.scores for prediction in predictions]
    classes, probabilities = label_sets.pop(), probabilities_of(predictions)
    if not top_k:
        return list(starmap(row_type(classes), probabilities.tolist()))
    best = np.argsort(-probabilities, axis=1, kind="stable")[:, :top_k]
    names, values = np.array(classes, object)[best], np.take_along_axis(probabilities, best, axis=1)
    return list(map(dict, map(zip, names.tolist(), values.tolist())))


def result_columns(predictions: Sequence[Prediction], top_k: int | None) -> dict[str, list[Any]]:
    """`top_k` keeps only the best scores."""
    return {
        name: _scores(predictions, top_k) if name == "scores" else list(map(attrgetter(name), predictions))
        for name in Prediction.FIELDS
    }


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

    def write(self, chunk: Chunk, results: Mapping[str, Sequence[Any]], may_fail: bool = True) -> None:
        """One line for each record. `results` holds columns as long as the chunk. If later records `may_fail`,
        a table gets an `error` column.
        """
        columns = _side_by_side(chunk, results)
        if self._separator:
            self._stream.write(self._table(columns, len(chunk), self._separator, may_fail).encode())
        else:
            self._stream.write(_json.encode_lines(map(row_type(tuple(columns)), *columns.values())))
        self._stream.flush()

    def _table(self, columns: dict[str, Sequence[Any]], rows: int, separator: str, may_fail: bool) -> str:
        text = io.StringIO()
        writer = csv.writer(text, delimiter=separator)
        if not self._header:
            self._header = list(dict.fromkeys([*columns, *["error"] * may_fail]))
            text.write("\ufeff")  # without it, Excel reads UTF-8 as the local code page
            writer.writerow(map(_spreadsheet_cell, self._header))
        if late := [name for name in columns if name not in self._header]:
            raise InputError(
                f"The field {listing(late)} first appears after the header is written. Write .jsonl instead."
            )
        cells = (_spreadsheet_column(columns.get(name, [None] * rows)) for name in self._header)
        writer.writerows(zip(*cells, strict=True))
        return text.getvalue()


def check_results_name(path: str | Path) -> None:
    if (suffix := Path(path).suffix.lower()) in _UNWRITTEN_SUFFIXES:
        raise InputError(f"Results cannot be written as {suffix}. Name a .jsonl, .csv or .tsv file.")


@contextmanager
def open_results(path: str | Path | None) -> Iterator[ResultWriter]:
    """Write to standard output, or to a file that takes the place of `path` once all is written."""
    if path is None or str(path) == STANDARD_INPUT:
        sys.stdout.flush()
        yield ResultWriter(sys.stdout.buffer, None)
        return
    check_results_name(path)
    with atomic_file(path) as draft, draft.open("wb") as stream:
        yield ResultWriter(stream, SEPARATOR_BY_SUFFIX.get(Path(path).suffix.lower()))


def write_table(path: str | Path, columns: Mapping[str, Sequence[Any]]) -> None:
    """All at once. It may have no rows."""
    with open_results(path) as writer:
        writer.write(Chunk([""] * len(next(iter(columns.values())))), columns, may_fail=False)


def write_csv(data: Dataset, path: str | Path) -> None:
    """Write `text` and `label` columns, unescaped, so that `read_labelled` gives the same rows back."""
    with atomic_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *zip(data.texts, map(str, data.labels), strict=True)])
