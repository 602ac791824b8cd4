"""Tell a source's format, and read it into batches."""

import csv
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from toolkit.data import line_formats, stores
from toolkit.data.batch import Batch
from toolkit.data.columns import Wanted
from toolkit.data.decoding import STANDARD_INPUT, line_blocks, open_bytes
from toolkit.data.delimited import SEPARATORS, delimited_batches
from toolkit.runtime.errors import InputError

SEPARATOR_BY_SUFFIX = {".csv": ",", ".tsv": "\t", ".tab": "\t"}

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_PARQUET_MAGIC = b"PAR1\x15"
_SPREADSHEET_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_MOST_HEADER_CHARS = 10_000


@contextmanager
def naming(source: str | Path) -> Iterator[None]:
    """Report whatever goes wrong with a source as an InputError that starts with its name."""
    name = "Standard input" if str(source) == STANDARD_INPUT else source
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except FileNotFoundError as error:
        raise InputError(f"{name}: there is no such file or folder.") from error
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise InputError(f"{name}: it cannot be read ({error}).") from error


def _starts_table(line: str, wanted: Wanted) -> bool:
    if wanted.asked.text or wanted.asked.label or wanted.needs_labels:
        return True
    return any(
        wanted.is_clearly_header(next(csv.reader([line[:_MOST_HEADER_CHARS]], delimiter=separator)))
        for separator in SEPARATORS
        if separator in line and "\0" not in line
    )


def _text_batches(blocks: Iterator[list[str]], suffix: str, wanted: Wanted) -> Iterator[Batch]:
    """Go by the suffix, or where that says nothing, by the first line."""
    head = next(blocks, [])
    first = next(filter(str.strip, head), "")
    blocks = chain([head] if head else [], blocks)
    if suffix in _JSON_SUFFIXES and first.lstrip().startswith("["):
        return line_formats.json_array_batches(blocks)
    if suffix in _JSON_SUFFIXES or line_formats.is_json_object(first):
        return line_formats.json_lines_batches(blocks)
    if first.startswith("__label__") or (
        suffix not in SEPARATOR_BY_SUFFIX and line_formats.FASTTEXT_LABEL.search(first)
    ):
        return line_formats.fasttext_batches(blocks)
    if suffix in SEPARATOR_BY_SUFFIX or _starts_table(first, wanted):
        return delimited_batches(blocks, wanted, SEPARATOR_BY_SUFFIX.get(suffix, ","))
    return line_formats.plain_batches(blocks)


def read_batches(source: str | Path, wanted: Wanted) -> Iterator[Batch]:
    if str(source).startswith(stores.HUB_PREFIX):
        yield from stores.hub_batches(str(source))
    elif str(source) != STANDARD_INPUT and Path(source).is_dir():
        yield from stores.folder_batches(Path(source))
    else:
        with open_bytes(source) as stream:
            start = stream.peek(len(_PARQUET_MAGIC))
            if start.startswith(_PARQUET_MAGIC):
                yield from stores.parquet_batches(stream)
            elif start.startswith(_SPREADSHEET_MAGIC):
                yield from stores.spreadsheet_batches(stream, wanted)
            else:
                suffix = Path(str(source).lower().removesuffix(".gz")).suffix
                yield from _text_batches(line_blocks(stream), suffix, wanted)
