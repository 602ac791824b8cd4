"""The ranges of static int8, from the states that a reader goes through on real texts."""

from collections.abc import Sequence

import numpy as np

from toolkit.runtime import Bundle
from toolkit.runtime.backends.cpu import CpuBackend
from toolkit.runtime.question import Item
from toolkit.runtime.ragged import Arrays
from toolkit.runtime.stages import Stages

_BINS = 1024  # over the magnitudes of `h`, which lie within 1


class _Observer(CpuBackend):
    """Counts the magnitudes of each layer's `h` after every call of a cell."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__(bundle)
        spec = bundle.manifest.required_reader()
        self.counts = {walk.cell: np.zeros((spec.layers, _BINS), np.int64) for walk in spec.passes}

    def call(self, graph: str, inputs: Arrays) -> list[np.ndarray]:
        outputs = super().call(graph, inputs)
        for layer, counts in enumerate(self.counts.get(graph, ())):
            h = outputs[0].reshape(len(outputs[0]), -1, 2, self.bundle.manifest.required_reader().hidden)[
                :, layer, 0
            ]
            counts += np.bincount((np.abs(h).ravel() * (_BINS - 1)).astype(np.int64), minlength=_BINS)
        return outputs


def best_range(counts: np.ndarray) -> float:
    """The reach with the least squared error, from clipping and from rounding, for a histogram over 0 to 1."""
    sizes = np.arange(1, len(counts) + 1) / len(counts)
    reaches = sizes[:, None]
    errors = np.where(sizes > reaches, (sizes - reaches) ** 2, (reaches / 127) ** 2 / 12)
    return float(sizes[(errors @ counts).argmin()])


def hidden_ranges(bundle: Bundle, items: Sequence[Item]) -> dict[str, list[float]]:
    """The reach of `h` in each layer of each cell, as the fp32 `bundle` shuttles through these texts."""
    observer = _Observer(bundle)
    Stages(bundle, observer, composed=False).reader.score(list(items))
    return {cell: [best_range(counts) for counts in layers] for cell, layers in observer.counts.items()}
