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
    "label": {"label", "labels", "class", "category", "target", "intent", "sentiment", "topic", "tag"},
}


@dataclass(frozen=True)
class Columns:
    """The columns that a model was trained on."""

    text: tuple[str, ...] = ()
    label: str | None = None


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
    return _named(role, header) or [
        column
        for column in header
        if 0 < len(words := _words(column)) <= _MOST_WORDS_IN_A_NAME and words[-1] in _USUAL[role]
    ]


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
        )
    return found


def no_column(role: str, header: Sequence[str]) -> InputError:
    return InputError(
        f"found no {role} column among {listing(header)}. "
        f"Name it with --{role}-column, or add a header row if there is none."
    )


@dataclass(frozen=True)
class Wanted:
    """What to look for in a header: options first, then remembered columns, then the usual names."""

    asked: Columns
    remembered: Columns
    needs_labels: bool = False

    def _label_names(self) -> tuple[list[str], list[str]]:
        asked, remembered = self.asked.label, self.remembered.label
        return [asked] if asked else [], [remembered] if remembered else []

    def text(self, header: Sequence[str]) -> list[str]:
        if self.asked.label and not self.asked.text:
            header = [column for column in header if column not in _named(self.asked.label, header)]
        if found := _choose("text", self.asked.text, self.remembered.text, header):
            return found
        raise no_column("text", header)

    def label(self, header: Sequence[str], text: Sequence[str]) -> str | None:
        if self.asked.label and _named(self.asked.label, text):
            raise InputError(f"{self.asked.label!r} cannot be both a text column and the label column.")
        found = _choose("label", *self._label_names(), [column for column in header if column not in text])
        return found[0] if found else None

    def roles_in(self, row: Sequence[str]) -> int:
        """How many of text and label this row would name, were it the header."""
        asked, remembered = self._label_names()
        names = {"text": (*self.asked.text, *self.remembered.text), "label": (*asked, *remembered)}
        return sum(
            bool(_usual(role, row)) or any(_named(name, row) for name in names[role]) for role in _USUAL
        )

    def is_clearly_header(self, row: Sequence[str]) -> bool:
        """Whether a row names a text column beyond doubt, so that it is no line of prose with a comma."""
        known = {*_USUAL["text"], *(name.casefold() for name in self.remembered.text)}
        is_terse = all(len(cell.split()) <= _MOST_WORDS_IN_A_NAME and cell == cell.lstrip() for cell in row)
        return len(row) > 1 and is_terse and any(cell.strip().casefold() in known for cell in row)
