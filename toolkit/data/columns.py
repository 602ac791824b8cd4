"""Which columns hold the text and the label."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from toolkit.runtime.errors import InputError

_NAMES_SHOWN = 20
_MOST_WORDS_IN_A_NAME = 3
_MOST_NAME_CHARS = 256
_USUAL = {
    "text": {
        *("text", "body", "message", "content", "description", "sentence", "review", "comment", "tweet"),
        *("document", "utterance", "question", "query", "feedback", "subject", "title", "summary"),
    },
    "label": {
        "label",
        "labels",
        "class",
        "category",
        "target",
        "intent",
        "sentiment",
        "topic",
        "tag",
        "tags",
    },
}


@dataclass(frozen=True)
class Columns:
    """The columns that a model was trained on."""

    text: tuple[str, ...] = ()
    label: str | tuple[str, ...] | None = None  # several are one for each label
    label_separator: str | None = None
    multi_label: bool | None = None  # None to go by the rows

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label,) if isinstance(self.label, str) else self.label or ()


def listing(names: Iterable[object]) -> str:
    """Users' names for a message: quoted, with control characters escaped, and not too many."""
    shown = [repr(name if len(str(name)) <= 60 else f"{str(name)[:57]}...") for name in names]
    return ", ".join(shown[:_NAMES_SHOWN]) + (", ..." if len(shown) > _NAMES_SHOWN else "")


def _words(name: str) -> list[str]:
    return re.findall(r"[^\s_\-:]+", unicodedata.normalize("NFKC", name[:_MOST_NAME_CHARS]).casefold())


def _named(name: str, header: Sequence[str]) -> list[str]:
    if name in header:
        return [column for column in header if column == name]
    key = "".join(_words(name))
    return [column for column in header if "".join(_words(column)) == key]


def _usual(role: str, header: Sequence[str]) -> list[str]:
    """The columns named after the role itself, or else those whose name ends in a usual word for it."""
    found = _named(role, header) or [
        column
        for column in header
        if 0 < len(words := _words(column)) <= _MOST_WORDS_IN_A_NAME and words[-1] in _USUAL[role]
    ]
    return found or [
        column for column in header if (role, column) == ("text", "data")
    ]  # doccano's, up to 1.6


def _at_most_one(role: str, found: list[str]) -> list[str]:
    if len(found) > 1:
        advice = "Name one with --text-column, or repeat the option to join several"
        advice = advice if role == "text" else "Name one with --label-column"
        raise InputError(f"several columns could be the {role}: {listing(found)}. {advice}.")
    return found


def _choose(role: str, asked: Sequence[str], remembered: Sequence[str], header: Sequence[str]) -> list[str]:
    names = asked or remembered
    found = [column for name in names for column in _at_most_one(role, _named(name, header))]
    if not asked and not found:
        return _at_most_one(role, _usual(role, header))
    if missing := [name for name in names if not _named(name, header)]:
        reason = "" if asked else f", and the model was trained on {listing(names)}"
        raise InputError(
            f"there is no column {listing(missing)}{reason}. "
            f"The columns are {listing(header)}; choose with --{role}-column."
            + " If that row is data, add --no-header."
            * any(map(str.isdigit, missing))
        )
    return found


def no_column(role: str, header: Sequence[str]) -> InputError:
    return InputError(
        f"found no {role} column among {listing(header)}. Name it with --{role}-column. If that row is data, "
        "add --no-header and give the columns by number, as in --text-column 2 --label-column 1."
    )


@dataclass(frozen=True)
class Wanted:
    """What to look for in a header: options first, then remembered columns, then the usual names."""

    asked: Columns
    remembered: Columns
    needs_labels: bool = False

    def by_number(self, names: Sequence[str], evident: Columns) -> "Wanted":
        """For a table without a header: the columns that were asked for, or else the evident ones, by our names."""
        text = self.asked.text or tuple(number for number in evident.text if number not in self.asked.labels)
        labels = self.asked.labels or tuple(number for number in evident.labels if number not in text)
        named = {str(number): name for number, name in enumerate(names, 1)}
        if not text or (self.needs_labels and not labels) or not {*text, *labels} <= named.keys():
            raise InputError(
                f"its first row is data, not a header, so give the columns by number, from 1 to {len(names)}, as in "
                "--no-header --text-column 2 --label-column 1."
            )
        columns = Columns(tuple(named[n] for n in text), tuple(named[n] for n in labels))
        return Wanted(columns, Columns(), self.needs_labels)

    def text(self, header: Sequence[str]) -> list[str]:
        taken = [
            column for name in self.asked.labels if not self.asked.text for column in _named(name, header)
        ]
        free = [column for column in header if column not in taken]
        if found := _choose("text", self.asked.text, self.remembered.text, free):
            return found
        raise no_column("text", header)

    def labels(self, header: Sequence[str], text: Sequence[str]) -> list[str]:
        if both := [name for name in self.asked.labels if _named(name, text)]:
            raise InputError(f"{both[0]!r} cannot be both a text column and the label column.")
        others = [column for column in header if column not in text]
        return _choose("label", self.asked.labels, self.remembered.labels, others)

    def as_trained(self, column: str) -> str:
        """A label column's name as the model spells it."""
        return next(iter(_named(column, self.remembered.labels)), column)

    def _given(self, role: str) -> list[str]:
        both = (self.asked, self.remembered)
        return [name for columns in both for name in (columns.text if role == "text" else columns.labels)]

    def roles_in(self, row: Sequence[str]) -> int:
        """How many of text and label this row would name, were it the header."""
        return sum(
            bool(_usual(role, row))
            or any(_named(name, row) for name in self._given(role) if self._is_name(name, row))
            for role in _USUAL
        )

    def _is_name(self, name: str, row: Sequence[str]) -> bool:
        """A number is a name only in a row of them, as pandas writes for columns that have none."""
        return not name.isdigit() or all(cell.strip().isdigit() for cell in row if cell.strip())

    def plain_roles_in(self, row: Sequence[str]) -> int:
        """How many it names beyond doubt: as `text` and `label`, or as the model was trained."""
        numbers = [name for name in self.asked.text if name.isdigit() and self._is_name(name, row)]
        names = [("text", *self.remembered.text, *numbers), ("label", *self.remembered.labels)]
        return sum(any(_named(name, row) for name in own) for own in names)

    def is_clearly_header(self, row: Sequence[str]) -> bool:
        """Whether a row names a text column beyond doubt, so that it is no line of prose with a comma."""
        known = {*_USUAL["text"], *(name.casefold() for name in self.remembered.text)}
        is_terse = all(len(cell.split()) <= _MOST_WORDS_IN_A_NAME and cell == cell.lstrip() for cell in row)
        return len(row) > 1 and is_terse and any(cell.strip().casefold() in known for cell in row)
