"""The few shapes in which a GPU runs the teacher. Each has its own engine and copy of the weights."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from toolkit.runtime.bundle.manifest import PADDED_IDS, Manifest

Shape = tuple[int, int]  # inputs, and tokens in each
_SHAPES = ((1, 128), (32, 32), (8, 128))


def teacher_shapes(manifest: Manifest, largest_batch: int) -> list[Shape]:
    """The fewest rows come first, and of those the fewest tokens. None if the teacher is not made for a GPU."""
    teacher, longest = manifest.graphs.get("teacher"), manifest.teacher_tokens
    if teacher is None or PADDED_IDS not in teacher.inputs:
        return []
    shapes = {(rows, min(tokens, longest)) for rows, tokens in _SHAPES if rows <= largest_batch}
    return sorted(shapes | {(1, longest)})


def padded_batches(
    inputs: Sequence[Sequence[int]], shapes: Sequence[Shape]
) -> Iterator[tuple[list[int], np.ndarray]]:
    """Places in `inputs`, with their ids in one of the shapes. -1 pads a row, and a spare row has one token."""
    widths, by_width = sorted({tokens for _, tokens in shapes}), defaultdict(list)
    for place, ids in enumerate(inputs):
        by_width[next(width for width in widths if width >= len(ids))].append(place)
    for width, places in by_width.items():
        step = max(rows for rows, tokens in shapes if tokens == width)
        for start in range(0, len(places), step):
            part = places[start : start + step]
            shape = next(shape for shape in shapes if shape[0] >= len(part) and shape[1] >= width)
            padded = np.full(shape, -1, np.int32)
            padded[:, 0] = 0
            for row, place in enumerate(part):
                padded[row, : len(inputs[place])] = inputs[place]
            yield part, padded
