"""Which rows to train on and which to hold out."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from toolkit.data import describe
from toolkit.data.examples import Examples
from toolkit.runtime import InputError
from toolkit.runtime.progress import Progress
from toolkit.training.config import TrainConfig

MAX_CLASSES = 5000
_MOST_HELD_OUT = 10_000


class Rows(NamedTuple):
    train: Examples
    held_out: Examples
    labels: tuple[str, ...]  # none for cloze
    class_weights: tuple[float, ...]  # none if all count the same

    def class_shares(self) -> tuple[float, ...]:
        counts = Counter(self.train.labels)
        return tuple(float(f"{counts[label] / len(self.train):.2g}") for label in self.labels)


def _class_weights(config: TrainConfig, counts: Counter[str], labels: tuple[str, ...]) -> tuple[float, ...]:
    """Scaled so that the average row weighs 1."""
    if config.class_weights is None:
        return ()
    given = (
        {label: 1 / counts[label] for label in labels}
        if config.class_weights == "balanced"
        else config.class_weights
    )
    if unknown := sorted(given.keys() - set(labels)):
        raise InputError(f"There is a class weight for {unknown[0]!r}, which is not a label in the data.")
    weights = np.array([given.get(label, 1.0) for label in labels])
    return tuple((weights / np.average(weights, weights=[counts[label] for label in labels])).tolist())


def _usable_dev(train: Examples, dev: Examples, labels: tuple[str, ...], progress: Progress) -> Examples:
    usable = np.flatnonzero((dev.answers(labels) >= 0) & ~np.isin(dev.keys(), train.keys()))
    if not len(usable):
        raise InputError("Every --dev row is also a training row, or has a label that no training row has.")
    if len(usable) < len(dev):
        progress.note(
            f"Left out of dev: {len(dev) - len(usable):,} rows that repeat a training text or have a new label."
        )
    return dev.take(usable)


def choose_rows(data: Examples, dev: Examples | None, config: TrainConfig, progress: Progress) -> Rows:
    labels = () if config.task == "cloze" else tuple(sorted(set(data.labels or ())))
    if len(labels) == 1:
        raise InputError(f"Every row has the label {labels[0]!r}. Training needs at least two classes.")
    if len(labels) > MAX_CLASSES:
        raise InputError(
            f"The data has {len(labels):,} labels; the limit is {MAX_CLASSES:,}. Is --label-column right?"
        )
    for line in describe(data.as_dataset(), dev.as_dataset() if dev else None).lines():
        progress.note(line)
    if dev is not None:
        train, held_out = data, _usable_dev(data, dev, labels, progress)
    else:
        train, held_out, lone = data.split(0.1 if len(data) > 5000 else 0.15, config.seed, _MOST_HELD_OUT)
        if not len(held_out):
            raise InputError(
                "No class has two different texts, so none can be held out. Is --label-column right?"
            )
        progress.note(f"Held out {len(held_out):,} rows.")
        if lone:
            progress.note(
                f"Too few rows to hold any out, so kept for training only: {', '.join(map(repr, lone))}"
            )
    return Rows(train, held_out, labels, _class_weights(config, Counter(train.labels), labels))
