"""Where some graphs' tensors lie in device memory, for one batch size. No address or shape ever changes."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from toolkit.runtime.backends.device import Device
from toolkit.runtime.bundle.manifest import Manifest, TensorSpec
from toolkit.runtime.question import MAX_CHARACTERS

FLAT = ("tokens", "units", "evidence")  # the texts end to end; shared by the frames of all batch sizes
FLAT_CAPACITY = MAX_CHARACTERS + (1 << 16)
_ALIGNMENT = 256  # as TensorRT asks of each address


class Tensor(NamedTuple):
    address: int
    dtype: np.dtype
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def end(self) -> int:
        """Where the next tensor may begin."""
        return self.address + self.size + -self.size % _ALIGNMENT


class Span(NamedTuple):
    """Neighbouring tensors, which one copy moves."""

    address: int
    size: int
    names: list[str]


Bindings = dict[str, Tensor]
Program = Callable[[], None]  # queues one run of a graph on its bindings


def reader_graphs(manifest: Manifest) -> list[str]:
    """A cloze answer stays on the host, because its candidates have no fixed number."""
    walks = manifest.passes
    graphs = [walk.head for walk in walks if walk.head] + [walk.cell for walk in walks]
    return graphs if manifest.task == "cloze" else [*graphs, "answer"]


class Frame:
    """One block holds every tensor but the flat ones. A graph writes `next_x` into a twin of that block.

    It is then copied back over `x`. Writing in place would not do: onnxruntime runs a graph several times
    while it captures it.
    """

    def __init__(
        self,
        device: Device,
        manifest: Manifest,
        graphs: Sequence[str],
        sizes: dict[str, int],
        flat: dict[str, int],
    ) -> None:
        self.rows, self.sizes, self._device, self._graphs = sizes["batch"], sizes, device, manifest.graphs
        self.programs: dict[str, Program] = {}
        specs: dict[str, TensorSpec] = {}
        for side in ("outputs", "inputs"):  # outputs first, so that those of one graph are neighbours
            for graph in graphs:
                for name, spec in getattr(manifest.graphs[graph], side).items():
                    specs.setdefault(name.removeprefix("next_"), spec)
        self.by_row = {name for name, spec in specs.items() if spec.shape[:1] == ("batch",)}
        sizes = sizes | dict.fromkeys(FLAT, FLAT_CAPACITY)
        self.tensors, self.size = {}, 0
        for name, spec in specs.items():
            shape = tuple(sizes[size] if isinstance(size, str) else size for size in spec.shape)
            self.tensors[name] = Tensor(self.size, np.dtype(spec.dtype), shape)
            if name not in FLAT:
                self.size = self.tensors[name].end
            elif name not in flat:
                flat[name] = device.allocate(self.tensors[name].size)
        self.address = device.allocate(2 * self.size)
        for name, tensor in self.tensors.items():
            self.tensors[name] = tensor._replace(address=flat.get(name, self.address + tensor.address))
        self._carried = {
            graph: self.spans(
                x.removeprefix("next_") for x in self._graphs[graph].outputs if x.startswith("next_")
            )
            for graph in graphs
        }

    def bindings(self, graph: str) -> Bindings:
        spec, bindings = self._graphs[graph], {}
        for name in (*spec.inputs, *spec.outputs):
            tensor = self.tensors[name.removeprefix("next_")]
            bindings[name] = tensor._replace(address=tensor.address + self.size * name.startswith("next_"))
        return bindings

    def spans(self, names: Iterable[str]) -> list[Span]:
        spans: list[Span] = []
        for name in sorted(names, key=lambda name: self.tensors[name].address):
            address, end = self.tensors[name].address, self.tensors[name].end
            joins = spans and spans[-1].address + spans[-1].size == address
            span = spans.pop() if joins else Span(address, 0, [])
            spans.append(Span(span.address, end - span.address, [*span.names, name]))
        return spans

    def enqueue(self, graphs: Iterable[str]) -> None:
        for graph in graphs:
            self._device.meter.launches += 1
            self.programs[graph]()
            for span in self._carried[graph]:
                self._device.copy(span.address, span.address + self.size, span.size)
