"""Texts or cloze questions, with labels if there are any: what every command past the file reader works on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import msgspec
import numpy as np

from toolkit import data
from toolkit.data.decoding import is_decoded
from toolkit.data.labels import one_each
from toolkit.data.reading import Labels, read_table
from toolkit.data.source import LabelColumn, Place
from toolkit.runtime import inputs
from toolkit.runtime.bundle.manifest import Task
from toolkit.runtime.errors import BundleError, InputError
from toolkit.runtime.prediction import Prediction
from toolkit.runtime.progress import Progress
from toolkit.runtime.question import Item, Question


def as_text(item: Item) -> str:
    return item if isinstance(item, str) else "\n".join((*item.passage, item.query))


def _plain(values: Iterable[object], role: str) -> list[str]:
    """NumPy's and pandas' strings as Python's own."""
    strings = []
    for row, value in enumerate(values):
        if not isinstance(value, str) or not is_decoded(value):
            raise InputError(f"The {role} at position {row} is {value!a:.40}, which is not a valid string.")
        strings.append(str(value))
    return strings


def _plain_labels(labels: Iterable[Any]) -> list[Any]:
    """If any text has a list, tuple, set or array of labels, each gets a list."""
    labels, several = list(labels), (list, tuple, set, frozenset, np.ndarray)
    if not any(isinstance(own, several) for own in labels):
        return _plain(labels, "label")
    lists = (own if isinstance(own, several) else [own] for own in labels)
    return [sorted(set(_plain(own, f"label of text {row}"))) for row, own in enumerate(lists)]


@dataclass(frozen=True)
class Examples:
    items: list[Item]
    labels: list[Any] | None  # as in a `Dataset`
    text_columns: tuple[str, ...] = ()
    label_column: str | tuple[str, ...] | None = None
    source: str | None = field(default=None, compare=False)  # the file, which no output may replace
    label_separator: str | None = None

    @classmethod
    def of(cls, source: data.Dataset | Sequence[Question]) -> "Examples":
        if isinstance(source, data.Dataset):
            texts, labels = _plain(source.texts, "text"), _plain_labels(source.labels)
            return cls(
                list(texts), labels, source.text_columns, source.label_column, None, source.label_separator
            )
        if not all(isinstance(question, Question) for question in source):
            raise InputError("Data in memory must be a Dataset(texts, labels) or a list of Questions.")
        if any(q.answer is not None and q.answer not in q.candidates for q in source):
            raise InputError("A question's answer must be one of its candidates.")
        answers = [question.answer for question in source if question.answer is not None]
        return cls(list(source), answers if len(answers) == len(source) else None)

    @property
    def task(self) -> Task:
        return "cloze" if self.items and isinstance(self.items[0], Question) else "classify"

    @property
    def multi_label(self) -> bool:
        return self._dataset.multi_label

    def label_sets(self) -> list[list[str]]:
        return [own if isinstance(own, list) else [own] for own in self.labels or ()]

    def right(self, predictions: Sequence[Prediction]) -> np.ndarray:
        """Whether each row's likeliest label is its own; with several labels, whether exactly its own are given."""
        pairs = zip(predictions, self.labels or (), strict=False)
        return np.array(
            [set(p.labels) == set(own) if isinstance(own, list) else p.label == own for p, own in pairs], bool
        )

    def __len__(self) -> int:
        return len(self.items)

    def take(self, rows: Iterable[int]) -> "Examples":
        rows = list(rows)
        labels = None if self.labels is None else [self.labels[row] for row in rows]
        return replace(self, items=[self.items[row] for row in rows], labels=labels)

    def keys(self) -> np.ndarray:
        return self._dataset.keys

    def as_dataset(self) -> data.Dataset:
        """For splitting and describing. Cloze questions all count as one class."""
        return self._dataset

    @cached_property
    def _dataset(self) -> data.Dataset:
        labels = ["cloze"] * len(self) if self.task == "cloze" or self.labels is None else self.labels
        return data.Dataset(list(map(as_text, self.items)), labels, self.text_columns, self.label_column)

    def answers(self, classes: Sequence[str]) -> np.ndarray:
        """Each label's place among the classes, or its question's candidates; -1 if it is not there.

        With several labels a text, whether each row has each class.
        """
        assert self.labels is not None
        places = {label: place for place, label in enumerate(classes)}
        if self.multi_label:
            has = np.zeros((len(self), len(classes)), bool)
            for row, own in zip(has, self.labels, strict=True):
                row[[places[label] for label in own if label in places]] = True
            return has
        return np.array(
            [
                places.get(label, -1) if isinstance(item, str) else item.candidates.index(label)
                for item, label in zip(self.items, self.labels, strict=True)
            ],
            np.int64,
        )

    def unknown_labels(self, classes: Sequence[str]) -> list[str]:
        return sorted(self._dataset.label_counts().keys() - set(classes)) if classes and self.labels else []

    def to_json(self) -> bytes:
        return msgspec.json.encode(replace(self, source=None))

    @classmethod
    def from_json(cls, stored: bytes) -> "Examples":
        try:
            return msgspec.json.decode(stored, type=cls)
        except msgspec.DecodeError as error:
            raise BundleError(f"The stored texts are damaged: {error}.") from error


Source = Place | data.Dataset | Sequence[Question] | Examples


def file_of(source: Source) -> Place | None:
    """Which no output may replace."""
    return source if isinstance(source, Place) else getattr(source, "source", None)


class _Trained(Protocol):
    """A manifest, or anything else that knows its task and the columns that it was trained on."""

    @property
    def task(self) -> Task: ...
    @property
    def text_columns(self) -> tuple[str, ...]: ...
    @property
    def label_column(self) -> str | tuple[str, ...] | None: ...
    @property
    def label_separator(self) -> str | None: ...
    @property
    def multi_label(self) -> bool: ...


def columns_of(model: _Trained) -> data.Columns:
    return data.Columns(model.text_columns, model.label_column, model.label_separator, model.multi_label)


def _in_form(examples: Examples, multi_label: bool | None) -> Examples:
    """Rows from memory, with their labels as the model has them."""
    if examples.labels is None or multi_label in (None, examples.multi_label):
        return examples
    if multi_label:
        return replace(examples, labels=examples.label_sets())
    return replace(examples, labels=one_each(examples.labels, range(1, len(examples.labels) + 1)))


def read_examples(
    source: Source,
    model: _Trained | Task,
    text_columns: Sequence[str] = (),
    label_column: LabelColumn = None,
    labels: Labels = "required",
    progress: Progress | None = None,
) -> Examples:
    """Rows for a model, from a file or from memory, checked against the runtime's limits."""
    task = model if isinstance(model, str) else model.task
    remembered = None if isinstance(model, str) else columns_of(model)
    if not isinstance(source, Place):
        examples = source if isinstance(source, Examples) else Examples.of(source)
        examples = _in_form(examples, remembered.multi_label if remembered else None)
    elif task == "cloze":
        examples = replace(Examples.of(data.read_questions(source)), source=str(source))
    else:
        table = read_table(source, text_columns, label_column, remembered, labels)
        examples = Examples(
            list(table.texts),
            table.labels or None,
            table.text_columns,
            table.label_column,
            str(source),
            table.label_separator,
        )
        for line in table.notes:
            (progress or Progress()).note(line)
    name = source if isinstance(source, Place) else "The data"
    if not len(examples):
        raise InputError(f"{name} has no rows.")
    if examples.labels is None and labels == "required":
        raise InputError(f"{name} has a question without an answer.")
    if examples.labels is not None and len(examples.labels) != len(examples):
        raise InputError(f"{name} has {len(examples):,} texts but {len(examples.labels):,} labels.")
    inputs.checked(examples.items, task)
    return examples
