"""The one reader behind every command: whole for training, in chunks for prediction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from toolkit.data.batch import Batch, as_text, place, unique
from toolkit.data.columns import Columns, Wanted, listing, no_column
from toolkit.data.dataset import Dataset
from toolkit.data.decoding import UNDECODABLE, is_decoded
from toolkit.data.formats import naming, read_batches
from toolkit.data.labels import as_label, check_labels
from toolkit.runtime.errors import InputError


@dataclass(frozen=True)
class Chunk:
    """Consecutive records. One that could not be read has an empty text and an entry in `errors`."""

    texts: list[str]
    columns: dict[str, list[Any]] = field(default_factory=dict)  # all of the user's; none for plain lines
    errors: dict[int, str] = field(default_factory=dict)  # by position in this chunk

    def __len__(self) -> int:
        return len(self.texts)


def _refuse_undecoded(column: list[Any], errors: dict[int, str]) -> None:
    try:
        if is_decoded("".join(column)):
            return
    except TypeError:  # typed cells come from formats whose own reader checks the encoding
        return
    for at, cell in enumerate(column):
        if not is_decoded(cell):
            errors.setdefault(at, UNDECODABLE)
            column[at] = cell.encode(errors="replace").decode()


def _cells(batch: Batch, name: str) -> list[Any]:
    return batch.columns[batch.names.index(name)] if name in batch.names else [None] * len(batch.rows)


def _joined(batch: Batch, names: list[str]) -> list[str]:
    """Each record's text. What is wrong with a record goes into the batch's errors."""
    columns = [_cells(batch, name) for name in names]
    if any(set(map(type, column)) - {str} for column in columns):
        columns = [list(map(as_text, column)) for column in columns]
        for name, column in zip(names, columns, strict=True):
            for at in [at for at, cell in enumerate(column) if cell is None]:
                batch.errors.setdefault(at, f"has something other than text in {name!r}")
                column[at] = ""
        for at, record in enumerate(batch.objects):
            if record.keys().isdisjoint(names):
                batch.errors.setdefault(at, f"has no {names[0]!r} field")
    texts = list(columns[0] if len(columns) == 1 else map("\n".join, zip(*columns, strict=True)))
    for at in batch.errors:
        texts[at] = ""
    return texts


def _read(source: str | Path, wanted: Wanted) -> Iterator[tuple[Batch, list[str], list[str]]]:
    """Batches, each with the names of its text columns and its texts."""
    names: list[str] = []
    for batch in read_batches(source, wanted):
        if not batch.has_header and (wanted.asked.text or wanted.asked.label):
            raise InputError("it has no named columns. Leave out --text-column and --label-column.")
        if not names and batch.names:
            names = wanted.text(batch.names) if batch.has_header else ["text"]
        for column in batch.columns:
            _refuse_undecoded(column, batch.errors)
        yield batch, names, _joined(batch, names or ["text"])


def _problem(batch: Batch, at: int) -> str:
    return f"{place(batch.rows[at])} {batch.errors[at]}."


def _read_whole(source: str | Path, wanted: Wanted, *, with_labels: bool) -> Dataset:
    """Every record, or an error. The labels are an empty list if they are not needed and there are none."""
    texts: list[str] = []
    labels: list[str] = []
    rows: list[int | str] = []
    label_column = None
    with naming(source):
        for batch, text_columns, batch_texts in _read(source, wanted):
            if batch.errors:
                raise InputError(_problem(batch, min(batch.errors)))
            texts += batch_texts
            if with_labels and batch.names:
                label_column = label_column or wanted.label(batch.names, text_columns)
                if wanted.needs_labels and not label_column:
                    raise no_column("label", batch.names)
                labels += map(as_label, _cells(batch, label_column or ""), batch.rows)
                rows += batch.rows
        if not texts:
            raise InputError("it has no rows.")
        if wanted.needs_labels and not any(map(str.strip, texts)):
            raise InputError(f"every text in {listing(text_columns)} is empty. Choose with --text-column.")
        if wanted.needs_labels or any(labels):
            check_labels(labels, rows)
        else:
            labels = []
    return Dataset(texts, labels, *((tuple(text_columns), label_column) if batch.has_header else ((), None)))


def _wanted(
    text: Sequence[str], label: str | None, remembered: Columns | None, *, needs_labels: bool = False
) -> Wanted:
    asked = Columns((text,) if isinstance(text, str) else tuple(text or ()), label)
    return Wanted(asked, remembered or Columns(), needs_labels)


def read_labelled(
    source: str | Path,
    text_columns: Sequence[str] = (),
    label_column: str | None = None,
    *,
    remembered: Columns | None = None,
) -> Dataset:
    """Read texts and labels from a file, a folder, `-` or `hf:NAME`. Text columns are joined by newlines."""
    wanted = _wanted(text_columns, label_column, remembered, needs_labels=True)
    return _read_whole(source, wanted, with_labels=True)


def read_maybe_labelled(
    source: str | Path,
    text_columns: Sequence[str] = (),
    label_column: str | None = None,
    *,
    remembered: Columns | None = None,
) -> tuple[list[str], list[str] | None]:
    """Read texts, and their labels if the source has any."""
    data = _read_whole(source, _wanted(text_columns, label_column, remembered), with_labels=True)
    return data.texts, data.labels or None


def read_texts(
    source: str | Path, text_columns: Sequence[str] = (), *, remembered: Columns | None = None
) -> list[str]:
    """Read texts, whatever state the labels are in."""
    return _read_whole(source, _wanted(text_columns, None, remembered), with_labels=False).texts


def read_records(
    source: str | Path,
    text_columns: Sequence[str] = (),
    *,
    remembered: Columns | None = None,
    chunk_rows: int = 1024,
) -> Iterator[Chunk]:
    """Stream every record, readable or not, in chunks of at most `chunk_rows`, without waiting to fill one."""
    if chunk_rows < 1:
        raise InputError(f"A chunk needs at least one row, not {chunk_rows}.")
    with naming(source):
        for batch, _, texts in _read(source, _wanted(text_columns, None, remembered)):
            is_plain = not batch.has_header and len(batch.names) == 1
            columns = {} if is_plain else dict(zip(unique(batch.names), batch.columns, strict=True))
            for start in range(0, len(texts), chunk_rows):
                stop = start + chunk_rows
                yield Chunk(
                    texts[start:stop],
                    {name: column[start:stop] for name, column in columns.items()},
                    {at - start: _problem(batch, at) for at in batch.errors if start <= at < stop},
                )
