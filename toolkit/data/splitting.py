"""A stratified split that keeps duplicate texts on one side."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from toolkit.data.dataset import Dataset
from toolkit.runtime.errors import InputError


@dataclass(frozen=True)
class Split:
    """Both sides in their original order. `lone_classes` have no held-out row."""

    train: Dataset
    held_out: Dataset
    lone_classes: list[str]


def _quotas(sizes: Counter[str], total: int) -> dict[str, int]:
    """Share `total` rows among the classes by size, rounding so that the parts add up."""
    rows, before, quotas = sizes.total(), 0, {}
    for label, size in sizes.items():
        quotas[label] = (before + size) * total // rows - before * total // rows
        before += size
    return quotas


def _duplicate_groups(data: Dataset, seed: int) -> tuple[list[list[int]], dict[str, list[list[int]]]]:
    """The rows of each distinct text in random order: all groups, and those in which each label occurs."""
    copies = defaultdict(list)
    for row, key in enumerate(data.keys.tolist()):
        copies[key].append(row)
    groups = list(copies.values())
    random.Random(seed).shuffle(groups)
    groups_of = defaultdict(list)
    for group in groups:
        for label in {data.labels[row] for row in group}:
            groups_of[label].append(group)
    return groups, groups_of


def split(data: Dataset, share: float, seed: int, most: int | None = None) -> Split:
    """Hold out about `share` of each class, and never more than `most` rows in all.

    Every class keeps a text in training. One with several distinct texts also has one held out,
    even beyond `share`, unless that would break `most` or take another class's last text.
    """
    if not 0 < share < 1:
        raise InputError(f"The held-out share must be between 0 and 1, not {share}.")
    whole, data = data, data.stratified()
    groups, groups_of = _duplicate_groups(data, seed)
    sizes = Counter(data.labels)
    limit = len(data) if most is None else most
    total = min(round(share * len(data)), limit)
    texts_left = {label: len(own) for label, own in groups_of.items()}
    held: set[int] = set()
    held_of: Counter[str] = Counter()

    def hold(group: list[int], quotas: dict[str, int], room: int) -> bool:
        if len(held) + len(group) > room or group[0] in held:
            return False
        counts = Counter(data.labels[row] for row in group)
        if any(texts_left[label] < 2 or held_of[label] + n > quotas[label] for label, n in counts.items()):
            return False
        held.update(group)
        for label, n in counts.items():
            held_of[label] += n
            texts_left[label] -= 1
        return True

    for label in sorted(sizes, key=sizes.__getitem__):
        for group in sorted(groups_of[label], key=len):
            if held_of[label] or hold(group, sizes, limit):
                break
    quotas = _quotas(sizes, total)
    for group in groups:
        hold(group, quotas, total)
    return Split(
        whole.take(row for row in range(len(data)) if row not in held),
        whole.take(row for row in range(len(data)) if row in held),
        sorted(label for label in sizes if not held_of[label] and (label or not whole.multi_label)),
    )


def folds(data: Dataset, count: int, seed: int) -> tuple[np.ndarray, list[str]]:
    """Each row's fold, with each class spread evenly; and the classes of only one text, whose rows get -1."""
    groups, groups_of = _duplicate_groups(data := data.stratified(), seed)
    lone = {label for label, own in groups_of.items() if len(own) < 2 and label}
    spare = [group for group in groups if not any(data.labels[row] in lone for row in group)]
    numbers = np.full(len(data), -1)
    for place, group in enumerate(sorted(spare, key=lambda group: data.labels[group[0]])):
        numbers[group] = place % count
    return numbers, sorted(lone)
