"""Resets a bundle's calibration and thresholds for new data, or a new device."""

import itertools
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np

from toolkit.calib.abstention import Restraint
from toolkit.calib.abstention_plan import plan_abstention
from toolkit.calib.candidates import ALWAYS_PASS_ON
from toolkit.calib.fitting import Fit, Goal, Stages, Timing, fit_cascade
from toolkit.calib.rows import check_enough
from toolkit.calib.scoring import score_every_stage
from toolkit.calib.timing import device_name, mean_ms
from toolkit.data.examples import Examples, Source, read_examples
from toolkit.data.seen import were_seen
from toolkit.data.source import LabelColumn, Place
from toolkit.runtime import Bundle, BundleError, Classifier, InputError
from toolkit.runtime.bundle import store
from toolkit.runtime.bundle.manifest import CalibrationRecord, Manifest
from toolkit.runtime.bundle.reference import ReferenceIndex, read_beside, reference_beside, saving
from toolkit.runtime.progress import Progress
from toolkit.runtime.question import Item
from toolkit.runtime.stages.base import StageScores

_TIMED_TEXTS = 2048


@dataclass(frozen=True)
class CalibrationReport:
    bundle: str
    backend: str
    goal: str
    rows: int
    training_rows_left_out: int | None  # None without the reference, which lists them
    labelled: bool
    accuracy: float  # without labels, agreement with the last stage
    best_accuracy: float
    thresholds: dict[str, float]
    stage_share: dict[str, float]
    latency_ms: float | None
    notes: tuple[str, ...]
    # If the bundle has a goal for abstaining:
    coverage: float | None = None
    precision: float | None = None
    out_of_scope_refused: float | None = None


def measure_stages(classifier: Classifier, items: Sequence[Item], batch_size: int) -> Timing:
    """What each stage adds to a text's latency, by timing cascades that always end there."""
    stages = classifier.bundle.manifest.stages
    spread = np.random.default_rng(0).permutation(len(items))[: max(_TIMED_TEXTS, batch_size)]
    sample = [items[row] for row in spread.tolist()]

    def measure(setting: Stages, texts: Sequence[Item] = sample) -> float:
        return mean_ms(classifier.with_stages(setting), texts, batch_size)

    totals = [
        measure(
            tuple(
                msgspec.structs.replace(s, threshold=ALWAYS_PASS_ON * (i < final))
                for i, s in enumerate(stages)
            ),
            sample[:64] if stages[final].name == "teacher" else sample,
        )
        for final in range(len(stages))
    ]
    return Timing(
        [max(after - before, 1e-6) for before, after in itertools.pairwise([0.0, *totals])], measure
    )


def refit(
    classifier: Classifier,
    examples: Examples,
    goal: Goal,
    batch_size: int = 1,
    progress: Progress | None = None,
    scores: Sequence[StageScores] | None = None,
    class_weights: Sequence[float] | None = None,
) -> tuple[Bundle, Fit]:
    """The classifier's bundle with its cascade fitted to these rows, at its precision, on its backend.

    `scores` stand in for its own, and `class_weights` for those that it was trained with.
    """
    manifest = classifier.bundle.manifest
    answers = None if examples.labels is None else examples.answers(manifest.labels)
    fit = fit_cascade(
        manifest.stages,
        scores or score_every_stage(classifier, examples.items, progress),
        answers,
        goal,
        class_weights or manifest.class_weights,
        measure_stages(classifier, examples.items, batch_size) if goal.budget_ms else None,
    )
    record = CalibrationRecord(
        goal=str(goal) + (f" in batches of {batch_size}" if goal.budget_ms else ""),
        rows=len(examples),
        precision=manifest.precision,
        backend=classifier.backend.name,
        device=device_name(),
        accuracy=None if answers is None else fit.accuracy,
        stage_share=fit.stage_share,
        notes=fit.notes,
    )
    return classifier.bundle.changed(stages=fit.stages, calibration=record), fit


def calibrate(
    bundle: str | Path,
    data: Source,
    *,
    max_drop: float | None = None,
    budget_ms: float | None = None,
    guarantee: float | None = None,
    min_precision: float | None = None,
    min_coverage: float | None = None,
    out_of_scope: Place | Sequence[str] | None = None,
    out: str | Path | None = None,
    force: bool = False,
    backend: str | None = None,
    threads: int = 1,
    batch_size: int = 1,
    text_columns: Sequence[str] = (),
    label_column: LabelColumn = None,
    progress: Progress | None = None,
) -> CalibrationReport:
    """Fit the bundle's cascade to `data`, with or without labels, and write it back or to `out`.

    The reference goes along to `out`. Without a goal for abstaining, the bundle's earlier one is fitted again.
    """
    restraint = Restraint(min_precision, min_coverage)
    goal, target = Goal(max_drop, budget_ms, guarantee), Path(out or bundle)
    in_place = target.resolve() == Path(bundle).resolve()
    if not Path(bundle).exists():
        raise BundleError(f"There is no bundle at {bundle}.")
    with (
        store.claiming(target, Manifest, force=force or in_place),
        Classifier.load(bundle, backend, threads) as classifier,
    ):
        manifest = classifier.bundle.manifest
        moved = reference_beside(target).resolve() != reference_beside(Path(bundle)).resolve()
        reference = read_beside(Path(bundle), manifest.model_id) if moved and not in_place else {}
        if reference:
            store.check_replaceable(reference_beside(target), ReferenceIndex, force=force)
        given = read_examples(data, manifest, text_columns, label_column, "optional", progress)
        seen, notes = were_seen(given, classifier), []
        if seen is None:
            missing = f"This model's reference, {reference_beside(Path(bundle))}, is not beside the bundle"
            if guarantee:
                raise InputError(
                    f"{missing}, and --guarantee needs it to leave out training rows. Copy it there, or export again."
                )
            notes.append(f"{missing}, so rows that the model was trained on cannot be left out.")
        fresh = given if seen is None else given.take(np.flatnonzero(~seen))
        check_enough(fresh, len(given) - len(fresh), classifier)
        plan = plan_abstention(classifier, fresh, restraint, out_of_scope, text_columns)
        scores = score_every_stage(classifier, fresh.items, progress)
        unpriced = goal == Goal()  # the user has set no price on speed
        least_passed = plan.least_passed(manifest, scores) if plan and unpriced else 0.0
        goal = replace(goal, least_passed=least_passed, multi_label=manifest.multi_label)
        fitted, fit = refit(classifier, fresh, goal, batch_size, progress, scores)
        fitted, outcome = plan.applied(classifier, fitted, fresh, scores) if plan else (fitted, None)
        with saving(reference_beside(target), manifest.model_id, reference) if reference else nullcontext():
            fitted.save(target)
    return CalibrationReport(
        bundle=str(target),
        backend=classifier.backend.name,
        goal=str(goal) + (f"; {plan}" if plan else ""),
        rows=len(fresh),
        training_rows_left_out=None if seen is None else len(given) - len(fresh),
        labelled=fresh.labels is not None,
        accuracy=fit.accuracy,
        best_accuracy=fit.best_accuracy,
        thresholds={spec.name: spec.threshold for spec in fit.stages[:-1]},
        stage_share=fit.stage_share,
        latency_ms=fit.latency_ms,
        notes=(*fit.notes, *notes),
        **(outcome._asdict() if outcome else {}),
    )
