"""Where a text's time goes: the Python loop under a stopwatch."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np

from toolkit.profiling.device import device_of
from toolkit.runtime import Classifier
from toolkit.runtime.backends import Backend, Workspace
from toolkit.runtime.backends.device import Meter
from toolkit.runtime.question import Item
from toolkit.runtime.ragged import Arrays
from toolkit.runtime.stages import Stages
from toolkit.runtime.stages.cascade import plans_of, router_for

T = TypeVar("T")


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    def timing(self, part: str, function: Callable[..., T]) -> Callable[..., T]:
        def timed(*arguments: Any) -> T:
            began = time.perf_counter()
            result = function(*arguments)
            self.seconds[part] += time.perf_counter() - began
            return result

        return timed


class _TimedWorkspace(Workspace):
    def __init__(self, inner: Workspace, stopwatch: Stopwatch) -> None:
        self._inner, self._stopwatch = inner, stopwatch

    def put(self, arrays: Arrays) -> None:
        self._inner.put(arrays)

    def run(self, graph: str) -> None:
        self._stopwatch.timing("cell" if graph.startswith("cell") else "head", self._inner.run)(graph)

    def get(self, *names: str) -> list[np.ndarray]:
        return self._inner.get(*names)

    def plan_rows(self, work: np.ndarray | None) -> None:
        self._inner.plan_rows(work)


class _TimedBackend:
    def __init__(self, inner: Backend, stopwatch: Stopwatch) -> None:
        self._inner, self._stopwatch = inner, stopwatch

    @contextmanager
    def workspace(self) -> Iterator[Workspace]:
        with self._inner.workspace() as space:
            yield _TimedWorkspace(space, self._stopwatch)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


def time_split_ms(
    classifier: Classifier, items: Sequence[Item], batch_size: int, stage: str
) -> dict[str, float]:
    """Milliseconds a text in each part, on one thread. `head` is the shuttle head and the task head.

    `gate` includes cutting its own tokens, and `tokenising` is the reader's. The composed graph cannot be timed
    from inside, so this takes the path of a batch, and at batch size 1 its total is above the real latency.

    A GPU launches the cell and the head together. There the parts are `copy` and `compute`, each waited for.
    """
    stopwatch, device = Stopwatch(), device_of(classifier)
    backend: Any = classifier.backend if device else _TimedBackend(classifier.backend, stopwatch)
    stages = Stages(classifier.bundle, backend, composed=False)
    if "reader" in stages.by_name:
        stages.reader.encode = stopwatch.timing("tokenising", stages.reader.encode)
    for name in stages.by_name.keys() - {"reader"}:
        stages.by_name[name] = SimpleNamespace(score=stopwatch.timing(name, stages.by_name[name].score))
    watched = router_for(
        stages.by_name,
        plans_of(classifier.bundle.manifest.stages)[stage],
        classifier.labels,
        stages.strangeness,
    )

    def classify(batch: Sequence[Item]) -> None:
        for part in classifier.batches(batch, stage):
            watched.classify(part)

    classify(items[:batch_size])
    stopwatch.seconds.clear()
    reading = {"cell": 0.0, "head": 0.0}
    if device:
        device.meter = Meter(synchronised=True)
        reading = device.meter.seconds
    began = time.perf_counter()
    for start in range(0, len(items), batch_size):
        classify(items[start : start + batch_size])
    total = time.perf_counter() - began
    if device:
        device.meter = Meter()
    parts = {"tokenising": 0.0, "gate": 0.0} | reading | stopwatch.seconds
    return {
        part: s * 1000 / len(items) for part, s in (parts | {"host": total - sum(parts.values())}).items()
    }
