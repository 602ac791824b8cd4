"""The one reader behind every command: whole for training, in chunks for prediction."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, Literal, NamedTuple

from toolkit.data.batch import Batch, as_text, place, unique
from toolkit.data.columns import Columns, Wanted, listing, no_column
from toolkit.data.dataset import Dataset
from toolkit.data.decoding import UNDECODABLE, is_decoded
from toolkit.data.formats import naming, read_batches
from toolkit.data.labels import check_labels, flagged, labels_in, one_each
from toolkit.data.source import DataFile, LabelColumn, Place
from toolkit.runtime.errors import InputError

Labels = Literal["required", "optional", "ignored"]


@dataclass(frozen=True)
class Chunk:
    """Consecutive records. One that could not be read has an empty text and an entry in `errors`."""

    texts: list[str]
    columns: dict[str, list[Any]] = field(default_factory=dict)  # all of the user's; none for plain lines
    errors: dict[int, str] = field(default_factory=dict)  # by position in this chunk
    notes: tuple[str, ...] = ()  # what was left out or decided in reading the file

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


def _read(
    file: DataFile, wanted: Wanted, notes: list[str]
) -> Iterator[tuple[Batch, Wanted, list[str], list[str]]]:
    """Batches, each with what is wanted of its columns, the names of its text columns, and its texts."""
    names: list[str] = []
    for batch in read_batches(file, wanted, notes):
        is_table = batch.has_header or batch.evident is not None
        if not is_table and (wanted.asked.text or wanted.asked.label):
            raise InputError("it has no named columns. Leave out --text-column and --label-column.")
        if not names and batch.names:
            wanted = wanted if batch.evident is None else wanted.by_number(batch.names, batch.evident)
            names = wanted.text(batch.names) if is_table else ["text"]
            if batch.evident is not None:
                label = f", and the label {' and '.join(wanted.asked.labels)}" if wanted.asked.label else ""
                notes.append(f"There is no header: the text is {' and '.join(names)}{label}.")
        for column in batch.columns:
            _refuse_undecoded(column, batch.errors)
        yield batch, wanted, names, _joined(batch, names or ["text"])


def _problem(batch: Batch, at: int) -> str:
    return f"{place(batch.rows[at])} {batch.errors[at]}."


class _Row(NamedTuple):
    place: int | str
    text: str
    labels: list[str]
    unlabelled: str | None  # why a labelling tool gave it no label


def _labelled(rows: list[_Row], notes: list[str]) -> list[_Row]:
    for reason in dict.fromkeys(row.unlabelled for row in rows if row.unlabelled):
        places = [row.place for row in rows if row.unlabelled == reason]
        notes.append(f"Left out {len(places):,} row(s) that were {reason}: {listing(places)}.")
    if not (kept := [row for row in rows if not row.unlabelled]):
        raise InputError(f"every row was {rows[0].unlabelled}, so there is no label to learn.")
    return kept


def _labels_of(batch: Batch, names: list[str], wanted: Wanted, separator: str | None) -> Iterable[list[str]]:
    columns = [
        [None if at in batch.unlabelled else x for at, x in enumerate(_cells(batch, name))] for name in names
    ]
    if len(names) > 1:
        return map(
            flagged, zip(*columns, strict=True), batch.rows, repeat(list(map(wanted.as_trained, names)))
        )
    return map(labels_in, columns[0], batch.rows, repeat(separator)) if names else repeat([])


def _final_labels(rows: list[_Row], found: Columns) -> list[Any]:
    """A list for each row if the model or any row has several, and otherwise one label."""
    labels, places = [row.labels for row in rows], [row.place for row in rows]
    explicit = bool(found.label_separator) or len(found.labels) > 1
    several = (
        (explicit or any(len(own) > 1 for own in labels)) if found.multi_label is None else found.multi_label
    )
    final = labels if several else one_each(labels, places)
    check_labels(labels, places, already_cut=explicit)
    return final


def _read_whole(source: Place, wanted: Wanted, *, with_labels: bool) -> Dataset:
    """Every record, or an error. The labels are an empty list if they are not needed and there are none."""
    file, notes, label_columns = DataFile.of(source), list[str](), list[str]()
    separator = file.label_separator or wanted.remembered.label_separator
    rows: list[_Row] = []
    with naming(file):
        for batch, chosen, text_columns, texts in _read(file, wanted, notes):
            if batch.errors:
                raise InputError(_problem(batch, min(batch.errors)))
            if with_labels and batch.names and len(batch.unlabelled) < len(texts):
                label_columns = label_columns or chosen.labels(batch.names, text_columns)
                if wanted.needs_labels and not label_columns:
                    raise no_column("label", batch.names)
            labels = _labels_of(batch, label_columns, wanted, separator)
            rows += map(_Row, batch.rows, texts, labels, map(batch.unlabelled.get, range(len(texts))))
        if not rows:
            raise InputError("it has no rows.")
        if wanted.needs_labels and not any(row.text.strip() for row in rows):
            raise InputError(f"every text in {listing(text_columns)} is empty. Choose with --text-column.")
        label = tuple(label_columns) if len(label_columns) > 1 else next(iter(label_columns), None)
        found, final = Columns(tuple(text_columns), label, separator, wanted.remembered.multi_label), []
        if wanted.needs_labels or any(row.labels for row in rows):
            final = _final_labels(rows := _labelled(rows, notes), found)
    found = found if batch.has_header else Columns()
    return Dataset([row.text for row in rows], final, found.text, found.label, _told(file, notes), separator)


def _told(file: DataFile, notes: list[str]) -> tuple[str, ...]:
    """The notes so far, once each, which are then forgotten."""
    lines = tuple(f"{file.name}: {note}" for note in dict.fromkeys(notes))
    notes.clear()
    return lines


def read_table(
    source: Place,
    text_columns: Sequence[str],
    label_column: LabelColumn,
    remembered: Columns | None,
    labels: Labels,
) -> Dataset:
    """Texts, and labels as far as they are asked for."""
    wanted = _wanted(
        text_columns,
        None if labels == "ignored" else label_column,
        remembered,
        needs_labels=labels == "required",
    )
    return _read_whole(source, wanted, with_labels=labels != "ignored")


def _wanted(
    text: Sequence[str], label: LabelColumn, remembered: Columns | None, *, needs_labels: bool = False
) -> Wanted:
    asked = Columns(
        (text,) if isinstance(text, str) else tuple(map(str, text or ())),
        tuple(dict.fromkeys(map(str, [label] if isinstance(label, str | int) else label or ()))),
    )
    return Wanted(asked, remembered or Columns(), needs_labels)


def read_labelled(
    source: Place,
    text_columns: Sequence[str] = (),
    label_column: LabelColumn = None,
    *,
    remembered: Columns | None = None,
) -> Dataset:
    """Read texts and labels from a file, a folder, `-` or `hf:NAME`. Text columns are joined by newlines."""
    return read_table(source, text_columns, label_column, remembered, "required")


def read_maybe_labelled(
    source: Place,
    text_columns: Sequence[str] = (),
    label_column: LabelColumn = None,
    *,
    remembered: Columns | None = None,
) -> tuple[list[str], list[Any] | None]:
    """Read texts, and their labels if the source has any."""
    data = read_table(source, text_columns, label_column, remembered, "optional")
    return data.texts, data.labels or None


def read_texts(
    source: Place, text_columns: Sequence[str] = (), *, remembered: Columns | None = None
) -> list[str]:
    """Read texts, whatever state the labels are in."""
    return read_table(source, text_columns, None, remembered, "ignored").texts


def read_records(
    source: Place,
    text_columns: Sequence[str] = (),
    *,
    remembered: Columns | None = None,
    chunk_rows: int = 1024,
) -> Iterator[Chunk]:
    """Stream every record, readable or not, in chunks of at most `chunk_rows`, without waiting to fill one."""
    if chunk_rows < 1:
        raise InputError(f"A chunk needs at least one row, not {chunk_rows}.")
    file, notes = DataFile.of(source), list[str]()
    with naming(file):
        for batch, _, _, texts in _read(file, _wanted(text_columns, None, remembered), notes):
            is_plain = not batch.has_header and len(batch.names) == 1
            columns = {} if is_plain else dict(zip(unique(batch.names), batch.columns, strict=True))
            for start in range(0, len(texts), chunk_rows):
                stop = start + chunk_rows
                yield Chunk(
                    texts[start:stop],
                    {name: column[start:stop] for name, column in columns.items()},
                    {at - start: _problem(batch, at) for at in batch.errors if start <= at < stop},
                    _told(file, notes),
                )
