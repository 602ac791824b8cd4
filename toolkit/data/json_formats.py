"""JSON: one object a line, or one document that holds the rows."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import msgspec

from toolkit.data.batch import Batch
from toolkit.data.columns import Wanted, listing
from toolkit.data.decoding import UNDECODABLE
from toolkit.data.labelling_tools import flattened, is_label_studio
from toolkit.data.line_formats import numbered
from toolkit.runtime.errors import InputError

Record = dict[str, Any]

_decode_object = msgspec.json.Decoder(Record).decode
_BAD_JSON = (msgspec.DecodeError, UnicodeError, RecursionError)


def json_objects(lines: list[str]) -> tuple[list[Record], dict[int, str]]:
    """An object for each line, which is empty where the line has an error."""
    objects, errors = [], {}
    for at, line in enumerate(lines):
        try:
            objects.append(_decode_object(line))
        except _BAD_JSON as error:
            objects.append({})
            errors[at] = UNDECODABLE if isinstance(error, UnicodeError) else f"is not a JSON object ({error})"
    return objects, errors


def _by_column(
    objects: list[Record], numbers: Sequence[int], errors: dict[int, str], wanted: Wanted
) -> Batch:
    records, unlabelled = flattened(objects, wanted)
    names = list(dict.fromkeys(chain.from_iterable(records)))
    columns = [[record.get(name) for record in records] for name in names]
    return Batch(names, columns, numbers, errors, objects=records, unlabelled=unlabelled)


def _all(kind: type, values: Iterable[Any]) -> bool:
    return all(isinstance(value, kind) for value in values)


def _rows_in(document: Record, wanted: Wanted) -> list[Record] | None:
    """The rows of an object that holds many, in any of the ways in which pandas writes them, or under one key."""
    values = list(document.values())
    if not values or is_label_studio(document):
        return None
    names, data = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(data, list) and _all(list, data):
        return [dict(zip(map(str, names), row, strict=False)) for row in data]
    lists = {
        key: value
        for key, value in document.items()
        if isinstance(value, list) and value and _all(dict, value)
    }
    if len(lists) > 1:
        raise InputError(f"it holds several lists of rows: {listing(lists)}. Save one on its own.")
    if lists:
        return lists.popitem()[1]
    if _all(list, values) and len(set(map(len, values))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if not _all(dict, values):
        return None
    if wanted.roles_in(list(values[0])) > wanted.roles_in(list(document)):
        return values
    index = dict.fromkeys(chain.from_iterable(values))
    return [{name: column.get(row) for name, column in document.items()} for row in index]


def json_document_batches(blocks: Iterable[list[str]], wanted: Wanted) -> Iterator[Batch]:
    try:
        document = msgspec.json.decode("\n".join(chain.from_iterable(blocks)))
    except _BAD_JSON as error:
        cause = (
            UNDECODABLE if isinstance(error, UnicodeError) else f"is neither JSON nor JSON Lines ({error})"
        )
        raise InputError(f"it {cause}.") from error
    rows = document
    if isinstance(document, dict):
        rows = None if _is_record(document, wanted) else _rows_in(document, wanted)
        rows = [document] if rows is None else rows
    if not isinstance(rows, list) or not _all(dict, rows):
        raise InputError(
            'it is valid JSON, but its rows are not objects such as {"text": ..., "label": ...}.'
        )
    yield _by_column(rows, range(1, len(rows) + 1), {}, wanted)


def _is_record(found: Record, wanted: Wanted) -> bool:
    """Whether an object has a text of its own. A data set's `description` or `title` is not that."""
    plain = [name for name, value in found.items() if not isinstance(value, dict | list)]
    return len(plain) == len(found) or is_label_studio(found) or bool(wanted.plain_roles_in(plain))


def json_lines_batches(blocks: Iterator[list[str]], first: Record, wanted: Wanted) -> Iterator[Batch]:
    """`first` is the first line's object. If that may hold all the rows, it does so if it is the only line."""
    head: list[list[str]] = []
    if not _is_record(first, wanted):
        for block in blocks:
            head.append(block)
            if sum(bool(line.strip()) for lines in head for line in lines) > 1:
                break
        else:
            yield from json_document_batches(head, wanted)
            return
    for numbers, lines in numbered(chain(head, blocks), keep_blank=False):
        objects, errors = json_objects(lines)
        yield _by_column(objects, numbers, errors, wanted)
