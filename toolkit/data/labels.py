"""Labels stay as written, so the faults that would make a class of their own are refused."""

import re
import unicodedata
from collections.abc import Sequence

from toolkit.data.batch import as_text, place
from toolkit.data.columns import listing
from toolkit.runtime.errors import InputError

_LONGEST_LABEL = 1000
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")


def _several(labels: Sequence[object], row: int | str) -> InputError:
    return InputError(f"{place(row)} has several labels ({listing(labels)}). Give each text one label.")


def as_label(value: object, row: int | str) -> str:
    """A cell as a label, which is empty if the cell is. Accents have one form, however they were stored."""
    if isinstance(value, dict) and value.keys() == {"choices"}:  # Label Studio's short export
        value = value["choices"]
    if isinstance(value, list):
        if len(value) > 1:
            raise _several(value, row)
        value = value[0] if value else None
    label = as_text(value)
    if label is None:
        raise InputError(f"{place(row)} has a {type(value).__name__} value where its label should be.")
    if len(label) > _LONGEST_LABEL:
        raise InputError(
            f"{place(row)} has a label of over {_LONGEST_LABEL:,} characters. Is --label-column right?"
        )
    return unicodedata.normalize("NFC", label)


def check_labels(labels: Sequence[str], rows: Sequence[int | str]) -> None:
    """Refuse a missing label, two spellings of one label, and a cell that lists other labels."""
    first_row = dict(zip(reversed(labels), reversed(rows), strict=True))
    spellings: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        row = first_row[label]
        key = "".join(unicodedata.normalize("NFKC", label).casefold().split())
        if not key:
            count = sum(not other.strip() for other in labels)
            raise InputError(f"{place(row)} has no label ({count:,} such in all). Label or remove it.")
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
        parts = [part.strip(" []'\"") for part in re.split(r"[,;|#\n]", label)]
        is_list = label.startswith(("['", '["'))
        if len(parts) > 1 and (is_list or all(part in first_row for part in parts)):
            raise _several(parts, row)
