"""`profile`: latency, throughput and memory on this device."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from toolkit.calib.timing import device_name, time_calls
from toolkit.data.examples import Examples, Source, read_examples
from toolkit.data.source import LabelColumn
from toolkit.evaluation.metrics import read_fraction, stage_share
from toolkit.profiling.device import DeviceCalls, EnergyUse, count_calls, device_of, energy_use
from toolkit.profiling.memory import measure_footprint
from toolkit.profiling.sensors import JetsonState, jetson_state
from toolkit.profiling.split import time_split_ms
from toolkit.runtime import Classifier, InputError
from toolkit.runtime.core import COMPILED
from toolkit.runtime.progress import Progress
from toolkit.runtime.question import Item

DEFAULT_BATCH_SIZES = (1, 64)
DEFAULT_TEXTS = 2000
_MAX_BATCH_SIZE = 100_000


@dataclass(frozen=True)
class BatchTiming:
    """Latencies are those of one call, from raw texts to predictions."""

    batch_size: int
    calls: int
    mean_ms: float
    p50_ms: float
    p95_ms: float
    p99_ms: float
    texts_per_second: float
    split_ms: dict[str, float]  # for one text
    percentiles_ms: list[float]  # the 1st to the 100th
    device_calls: DeviceCalls | None
    energy: EnergyUse | None


@dataclass(frozen=True)
class ProfileReport:
    backend: str
    provider: str
    caveat: str | None  # why the backend is slower than it should be
    device: str
    threads: int
    compiled: bool  # whether the core is
    precision: str
    stage: str
    texts: int
    accuracy: float | None  # on the timed texts, if they have labels
    stage_share: dict[str, float]
    read_fraction: float
    size_bytes: int
    load_ms: float
    memory_mb: float
    device_memory_mb: float | None
    jetson: JetsonState | None
    batches: list[BatchTiming]

    LATENCY_COLUMNS = ("Batch", "mean ms", "p50", "p95", "p99", "texts/s")

    def latency_rows(self) -> list[list[str]]:
        return [
            [
                str(batch.batch_size),
                *(f"{ms:.4f}" for ms in (batch.mean_ms, batch.p50_ms, batch.p95_ms, batch.p99_ms)),
                f"{batch.texts_per_second:,.0f}",
            ]
            for batch in self.batches
        ]


def sample_of(examples: Examples, most: int) -> Examples:
    """A seeded draw, since files are often sorted."""
    if most < 1:
        raise InputError(f"--texts must be 1 or more, not {most}.")
    return examples.take(np.random.default_rng(0).permutation(len(examples))[:most])


def _time_batches(classifier: Classifier, items: Sequence[Item], batch_size: int, stage: str) -> BatchTiming:
    calls = max(len(items) // batch_size, 1)
    whole_batches = [items[row % len(items)] for row in range(calls * batch_size)]
    latencies = time_calls(classifier, whole_batches, batch_size, stage)
    percentiles = np.percentile(latencies, range(1, 101)).tolist()
    return BatchTiming(
        batch_size=batch_size,
        calls=calls,
        mean_ms=float(latencies.mean()),
        p50_ms=percentiles[49],
        p95_ms=percentiles[94],
        p99_ms=percentiles[98],
        texts_per_second=float(batch_size * 1000 / latencies.mean()),
        split_ms=time_split_ms(classifier, whole_batches, batch_size, stage),
        percentiles_ms=percentiles,
        device_calls=count_calls(classifier, whole_batches, batch_size, stage),
        energy=energy_use(classifier, whole_batches, batch_size, stage),
    )


def profile(
    bundle: str | Path,
    data: Source,
    *,
    batch_sizes: Sequence[int] = DEFAULT_BATCH_SIZES,
    stage: str = "cascade",
    backend: str | None = None,
    threads: int = 1,
    texts: int = DEFAULT_TEXTS,
    text_columns: Sequence[str] = (),
    label_column: LabelColumn = None,
    progress: Progress | None = None,
) -> ProfileReport:
    """Time a bundle on up to `texts` rows of `data`, after a warm-up."""
    if not batch_sizes or not all(0 < size <= _MAX_BATCH_SIZE for size in batch_sizes):
        raise InputError(f"A batch size must be from 1 to {_MAX_BATCH_SIZE:,}.")
    with Classifier.load(bundle, backend, threads, progress=progress) as classifier:
        manifest = classifier.bundle.manifest
        sample = sample_of(
            read_examples(data, manifest, text_columns, label_column, "optional", progress), texts
        )
        sizes = (progress or Progress()).track(batch_sizes, "timing")
        batches = [_time_batches(classifier, sample.items, size, stage) for size in sizes]
        predictions = classifier.predict_batch(sample.items, stage)
        gpu, jetson = device_of(classifier), jetson_state()
        device_memory_mb = gpu.memory_taken() / 1e6 if gpu else None
    right = sample.right(predictions).tolist()
    footprint = measure_footprint(bundle, classifier.backend.name, threads, sample.items, max(batch_sizes))
    return ProfileReport(
        backend=classifier.backend.name,
        provider=classifier.backend.provider,
        caveat=classifier.backend.caveat,
        device=f"{gpu.name} with {device_name()}" if gpu else device_name(),
        threads=threads,
        compiled=COMPILED,
        precision=manifest.precision,
        stage=stage,
        texts=len(sample),
        accuracy=float(np.mean(right)) if right else None,
        stage_share=stage_share(classifier, predictions),
        read_fraction=read_fraction(predictions),
        size_bytes=classifier.bundle.size_bytes,
        load_ms=footprint.load_ms,
        memory_mb=footprint.memory_mb,
        device_memory_mb=device_memory_mb,
        jetson=jetson,
        batches=batches,
    )
