"""What `calibrate` is asked to do about abstaining, by its options or by what the bundle remembers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from toolkit.calib.abstention import Outcome, Restraint, answers_of, fit_abstention
from toolkit.calib.scoring import score_every_stage
from toolkit.data import read_texts
from toolkit.data.examples import Examples, columns_of
from toolkit.data.source import Place
from toolkit.runtime import Bundle, Classifier, InputError, inputs
from toolkit.runtime.bundle.manifest import Manifest
from toolkit.runtime.question import Item
from toolkit.runtime.stages.base import StageScores
from toolkit.runtime.stages.cascade import verdicts

_FEWEST_STRAYS = 20
_STRAYS_READ, _MOST_PASSED = 0.95, 0.3


@dataclass(frozen=True)
class Plan:
    goal: Restraint
    strays: list[Item]
    stray_scores: Sequence[StageScores]
    earlier_strays: (
        int  # which the bundle's weights for the signs were learnt from, and which are not at hand now
    )

    def __str__(self) -> str:
        figures = {"precision": self.goal.min_precision, "coverage": self.goal.min_coverage}
        wanted = " and ".join(f"{name} at least {figure:g}" for name, figure in figures.items() if figure)
        return wanted or "refusing texts like those out of scope"

    def least_passed(self, manifest: Manifest, scores: Sequence[StageScores]) -> float:
        """The share of the rows that look as doubtful to the gate as nearly any stray does.

        Whether two stages agree is a good sign of scope, so those rows are worth a reading.
        """
        if manifest.gate is None or manifest.reader is None or manifest.calibration is None:
            return 0.0
        if not self.strays:
            return min(1 - manifest.calibration.stage_share["gate"], _MOST_PASSED) * bool(self.earlier_strays)
        rows, strays = (
            verdicts(manifest.stages[:1], own[:1])[0].certainty for own in (scores, self.stray_scores)
        )
        return min(float(np.mean(rows < np.quantile(strays, _STRAYS_READ))), _MOST_PASSED)

    def applied(
        self, classifier: Classifier, bundle: Bundle, rows: Examples, scores: Sequence[StageScores]
    ) -> tuple[Bundle, Outcome | None]:
        """`bundle` is the classifier's, with its cascade already fitted to `rows`."""
        stages, record, outcome = bundle.manifest.stages, bundle.manifest.calibration, None
        assert record is not None
        if self.strays:
            pairs = zip(scores, self.stray_scores, strict=True)
            scores = [StageScores.join(pair) for pair in pairs]
            labels = rows.labels and rows.label_sets() + [[]] * len(self.strays)
            rows = replace(rows, items=rows.items + self.strays, labels=labels)
        if self.strays or self.goal != Restraint():
            answers, labelled = (
                answers_of(classifier, stages, rows, scores, len(self.strays)),
                rows.labels is not None,
            )
            keeps_signs = not self.strays and (self.earlier_strays > 0 or not labelled)
            stages, outcome = fit_abstention(stages, answers, self.goal, labelled, keeps_signs)
        record = msgspec.structs.replace(
            record,
            min_precision=self.goal.min_precision,
            min_coverage=self.goal.min_coverage,
            out_of_scope_rows=(len(self.strays) or self.earlier_strays) * bool(stages[0].assurance),
        )
        return bundle.changed(stages=stages, calibration=record), outcome


def _strays(classifier: Classifier, source: Place | Sequence[str], text_columns: Sequence[str]) -> list[Item]:
    manifest = classifier.bundle.manifest
    if isinstance(source, Place):
        source = read_texts(source, text_columns, remembered=columns_of(manifest))
    texts = [text for text in dict.fromkeys(inputs.checked(source, manifest.task)[0]) if str(text).strip()]
    if len(texts) < _FEWEST_STRAYS:
        raise InputError(
            f"--out-of-scope has {len(texts)} distinct text(s), and needs at least {_FEWEST_STRAYS}."
        )
    return texts


def plan_abstention(
    classifier: Classifier,
    rows: Examples,
    goal: Restraint,
    out_of_scope: Place | Sequence[str] | None,
    text_columns: Sequence[str],
) -> Plan | None:
    manifest = classifier.bundle.manifest
    record, earlier_strays = manifest.calibration, 0
    if record:
        goal = goal if goal != Restraint() else Restraint(record.min_precision, record.min_coverage)
        earlier_strays = record.out_of_scope_rows
    if goal == Restraint() and out_of_scope is None and not earlier_strays:
        return None
    if manifest.task == "cloze":
        raise InputError("A cloze model cannot be calibrated to abstain.")
    if goal.min_precision and rows.labels is None:
        raise InputError(
            f"Holding a precision of {goal.min_precision:g} takes labelled rows. "
            "Give some, or set --min-coverage instead."
        )
    strays = [] if out_of_scope is None else _strays(classifier, out_of_scope, text_columns)
    return Plan(goal, strays, score_every_stage(classifier, strays) if strays else (), earlier_strays)
