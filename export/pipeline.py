"""`export`: from a run to a bundle that has passed its parity check."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from toolkit.data.examples import Examples, Source, read_examples
from toolkit.data.seen import SEEN_FILE
from toolkit.data.source import LabelColumn
from toolkit.evaluation.parity import ParityReport, check_same_model, compare
from toolkit.evaluation.reference import Reference
from toolkit.export.bundling import build_bundle
from toolkit.export.pruning import pruned
from toolkit.export.recording import record
from toolkit.export.sizing import PruningCost, calibrated, fit_within
from toolkit.export.teacher import teacher_of, teacher_stage
from toolkit.runtime import Bundle, Classifier, InputError
from toolkit.runtime.bundle import store
from toolkit.runtime.bundle.manifest import Manifest, Precision, Target
from toolkit.runtime.bundle.reference import ReferenceIndex, reference_beside, saving
from toolkit.runtime.errors import CheckFailedError
from toolkit.runtime.progress import Progress
from toolkit.training.run import Run

_REFERENCE_TEXTS = 2000


@dataclass(frozen=True)
class ExportReport:
    bundle: str
    reference: str
    model_id: str
    target: str
    precision: str
    size_bytes: int
    held_out_accuracy: float
    stage_share: dict[str, float]
    notes: tuple[str, ...]
    parity: ParityReport
    pruning: PruningCost | None = None


def _reference_rows(run: Run) -> Examples:
    rows = len(run.held_out)
    count = min(rows, _REFERENCE_TEXTS)
    return run.held_out.take(row * rows // count for row in range(count))


def record_reference(
    run: str | Path,
    bundle: Bundle,
    data: Source | None = None,
    text_columns: Sequence[str] = (),
    label_column: LabelColumn = None,
    progress: Progress | None = None,
) -> Reference:
    """What the run's PyTorch model does on `data`, or on its held-out texts."""
    loaded = Run.load(run)
    check_same_model(loaded.info.model_id, bundle.manifest)
    if bundle.manifest.pruning:
        loaded = pruned(loaded, bundle.manifest.pruning)
    teacher = teacher_of(loaded) if "teacher" in bundle.manifest.graphs else None
    if data is None:
        return record(loaded, _reference_rows(loaded), teacher)
    examples = read_examples(data, bundle.manifest, text_columns, label_column, "optional", progress)
    return record(loaded, examples, teacher)


def export(
    run: str | Path,
    out: str | Path,
    *,
    target: Target = "cpu",
    precision: Precision | None = None,
    with_teacher: bool = False,
    max_mb: float | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> ExportReport:
    """Write a bundle to the folder or `.zip` archive `out`, and its reference beside it.

    With `max_mb`, the model is pruned if its files would take more than so many million bytes.
    """
    out, progress = Path(out), progress or Progress()
    precision = precision or ("int8" if target == "cpu" else "fp16")
    for name, value, choices in (
        ("target", target, get_args(Target)),
        ("precision", precision, get_args(Precision)),
    ):
        if value not in choices:
            raise InputError(f"Unknown {name} {value!r}. Choose from {', '.join(choices)}.")
    if max_mb is not None and not 0 < max_mb < math.inf:
        raise InputError(f"--max-mb must be above 0, not {max_mb}.")
    loaded = Run.load(run)
    with store.claiming(out, Manifest, force=force):
        store.check_replaceable(reference_beside(out), ReferenceIndex, force=True)

        teacher = teacher_of(loaded) if with_teacher else None
        with_stage = teacher_stage(teacher, target, precision) if teacher else lambda bundle: bundle

        def build(model: Run) -> Bundle:
            return with_stage(build_bundle(model, target, precision))

        (bundle, fit), cost = calibrated(loaded, build(loaded), progress), None
        if max_mb is not None and bundle.size_bytes > max_mb * 1e6:
            loaded, (bundle, fit), cost = fit_within(loaded, bundle, max_mb, build, progress)
        progress.note("Checking the bundle against PyTorch.")
        reference = record(loaded, _reference_rows(loaded), teacher)
        with Classifier(bundle, "cpu") as classifier:
            parity = compare(reference, classifier)
        if not parity.passed:
            hint = "" if precision == "fp32" else " Try --precision fp32."
            raise CheckFailedError(
                f"The bundle failed its parity check, so it was not written. {parity.failures()}.{hint}"
            )
        private = reference.files() | {SEEN_FILE: loaded.files[SEEN_FILE]}
        with saving(reference_beside(out), reference.model_id, private):
            bundle.save(out)
    return ExportReport(
        bundle=str(out),
        reference=str(reference_beside(out)),
        model_id=bundle.manifest.model_id,
        target=target,
        precision=precision,
        size_bytes=bundle.size_bytes,
        held_out_accuracy=fit.accuracy,
        stage_share=fit.stage_share,
        notes=fit.notes,
        parity=parity,
        pruning=cost,
    )
