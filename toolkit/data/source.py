"""Where data comes from, and what a user may say about how it is written."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from toolkit.runtime.errors import InputError

STANDARD_INPUT = "-"


@dataclass(frozen=True)
class DataFile:
    """Goes wherever the name of a data file does. Without a header, columns are given by number, from 1."""

    path: str | Path
    encoding: str | None = None  # detected if not given
    no_header: bool = False
    label_separator: str | None = None  # between the labels in a cell, which may then hold any number

    def __post_init__(self) -> None:
        if self.label_separator == "":
            raise InputError("--label-separator cannot be empty.")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except (LookupError, ValueError):
            raise InputError(
                f"Unknown --encoding {self.encoding!r}. Give one that Python knows, such as utf-8, utf-16, cp1252, "
                "cp1251, shift_jis or gb18030."
            ) from None

    def __str__(self) -> str:
        return str(self.path)

    @classmethod
    def of(cls, source: "Place") -> "DataFile":
        return source if isinstance(source, DataFile) else cls(source)

    @property
    def name(self) -> str:
        """For messages."""
        return "Standard input" if self.is_piped else str(self.path)

    @property
    def is_piped(self) -> bool:
        return str(self.path) == STANDARD_INPUT


Place = str | Path | DataFile
LabelColumn = str | Sequence[str] | None  # several are one column of 0 and 1 for each label
