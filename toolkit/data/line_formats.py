"""Formats with one record a line: plain text and fastText."""

import re
from collections.abc import Iterable, Iterator, Sequence

from toolkit.data.batch import Batch

FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S*)\s*")
_LABEL_AND_COMMA = re.compile(r"(?<!\S)__label__([^\s,]*)\s*,?\s*")
_HAS_COMMA = re.compile(r"__label__[^\s,]*\s*,").match


def numbered(blocks: Iterable[list[str]], *, keep_blank: bool) -> Iterator[tuple[Sequence[int], list[str]]]:
    first = 1
    for lines in blocks:
        numbers: Sequence[int] = range(first, first + len(lines))
        first += len(lines)
        if not keep_blank and not all(map(str.strip, lines)):
            numbers = [number for number, line in zip(numbers, lines, strict=True) if line.strip()]
            lines = [line for line in lines if line.strip()]
        yield numbers, lines


def plain_batches(blocks: Iterable[list[str]]) -> Iterator[Batch]:
    for numbers, lines in numbered(blocks, keep_blank=True):
        yield Batch(["text"], [lines], numbers, has_header=False)


def _labels_and_text(line: str, pattern: re.Pattern[str]) -> tuple[list[str], str]:
    parts = pattern.split(line.partition(" __comment__")[0])  # doccano appends its comments
    return [label for glued in parts[1::2] for label in glued.split("__label__")], "".join(parts[::2]).strip()


def fasttext_batches(blocks: Iterable[list[str]]) -> Iterator[Batch]:
    """A comma after the label is a separator if each of the first lines has one."""
    pattern, known = None, set[str]()
    for numbers, lines in numbered(blocks, keep_blank=False):
        pattern = pattern or (_LABEL_AND_COMMA if all(map(_HAS_COMMA, lines)) else FASTTEXT_LABEL)
        found = [_labels_and_text(line, pattern) for line in lines]
        labels = [own[0] if len(own) == 1 else own or "" for own, _ in found]
        known |= {label for own, _ in found for label in own}
        errors = {
            at: f"has a comma in its label, {label!r}. Put a space between the label and the text"
            for at, label in enumerate(labels)
            if isinstance(label, str) and "," in label and label.partition(",")[0] in known
        }
        yield Batch(
            ["text", "label"], [[text for _, text in found], labels], numbers, errors, has_header=False
        )
