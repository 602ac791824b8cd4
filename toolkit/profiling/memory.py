"""What an app pays to start: measured in a new process that has only the runtime in it."""

import pickle
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from toolkit.runtime import BackendError, Classifier
from toolkit.runtime.errors import needs_extra
from toolkit.runtime.question import Item


class Footprint(NamedTuple):
    load_ms: float  # importing the backend, reading the bundle and starting every graph
    memory_mb: float  # resident, after classifying the texts


def measure_footprint(
    bundle: str | Path, backend: str, threads: int, items: Sequence[Item], batch_size: int
) -> Footprint:
    with needs_extra("tools"):
        import psutil  # noqa: F401

    request = pickle.dumps((str(bundle), backend, threads, list(items), batch_size))
    child = subprocess.run([sys.executable, "-m", __name__], input=request, capture_output=True)
    if child.returncode:
        raise BackendError(
            f"A new process could not run the bundle: {child.stderr.decode().strip().splitlines()[-1:]}"
        )
    return Footprint(*map(float, child.stdout.split()[-2:]))


def _measure_this_process() -> None:
    import psutil

    bundle, backend, threads, items, batch_size = pickle.load(sys.stdin.buffer)
    began = time.perf_counter()
    classifier = Classifier.load(bundle, backend, threads)
    classifier.warm_up()
    load_ms = (time.perf_counter() - began) * 1000
    for start in range(0, len(items), batch_size):
        classifier.predict_batch(items[start : start + batch_size])
    sys.stdout.write(f"{load_ms} {psutil.Process().memory_info().rss / 1e6}")


if __name__ == "__main__":
    _measure_this_process()
