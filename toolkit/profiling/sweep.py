"""`sweep`: the reader's accuracy and latency for several windows and numbers of shuttles."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from toolkit.calib.timing import mean_ms
from toolkit.data.examples import Source, read_examples
from toolkit.data.source import LabelColumn
from toolkit.evaluation import evaluate
from toolkit.evaluation.shuttles import analyse_shuttles
from toolkit.profiling.profile import sample_of
from toolkit.runtime import Bundle, Classifier
from toolkit.runtime.progress import Progress

_TIMED_TEXTS = 500


@dataclass(frozen=True)
class SweepRow:
    R: int
    N: int
    accuracy: float
    read_fraction: float
    backward_ratio: float
    latency_ms: float


@dataclass(frozen=True)
class SweepReport:
    backend: str
    stage: str
    settings: list[SweepRow]


def sweep(
    bundle: str | Path,
    data: Source,
    *,
    R: Sequence[int] = (),
    N: Sequence[int] = (),
    stage: str = "reader",
    backend: str | None = None,
    threads: int = 1,
    text_columns: Sequence[str] = (),
    label_column: LabelColumn = None,
    progress: Progress | None = None,
) -> SweepReport:
    """Every pair of `R` and `N`. Without them: half, the same as and twice what the bundle was trained with."""
    manifest = (loaded := Bundle.load(bundle)).manifest
    reader = manifest.required_reader()
    examples = read_examples(data, manifest, text_columns, label_column, progress=progress)
    timed = sample_of(examples, _TIMED_TEXTS).items
    around = [sorted({max(size // 2, 1), size, size * 2}) for size in (reader.R, reader.N)]
    settings, rows = list(itertools.product(R or around[0], N or around[1])), []
    for window, shuttles in settings:  # a bad one is told before any is timed
        loaded.with_limits(R=window, N=shuttles)
    for window, shuttles in (progress or Progress()).track(settings, "sweeping"):
        with Classifier.load(bundle, backend, threads, R=window, N=shuttles) as classifier:
            report, moves = evaluate(classifier, examples, stage=stage), analyse_shuttles(classifier, timed)
            latency = mean_ms(classifier, timed, stage=stage)
        rows.append(
            SweepRow(window, shuttles, report.accuracy, report.read_fraction, moves.backward_ratio, latency)
        )
    return SweepReport(classifier.backend.name, stage, rows)
