"""What a classifier takes: a text, or a cloze model's question."""

from dataclasses import dataclass

MAX_CHARACTERS = 10_000_000  # in either


@dataclass(frozen=True)
class Question:
    """A passage, one sentence an entry; a query whose gap is written XXXXX; and the words that may fill it."""

    passage: tuple[str, ...]
    query: str
    candidates: tuple[str, ...]
    answer: str | None = None


Item = str | Question
