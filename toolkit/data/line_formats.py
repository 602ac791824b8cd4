"""Formats with one record a line: plain text, fastText and JSON Lines."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import msgspec

from toolkit.data.batch import Batch
from toolkit.data.decoding import UNDECODABLE
from toolkit.runtime.errors import InputError

FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S*)\s*")

_decode_object = msgspec.json.Decoder(dict[str, Any]).decode
_BAD_JSON = (msgspec.DecodeError, UnicodeError, RecursionError)


def numbered(blocks: Iterable[list[str]], *, keep_blank: bool) -> Iterator[tuple[Sequence[int], list[str]]]:
    first = 1
    for lines in blocks:
        numbers: Sequence[int] = range(first, first + len(lines))
        first += len(lines)
        if not keep_blank and not all(map(str.strip, lines)):
            numbers = [number for number, line in zip(numbers, lines, strict=True) if line.strip()]
            lines = [line for line in lines if line.strip()]
        yield numbers, lines


def plain_batches(blocks: Iterable[list[str]]) -> Iterator[Batch]:
    for numbers, lines in numbered(blocks, keep_blank=True):
        yield Batch(["text"], [lines], numbers, has_header=False)


def fasttext_batches(blocks: Iterable[list[str]]) -> Iterator[Batch]:
    for numbers, lines in numbered(blocks, keep_blank=False):
        pieces = [FASTTEXT_LABEL.split(line) for line in lines]
        texts = ["".join(parts[::2]).strip() for parts in pieces]
        labels = [parts[1] if len(parts) == 3 else parts[1::2] or "" for parts in pieces]
        yield Batch(["text", "label"], [texts, labels], numbers, has_header=False)


def is_json_object(line: str) -> bool:
    return not json_objects([line])[1]


def json_objects(lines: list[str]) -> tuple[list[dict[str, Any]], dict[int, str]]:
    """An object for each line, which is empty where the line has an error."""
    objects, errors = [], {}
    for at, line in enumerate(lines):
        try:
            objects.append(_decode_object(line))
        except _BAD_JSON as error:
            objects.append({})
            errors[at] = UNDECODABLE if isinstance(error, UnicodeError) else f"is not a JSON object ({error})"
    return objects, errors


def _by_column(objects: list[dict[str, Any]], numbers: Sequence[int], errors: dict[int, str]) -> Batch:
    names = list(dict.fromkeys(chain.from_iterable(objects)))
    columns = [[record.get(name) for record in objects] for name in names]
    return Batch(names, columns, numbers, errors, objects=objects)


def json_lines_batches(blocks: Iterable[list[str]]) -> Iterator[Batch]:
    for numbers, lines in numbered(blocks, keep_blank=False):
        objects, errors = json_objects(lines)
        yield _by_column(objects, numbers, errors)


def json_array_batches(blocks: Iterable[list[str]]) -> Iterator[Batch]:
    try:
        objects = msgspec.json.decode("\n".join(chain.from_iterable(blocks)), type=list[dict[str, Any]])
    except _BAD_JSON as error:
        raise InputError(f"it is neither JSON Lines nor a JSON array of objects ({error}).") from error
    yield _by_column(objects, range(1, len(objects) + 1), {})
