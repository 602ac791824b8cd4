"""How a reader moves: the analysis of section 4.4 of Fu and Ma."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from toolkit.runtime import Classifier
from toolkit.runtime.core.tokenizer import Encoded
from toolkit.runtime.question import Item
from toolkit.runtime.ragged import offsets_of
from toolkit.runtime.stages.passes import Windows


@dataclass(frozen=True)
class ShuttleAnalysis:
    """Distances are in the model's units and are those really covered. A stop is not a shuttle."""

    unit: str
    shuttles_per_text: float
    backward_ratio: float
    total_distance: float  # the mean for a text, forward and backward alike
    distance_by_shuttle: list[float]  # the mean of the first shuttles, of the second, and so on
    count_by_shuttle: list[int]


def signed_moves(windows: Windows, batch: Encoded, reverse: bool) -> Iterator[np.ndarray]:
    """The signed length of each text's i-th shuttle, for each i, leaving out texts that have stopped."""
    starts, ends = (spans + batch.tokens.offsets[:-1, None] for spans in windows)
    if batch.sentences is not None:
        starts, ends = (offsets_of(batch.sentences.values).searchsorted(spans) for spans in (starts, ends))
    if reverse:
        starts, ends = -ends, -starts
    for step in range(1, starts.shape[1]):
        landing, start, end = starts[:, step], starts[:, step - 1], ends[:, step - 1]
        yield np.where(landing >= end, landing - end + 1, landing - start)[ends[:, step] > landing]


def analyse_shuttles(classifier: Classifier, items: Sequence[Item]) -> ShuttleAnalysis:
    """Run the reader on every item, whatever the gate would do."""
    stages = classifier.stages
    counts, distances, backward = np.zeros(stages.reader.spec.N, int), np.zeros(stages.reader.spec.N), 0
    for part in classifier.batches(items):
        batch = stages.reader.encode(part)
        for walk, windows in zip(
            stages.reader.spec.passes, stages.reader.read_quickest(batch).passes, strict=True
        ):
            for step, moves in enumerate(signed_moves(windows, batch, walk.reverse)):
                counts[step] += len(moves)
                distances[step] += np.abs(moves).sum()
                backward += int((moves <= 0).sum())
    made = counts > 0
    return ShuttleAnalysis(
        unit=stages.tokenizer.unit,
        shuttles_per_text=float(counts.sum() / len(items)),
        backward_ratio=backward / max(int(counts.sum()), 1),
        total_distance=float(distances.sum() / len(items)),
        distance_by_shuttle=(distances[made] / counts[made]).tolist(),
        count_by_shuttle=counts[made].tolist(),
    )
