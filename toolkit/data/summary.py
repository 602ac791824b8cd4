"""The short account of the data that training opens with."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from toolkit.data.columns import listing
from toolkit.data.dataset import Dataset

_PERCENTILES = {"min": 0, "p50": 50, "p95": 95, "max": 100}
_CLASSES_SHOWN = 8


@dataclass(frozen=True)
class DataSummary:
    """Counts for the training data, and for dev data where there is any."""

    rows: int
    class_counts: dict[str, int]  # largest first
    length_chars: dict[str, int]  # min, p50, p95 and max
    blank_texts: int
    duplicates: int  # rows that repeat an earlier text
    conflicting_duplicates: int  # distinct texts that have several labels
    dev_rows: int | None
    dev_rows_in_train: int
    dev_labels_not_in_train: list[str]
    notes: tuple[str, ...] = ()  # from reading the training data
    rows_by_labels: dict[int, int] | None = None  # multi-label rows with 0, 1, and 2 or more

    def lines(self) -> list[str]:
        classes = [f"{label!r} {count:,}" for label, count in self.class_counts.items()]
        if len(classes) > _CLASSES_SHOWN:
            classes[_CLASSES_SHOWN - 2 : -2] = ["..."]
        length = self.length_chars
        lines = [
            *self.notes,
            f"Rows: {self.rows:,}" + (f" ({self.blank_texts:,} with no text)" if self.blank_texts else ""),
            f"Classes: {len(self.class_counts):,} ({', '.join(classes)})",
            f"Characters a text: median {length['p50']:,}, 95% within {length['p95']:,}, "
            f"longest {length['max']:,}",
            f"Duplicate rows: {self.duplicates:,}",
        ]
        if self.conflicting_duplicates:
            lines[-1] += f" (texts with conflicting labels: {self.conflicting_duplicates:,})"
        if counts := self.rows_by_labels:
            lines.append(
                f"Multi-label data. Rows with several labels: {counts.get(2, 0):,}; with none: {counts.get(0, 0):,}"
            )
        if self.dev_rows is not None:
            lines.append(f"Dev rows: {self.dev_rows:,} ({self.dev_rows_in_train:,} also in training)")
        if self.dev_labels_not_in_train:
            lines.append(f"Dev labels that training lacks: {listing(self.dev_labels_not_in_train)}")
        return lines


def describe(train: Dataset, dev: Dataset | None = None) -> DataSummary:
    """Count rows, classes, lengths, duplicates and the overlap with `dev`."""
    keys = train.keys.tolist()
    labels_per_text = Counter(
        key for key, _ in set(zip(keys, map(frozenset, train.label_sets()), strict=True))
    )
    lengths = np.array([len(text) for text in train.texts] or [0])
    other = dev or Dataset([], [])
    return DataSummary(
        rows=len(train),
        class_counts=dict(train.label_counts().most_common()),
        length_chars={name: round(np.percentile(lengths, at)) for name, at in _PERCENTILES.items()},
        blank_texts=sum(not text.strip() for text in train.texts),
        duplicates=len(train) - len(labels_per_text),
        conflicting_duplicates=sum(count > 1 for count in labels_per_text.values()),
        dev_rows=None if dev is None else len(dev),
        dev_rows_in_train=sum(key in labels_per_text for key in other.keys.tolist()),
        dev_labels_not_in_train=sorted(other.label_counts().keys() - train.label_counts().keys()),
        notes=train.notes,
        rows_by_labels=dict(Counter(min(len(own), 2) for own in train.labels)) if train.multi_label else None,
    )
