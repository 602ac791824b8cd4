"""`export`: from a run to a bundle that has passed its parity check."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from toolkit.calib.fitting import Goal
from toolkit.calib.recalibrate import refit
from toolkit.data.examples import Examples, Source, read_examples
from toolkit.data.seen import SEEN_FILE
from toolkit.evaluation.parity import ParityReport, check_same_model, compare
from toolkit.evaluation.reference import Reference
from toolkit.export.bundling import build_bundle
from toolkit.export.recording import record
from toolkit.export.teacher import add_teacher, teacher_of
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


def _reference_rows(run: Run) -> Examples:
    rows = len(run.held_out)
    count = min(rows, _REFERENCE_TEXTS)
    return run.held_out.take(row * rows // count for row in range(count))


def record_reference(
    run: str | Path,
    bundle: Bundle,
    data: Source | None = None,
    text_columns: Sequence[str] = (),
    label_column: str | None = None,
    progress: Progress | None = None,
) -> Reference:
    """What the run's PyTorch model does on `data`, or on its held-out texts."""
    loaded = Run.load(run)
    check_same_model(loaded.info.model_id, bundle.manifest)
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
    force: bool = False,
    progress: Progress | None = None,
) -> ExportReport:
    """Write a bundle to the folder or `.zip` archive `out`, and its reference beside it."""
    out, progress = Path(out), progress or Progress()
    precision = precision or ("int8" if target == "cpu" else "fp16")
    for name, value, choices in (
        ("target", target, get_args(Target)),
        ("precision", precision, get_args(Precision)),
    ):
        if value not in choices:
            raise InputError(f"Unknown {name} {value!r}. Choose from {', '.join(choices)}.")
    loaded = Run.load(run)
    with store.claiming(out, Manifest, force=force):
        store.check_replaceable(reference_beside(out), ReferenceIndex, force=True)

        teacher = teacher_of(loaded) if with_teacher else None
        bundle = build_bundle(loaded, target, precision)
        with Classifier(add_teacher(bundle, teacher) if teacher else bundle, "cpu") as classifier:
            bundle, fit = refit(classifier, loaded.held_out, Goal(), progress=progress)
            progress.note("Checking the bundle against PyTorch.")
            reference = record(loaded, _reference_rows(loaded), teacher)
            parity = compare(reference, classifier.with_stages(fit.stages))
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
    )
