"""Limits on what a `Classifier` takes. Input past them is refused, never cut short."""

from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import Any

from toolkit.runtime.bundle.manifest import Task
from toolkit.runtime.core.folding import MOST_GROWTH, normal_form
from toolkit.runtime.core.kernel import text_sizes
from toolkit.runtime.errors import InputError
from toolkit.runtime.question import MAX_CHARACTERS, Item, Question

MAX_BATCH = 10_000_000
MAX_CANDIDATES = 10_000
_PART = 50_000  # characters that are normalised at a time to measure a long text


def _size_within_limit(texts: Iterable[str]) -> int:
    size = sum(map(len, texts))
    if size > MAX_CHARACTERS:
        raise InputError(f"The text has {size:,} characters; the limit is {MAX_CHARACTERS:,}.")
    if size * MOST_GROWTH > MAX_CHARACTERS:
        parts = (text[at : at + _PART] for text in texts for at in range(0, len(text), _PART))
        if any(grown > MAX_CHARACTERS for grown in accumulate(map(len, map(normal_form, parts)))):
            raise InputError(
                f"The text is too long once Unicode is normalised; the limit is {MAX_CHARACTERS:,} characters."
            )
    return size


def size_of(item: Item, task: Task) -> int:
    """The characters in a text or question, or an error that says why it cannot be classified."""
    if task == "classify":
        if not isinstance(item, str):
            raise InputError(f"A text must be a str, not {type(item).__name__}.")
        texts: Iterable[str] = (item,)
    else:
        if not isinstance(item, Question):
            raise InputError(f"This is a cloze model: it takes a Question, not {type(item).__name__}.")
        lists = (item.passage, item.candidates)
        if not all(isinstance(part, list | tuple) for part in lists) or not all(
            isinstance(text, str) for text in (item.query, *item.passage, *item.candidates)
        ):
            raise InputError("A question takes a list of sentences, a query string and a list of candidates.")
        if not 0 < len(set(item.candidates)) == len(item.candidates) <= MAX_CANDIDATES:
            raise InputError(f"A question needs from 1 to {MAX_CANDIDATES:,} candidates, none repeated.")
        texts = (item.query, *item.passage, *item.candidates)
    return _size_within_limit(texts)


def listed(items: Any) -> list[Item]:
    kind = type(items).__name__
    if isinstance(items, Mapping) or hasattr(items, "columns"):  # whose items would be the columns' names
        raise InputError(f"A batch must be one column of texts, not a whole {kind}. Pass table['text'], say.")
    for convert in ("to_pylist", "tolist"):  # Arrow; NumPy and pandas
        if hasattr(items, convert):
            items = getattr(items, convert)()
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise InputError(f"A batch must be a list of texts, not {kind}. For one, use predict.")
    return list(items)


def checked(items: Iterable[Item], task: Task) -> tuple[list[Item], list[int]]:
    """The batch as a list, and each item's size."""
    batch = items if type(items) is list else listed(items)
    if len(batch) > MAX_BATCH:
        raise InputError(f"The batch has {len(batch):,} texts; the limit is {MAX_BATCH:,}. Send it in parts.")
    if task == "classify" and (sizes := text_sizes(batch)) is not None:
        return batch, sizes
    sizes = []
    for position, item in enumerate(batch):
        try:
            sizes.append(size_of(item, task))
        except InputError as error:
            raise InputError(f"Item {position} of the batch: {error}") from None
    return batch, sizes
