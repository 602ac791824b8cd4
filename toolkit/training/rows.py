"""Which rows to train on and which to hold out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from toolkit.data import describe, split
from toolkit.data.examples import Examples
from toolkit.data.splitting import folds
from toolkit.runtime import InputError
from toolkit.runtime.progress import Progress
from toolkit.training.class_weights import choose_class_weights, for_other_rows
from toolkit.training.config import TrainConfig

MAX_CLASSES = 5000
FEW_ROWS = 5000  # up to so many are cross-validated
FOLDS = 5
_FOLD_ROWS = 7500  # folds times rows, at most, since each fold is a whole training
_TAUGHT_FOLD_ROWS = 3000
_MOST_HELD_OUT = 10_000
_MOST_SCORES = 6_000_000  # held-out rows times classes
NOTHING_TO_HOLD_OUT = "No class has two different texts, so none can be held out. Is --label-column right?"


class Part(NamedTuple):
    """Row numbers for one fit."""

    train: np.ndarray
    held_out: np.ndarray


class Rows(NamedTuple):
    examples: Examples  # with those of `--dev` at the end
    parts: list[Part]  # the last makes the model. In a cross-validation it holds nothing out
    labels: tuple[str, ...]  # none for cloze
    class_weights: tuple[float, ...] = ()  # none if all count the same
    held_out_weights: tuple[float, ...] = ()

    @property
    def cross_validated(self) -> bool:
        return len(self.parts) > 1

    @property
    def train(self) -> Examples:
        return self.examples.take(self.parts[-1].train.tolist())

    @property
    def held_out(self) -> Examples:
        """Those of every part, in turn."""
        return self.examples.take(row for part in self.parts for row in part.held_out.tolist())

    def class_counts(self) -> np.ndarray:
        counts = self.train.as_dataset().label_counts()
        return np.array([counts[label] for label in self.labels])

    def class_shares(self) -> tuple[float, ...]:
        return tuple(float(f"{count / len(self.parts[-1].train):.2g}") for count in self.class_counts())


def _with_dev(train: Examples, dev: Examples, labels: tuple[str, ...], progress: Progress) -> Rows:
    known = dev.multi_label or dev.answers(labels) >= 0  # among several, a new label is just left off
    usable = np.flatnonzero(known & ~np.isin(dev.keys(), train.keys()))
    if not len(usable):
        raise InputError("Every --dev row is also a training row, or has a label that no training row has.")
    if len(usable) < len(dev):
        progress.note(
            f"Left out of dev: {len(dev) - len(usable):,} rows that repeat a training text or have a new label."
        )
    held_out = dev.take(usable)
    assert train.labels is not None and held_out.labels is not None
    both = replace(train, items=train.items + held_out.items, labels=train.labels + held_out.labels)
    return Rows(both, [Part(np.arange(len(train)), np.arange(len(train), len(both)))], labels)


def _held_out_once(data: Examples, labels: tuple[str, ...], config: TrainConfig) -> tuple[Rows, list[str]]:
    most = min(_MOST_HELD_OUT, _MOST_SCORES // max(len(labels), 1))
    whole = data.as_dataset()
    sides = split(whole, 0.1 if len(data) > FEW_ROWS else 0.15, config.seed, max(most, len(labels)))
    held = set(sides.held_out.texts)  # a text and its duplicates are all on one side
    out = np.array([text in held for text in whole.texts])
    return Rows(data, [Part(np.flatnonzero(~out), np.flatnonzero(out))], labels), sides.lone_classes


def folds_to_run(rows: int, taught: bool = False) -> int:
    """Enough to choose settings by."""
    return max((_TAUGHT_FOLD_ROWS if taught else _FOLD_ROWS) // rows, 1)


def _cross_validated(data: Examples, labels: tuple[str, ...], config: TrainConfig) -> tuple[Rows, list[str]]:
    (numbers, lone), everything = folds(data.as_dataset(), FOLDS, config.seed), np.arange(len(data))
    chosen = np.unique(numbers[numbers >= 0])[: folds_to_run(len(data), bool(config.teacher))]
    parts = [Part(everything[numbers != fold], everything[numbers == fold]) for fold in chosen]
    return Rows(data, [*parts, Part(everything, everything[:0])], labels), lone


def _without_dev(data: Examples, labels: tuple[str, ...], config: TrainConfig, progress: Progress) -> Rows:
    few = len(data) <= FEW_ROWS and config.gate == "ngram"
    crossed = few if config.cross_validate is None else config.cross_validate
    rows, lone = (_cross_validated if crossed else _held_out_once)(data, labels, config)
    if not (count := len(rows.held_out)):
        raise InputError(NOTHING_TO_HOLD_OUT)
    progress.note(
        f"Cross-validating on {count:,} rows in {len(rows.parts) - 1} of {FOLDS} folds, then training on all."
        if crossed
        else f"Held out {count:,} rows."
    )
    if lone:
        progress.note(
            f"Too few rows to hold any out, so kept for training only: {', '.join(map(repr, lone))}"
        )
    return rows


def classes_of(data: Examples) -> tuple[str, ...]:
    """None for cloze."""
    labels = () if data.task == "cloze" else tuple(sorted(data.as_dataset().label_counts()))
    if data.multi_label and len(labels) < 2:
        raise InputError(f"The rows have {len(labels)} label(s) between them. Training needs at least two.")
    if len(labels) == 1:
        raise InputError(f"Every row has the label {labels[0]!r}. Training needs at least two classes.")
    if len(labels) > MAX_CLASSES:
        raise InputError(
            f"The data has {len(labels):,} labels; the limit is {MAX_CLASSES:,}. Is --label-column right?"
        )
    return labels


def choose_rows(data: Examples, dev: Examples | None, config: TrainConfig, progress: Progress) -> Rows:
    labels = classes_of(data)
    if data.multi_label and config.class_weights not in (None, "none"):
        raise InputError(
            "--class-weight is for one label a text. With several, each label gets a cutoff of its own."
        )
    if dev is not None and config.cross_validate:
        raise InputError("Cross-validation holds out rows of the training data, so it takes no --dev.")
    for line in describe(data.as_dataset(), dev.as_dataset() if dev else None).lines():
        progress.note(line)
    rows = (
        _without_dev(data, labels, config, progress)
        if dev is None
        else _with_dev(data, dev, labels, progress)
    )
    if data.multi_label or not (weights := choose_class_weights(config, rows.class_counts(), labels)):
        return rows
    if config.class_weights is None:
        progress.note(
            "The classes are skewed, so rare ones are weighted up. --class-weight none turns that off."
        )
    held_out_weights = for_other_rows(weights, rows.class_counts(), rows.held_out.answers(labels))
    return rows._replace(class_weights=weights, held_out_weights=held_out_weights)
