"""Labels stay as written, so the faults that would make a class of their own are refused."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress

from toolkit.data.batch import as_text, place
from toolkit.data.columns import listing
from toolkit.runtime.errors import InputError

_LONGEST_LABEL = 1000
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")
_SEPARATOR = re.compile(r"[,;|#\n]")
_ITEM = r"""(?:'([^']*)'|"([^"]*)"|(\d+)(?!\d))"""
_WRITTEN_LIST = re.compile(rf"\[\s*({_ITEM}[\s,]*)*\]")  # as pandas puts a list in a cell
_FLAGS = dict.fromkeys(("true", "yes", "y", "x"), 1.0) | dict.fromkeys(("false", "no", "n", ""), 0.0)


class Disputed(list[str]):
    """What different people chose for one text, which is not the same as its having several labels."""


def _as_label(value: object, row: int | str) -> str:
    """Accents have one form, however they were stored."""
    label = as_text(value)
    if label is None:
        raise InputError(f"{place(row)} has a {type(value).__name__} value where its label should be.")
    if len(label) > _LONGEST_LABEL:
        raise InputError(
            f"{place(row)} has a label of over {_LONGEST_LABEL:,} characters. Is --label-column right?"
        )
    return unicodedata.normalize("NFC", label)


def labels_in(cell: object, row: int | str, separator: str | None) -> list[str]:
    """A cell's distinct labels, of which an empty one has none."""
    if isinstance(cell, Disputed):
        raise InputError(f"{place(row)} has annotations that disagree ({listing(cell)}). Keep one of them.")
    if isinstance(cell, dict) and cell.keys() == {"choices"}:  # Label Studio's short export
        cell = cell["choices"]
    if isinstance(cell, str) and cell.startswith("[") and _WRITTEN_LIST.fullmatch(cell):
        cell = ["".join(groups) for groups in re.findall(_ITEM, cell)]
    elif isinstance(cell, str) and separator:
        cell = [part.strip() for part in cell.split(separator)]
    labels = [_as_label(value, row) for value in (cell if isinstance(cell, list) else [cell])]
    return [label for label in dict.fromkeys(labels) if label.strip()]


def _flag(cell: object) -> bool | None:
    text = str(as_text(cell)).strip().casefold()
    with suppress(ValueError):
        return {0.0: False, 1.0: True}.get(float(_FLAGS.get(text, text)))
    return None


def flagged(cells: Sequence[object], row: int | str, names: Sequence[str]) -> list[str]:
    """The names of the columns whose cells say yes."""
    flags = list(map(_flag, cells))
    if None in flags:
        at = flags.index(None)
        raise InputError(
            f"{place(row)} has {listing([cells[at]])} in {names[at]!r}. "
            "With several label columns, each cell must be 0 or 1."
        )
    return [_as_label(name, row) for name, flag in zip(names, flags, strict=True) if flag]


def one_each(labels: Sequence[list[str]], rows: Sequence[int | str]) -> list[str]:
    for own, row in zip(labels, rows, strict=True):
        if len(own) > 1:
            raise InputError(
                f"{place(row)} has several labels ({listing(own)}), but the model gives each text one."
            )
        if not own:
            count = sum(not other for other in labels)
            raise InputError(
                f"{place(row)} has no label ({count:,} such in all). Label or remove it; or, if a text may have any "
                "number of labels, train with --label-separator."
            )
    return [own[0] for own in labels]


def _parts(label: str) -> list[str]:
    return [part.strip(" []'\"") for part in _SEPARATOR.split(label)]


def _listed(labels: Collection[str]) -> set[str]:
    """What stands alone as a label, or first in one list and later in another, as no level of a hierarchy does."""
    lists = list(map(_parts, labels))
    return {*labels} | ({own[0] for own in lists} & {part for own in lists for part in own[1:]})


def check_labels(labels: Sequence[list[str]], rows: Sequence[int | str], already_cut: bool) -> None:
    """Refuse two spellings of one label and, unless cells were cut at a separator, one that lists other labels."""
    first_row: dict[str, int | str] = {}
    for own, row in zip(labels, rows, strict=True):
        for label in own:
            first_row.setdefault(label, row)
    spellings: dict[str, str] = {}
    listed = _listed(first_row)
    for label, row in first_row.items():
        key = "".join(unicodedata.normalize("NFKC", label).casefold().split())
        if (earlier := spellings.setdefault(key, label)) != label:
            raise InputError(
                f"the labels {earlier!r} ({place(first_row[earlier])}) and {label!r} ({place(row)}) "
                "differ only by case, spaces or the letters' form. Spell them alike."
            )
        if (number := _WHOLE_NUMBER.fullmatch(label)) and number[1] in first_row:
            raise InputError(
                f"the labels {number[1]!r} ({place(first_row[number[1]])}) and {label!r} ({place(row)}) "
                "are one number written in two ways. Write them alike."
            )
        parts = _parts(label)
        if (mark := _SEPARATOR.search(label)) and not already_cut and listed.issuperset(parts):
            raise InputError(
                f"{place(row)} has several labels ({listing(parts)}). "
                f"To read them so, add --label-separator {mark[0]!r}."
            )
