"""Sources that are not one stream of text: Parquet, spreadsheets, folders and Hugging Face data sets."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from toolkit.data.batch import BATCH_ROWS, Batch, as_text
from toolkit.data.columns import Wanted, listing
from toolkit.data.decoding import open_bytes, text_blocks
from toolkit.data.grids import grid_batches
from toolkit.data.headers import SAMPLE_ROWS, find_layout
from toolkit.data.source import DataFile
from toolkit.runtime.errors import InputError, needs_extra

HUB_PREFIX = "hf:"

_FILES_A_BATCH = 256
_SYSTEM_FILES = (".", "thumbs.db", "desktop.ini", "__macosx")


def parquet_batches(stream: IO[bytes]) -> Iterator[Batch]:
    with needs_extra("tools"):
        import pyarrow as pa
        import pyarrow.parquet as pq
    try:
        file = pq.ParquetFile(
            stream if stream.seekable() else io.BytesIO(stream.read()), buffer_size=1 << 20, pre_buffer=False
        )
        first = 1
        for batch in file.iter_batches(BATCH_ROWS, use_threads=False):
            # Python's datetime has no nanoseconds.
            columns = [c.cast(pa.string()) if pa.types.is_temporal(c.type) else c for c in batch.columns]
            rows = range(first, first + len(batch))
            yield Batch(batch.schema.names, [column.to_pylist() for column in columns], rows)
            first = rows.stop
    except pa.ArrowException as error:
        raise InputError(f"it cannot be read as Parquet ({error}).") from error


def _sheet_cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    return as_text(int(value) if isinstance(value, float) and value.is_integer() else value) or ""


def _sheet_rows(cells: list[list]) -> list[list[str]]:
    rows = [[_sheet_cell(value) for value in row] for row in cells]
    return [row if "".join(row).strip() else [] for row in rows]


def spreadsheet_batches(
    stream: IO[bytes], wanted: Wanted, no_header: bool, notes: list[str]
) -> Iterator[Batch]:
    """The records of the one visible sheet whose header fits best."""
    with needs_extra("tools"):
        import python_calamine as calamine
    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
        sheets = {
            sheet.name: _sheet_rows(book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False))
            for sheet in book.sheets_metadata
            if sheet.visible == calamine.SheetVisibleEnum.Visible
        }
    except calamine.CalamineError as error:
        raise InputError(
            f"it cannot be read as a spreadsheet ({error}). If it is a zip archive of data files, unpack it."
        ) from error
    layouts = {
        name: find_layout(rows[:SAMPLE_ROWS], wanted, no_header)
        for name, rows in sheets.items()
        if any(rows[:SAMPLE_ROWS])
    }
    if not layouts:
        return
    most_roles = max(layout.roles for layout in layouts.values())
    best = [name for name, layout in layouts.items() if layout.roles == most_roles]
    if len(best) > 1 and most_roles:
        raise InputError(f"several sheets could hold the data: {listing(best)}. Save one on its own.")
    chosen = max(best, key=lambda name: len(sheets[name]))
    if len(layouts) > 1:
        notes.append(
            f"Read the sheet {chosen!r}, and not {listing(name for name in layouts if name != chosen)}."
        )
    yield from grid_batches(sheets[chosen], [], layouts[chosen], notes)


def _entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.lower().startswith(_SYSTEM_FILES))


def _file_text(file: DataFile, notes: list[str]) -> str:
    with open_bytes(file) as stream:
        return "".join(text_blocks(stream, file.encoding, notes)).removesuffix("\n")


def folder_batches(folder: Path, encoding: str | None, notes: list[str]) -> Iterator[Batch]:
    """One record a file, labelled with the subfolder that holds it."""
    files = []
    for entry in _entries(folder):
        if entry.is_dir():
            files += _entries(entry)
        elif entry.stem.lower() not in ("readme", "license", "licence"):
            files.append(entry)
    if nested := next(filter(Path.is_dir, files), None):
        raise InputError(f"{nested} is a folder inside a class. Name the folder that has one folder a class.")
    for start in range(0, len(files), _FILES_A_BATCH):
        paths = [file.relative_to(folder) for file in files[start : start + _FILES_A_BATCH]]
        texts, errors = [""] * len(paths), {}
        for at, path in enumerate(paths):
            try:
                texts[at] = _file_text(DataFile(folder / path, encoding), notes)
            except (InputError, OSError, EOFError, UnicodeError) as error:
                errors[at] = f"cannot be read: {str(error).rstrip('.')}"
        names = [path.as_posix() for path in paths]
        labels = [path.parent.name for path in paths]
        yield Batch(["file", "text", "label"], [names, texts, labels], names, errors, has_header=False)


def hub_batches(address: str) -> Iterator[Batch]:
    """The records of `hf:NAME[:SPLIT[:CONFIG]]`, with class numbers turned into their names."""
    with needs_extra("teacher"):
        import datasets
    name, split, config = [*address.removeprefix(HUB_PREFIX).split(":", 2), "", ""][:3]
    try:
        splits = datasets.load_dataset(name, config or None, streaming=True)
    except Exception as error:  # the library passes on the errors of its HTTP client and file readers
        raise InputError(f"the data set cannot be opened ({error}).") from error
    if split not in splits and (split or len(splits) != 1):
        raise InputError(f"name one of the splits {listing(splits)}, as in {HUB_PREFIX}{name}:SPLIT.")
    data = splits[split or next(iter(splits))]
    first = 1
    for columns in data.iter(BATCH_ROWS):
        for column, feature in (data.features or {}).items():
            if isinstance(feature, datasets.ClassLabel):
                columns[column] = list(map(dict(enumerate(feature.names)).get, columns[column]))
        rows = range(first, first + len(next(iter(columns.values()))))
        yield Batch(list(columns), list(columns.values()), rows)
        first = rows.stop
