"""The input of a cloze model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Question:
    """A passage, one sentence an entry; a query whose gap is written XXXXX; and the words that may fill it."""

    passage: tuple[str, ...]
    query: str
    candidates: tuple[str, ...]
    answer: str | None = None


Item = str | Question
