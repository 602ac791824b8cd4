"""Where data comes from, and what a user may say about how it is written."""

import codecs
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

    def __post_init__(self) -> None:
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
