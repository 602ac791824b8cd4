"""Tell a source's format, and read it into batches."""

import csv
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from toolkit.data import json_formats, line_formats, stores
from toolkit.data.batch import Batch
from toolkit.data.columns import Wanted
from toolkit.data.decoding import line_blocks, open_bytes
from toolkit.data.delimited import SEPARATORS, delimited_batches
from toolkit.data.source import DataFile
from toolkit.runtime.errors import InputError

SEPARATOR_BY_SUFFIX = {".csv": ",", ".tsv": "\t", ".tab": "\t"}

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_JSON_OPENING = re.compile(
    r"\s*(\[|\{.*[{\[,]\s*$)"
)  # of an array, or of an object that goes on in the next line
_PARQUET_MAGIC = b"PAR1\x15"
_SPREADSHEET_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_MOST_HEADER_CHARS = 10_000


@contextmanager
def naming(file: DataFile) -> Iterator[None]:
    """Report whatever goes wrong with a source as an InputError that starts with its name."""
    name = file.name
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except FileNotFoundError as error:
        raise InputError(f"{name}: there is no such file or folder.") from error
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise InputError(f"{name}: it cannot be read ({error}).") from error


def _starts_table(line: str, wanted: Wanted, no_header: bool) -> bool:
    if wanted.asked.text or wanted.asked.label or wanted.needs_labels:
        return True
    return not no_header and any(
        wanted.is_clearly_header(next(csv.reader([line[:_MOST_HEADER_CHARS]], delimiter=separator)))
        for separator in SEPARATORS
        if separator in line and "\0" not in line
    )


def _text_batches(
    blocks: Iterator[list[str]], file: DataFile, wanted: Wanted, notes: list[str]
) -> Iterator[Batch]:
    """Go by the suffix, or where that says nothing, by the first line."""
    suffix, head = Path(str(file).lower().removesuffix(".gz")).suffix, next(blocks, [])
    first = next(filter(str.strip, head), "")
    blocks = chain([head] if head else [], blocks)
    (record,), not_json = json_formats.json_objects([first])
    opens_document = first.strip() in ("{", "[") and suffix not in (".txt", *SEPARATOR_BY_SUFFIX)
    if opens_document or (suffix in _JSON_SUFFIXES and not_json and _JSON_OPENING.match(first)):
        return json_formats.json_document_batches(blocks, wanted)
    if suffix in _JSON_SUFFIXES or not not_json:
        return json_formats.json_lines_batches(blocks, record, wanted)
    if first.startswith("__label__") or (
        suffix not in SEPARATOR_BY_SUFFIX and line_formats.FASTTEXT_LABEL.search(first)
    ):
        return line_formats.fasttext_batches(blocks)
    if suffix in SEPARATOR_BY_SUFFIX or _starts_table(first, wanted, file.no_header):
        return delimited_batches(blocks, wanted, SEPARATOR_BY_SUFFIX.get(suffix, ","), file.no_header, notes)
    return line_formats.plain_batches(blocks)


def read_batches(file: DataFile, wanted: Wanted, notes: list[str]) -> Iterator[Batch]:
    """Whatever was decided about the file, and should be told, is added to `notes`."""
    if str(file).startswith(stores.HUB_PREFIX):
        yield from stores.hub_batches(str(file))
    elif not file.is_piped and Path(file.path).is_dir():
        yield from stores.folder_batches(Path(file.path), file.encoding, notes)
    else:
        with open_bytes(file) as stream:
            start = stream.peek(len(_PARQUET_MAGIC))
            if start.startswith(_PARQUET_MAGIC):
                yield from stores.parquet_batches(stream)
            elif start.startswith(_SPREADSHEET_MAGIC):
                yield from stores.spreadsheet_batches(stream, wanted, file.no_header, notes)
            else:
                yield from _text_batches(line_blocks(stream, file.encoding, notes), file, wanted, notes)
