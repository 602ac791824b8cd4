"""Latency on this machine, from raw text to prediction."""

import platform
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from toolkit.runtime import Classifier
from toolkit.runtime.question import Item

_WARM_UP_CALLS = 20


def device_name() -> str:
    """The processor, as closely as the system names it."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    model = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), "")
    return (
        f"{model or platform.processor() or 'unknown processor'} ({platform.system()}, {platform.machine()})"
    )


def time_calls(
    classifier: Classifier, items: Sequence[Item], batch_size: int = 1, stage: str = "cascade"
) -> np.ndarray:
    """The milliseconds of each call in one pass over the items, after a warm-up."""
    call = classifier.predict if batch_size == 1 else classifier.predict_batch
    arguments: Sequence = (
        items if batch_size == 1 else [items[at : at + batch_size] for at in range(0, len(items), batch_size)]
    )
    classifier.warm_up()
    for argument in arguments[-max(_WARM_UP_CALLS // batch_size, 1) :]:
        call(argument, stage)
    nanoseconds, clock = [], time.perf_counter_ns
    for argument in arguments:
        began = clock()
        call(argument, stage)
        nanoseconds.append(clock() - began)
    return np.array(nanoseconds) / 1e6


def mean_ms(
    classifier: Classifier, items: Sequence[Item], batch_size: int = 1, stage: str = "cascade"
) -> float:
    """Milliseconds a text: the middle of three passes, or one pass if that is long."""
    totals = [time_calls(classifier, items, batch_size, stage).sum()]
    if totals[0] < 2000:
        totals += [time_calls(classifier, items, batch_size, stage).sum() for _ in range(2)]
    return float(np.median(totals)) / len(items)
