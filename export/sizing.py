"""Calibrates a run's bundle, and chooses among those that fit a size."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from toolkit.calib.fitting import Fit, Goal
from toolkit.calib.forms import calibrated_loss
from toolkit.calib.recalibrate import refit
from toolkit.calib.scoring import score_every_stage
from toolkit.export.pruning import Candidate, fitting_candidates
from toolkit.runtime import Bundle, Classifier, Prediction
from toolkit.runtime.errors import CheckFailedError
from toolkit.runtime.progress import Progress
from toolkit.training.run import GATE_FILE, Run


@dataclass(frozen=True)
class PruningCost:
    full_size_bytes: int
    vocabulary: int  # words that the reader kept; 0 if it was left out
    full_accuracy: float
    accuracy: float
    answers_changed: float
    on_training_rows: bool  # a cross-validated run has no others


def calibrated(run: Run, bundle: Bundle, progress: Progress) -> tuple[Bundle, Fit]:
    """On the held-out rows; or, if the model has since been trained on those, on their out-of-fold scores."""
    stored, goal = run.out_of_fold_scores(), Goal(multi_label=bundle.manifest.multi_label)
    scores = [stored[stage.name] for stage in bundle.manifest.stages] if stored else None
    with Classifier(bundle, "cpu") as classifier:
        return refit(classifier, run.held_out, goal, 1, progress, scores, run.info.held_out_weights)


def _predictions(bundle: Bundle, run: Run) -> list[Prediction]:
    with Classifier(bundle, "cpu") as classifier:
        return classifier.predict_batch(run.held_out.items)


def _loss(candidate: Candidate) -> float:
    """The error rate of its calibrated cascade. A reader knows its own rows by heart, so on those, the gate's loss."""
    run, bundle = candidate
    answers = run.held_out.answers(bundle.manifest.labels)
    weights = np.array(run.info.held_out_weights)[answers] if run.info.held_out_weights else None
    if run.out_of_fold_scores():
        with Classifier(bundle, "cpu") as classifier:
            return calibrated_loss(
                score_every_stage(classifier, run.held_out.items)[0].logits, answers, weights
            )
    right = run.held_out.right(_predictions(calibrated(run, bundle, Progress())[0], run))
    return float(np.average(~right, weights=weights))


def fit_within(
    run: Run, full: Bundle, max_mb: float, build: Callable[[Run], Bundle], progress: Progress
) -> tuple[Run, tuple[Bundle, Fit], PruningCost]:
    """The best pruned model that fits, its calibrated bundle, and what the pruning cost."""
    too_large = f"The bundle takes {full.size_bytes / 1e6:.2f} MB"
    if GATE_FILE not in run.files:
        raise CheckFailedError(
            f"{too_large}, and only a run with the n-gram gate, in format 3, can be pruned. Nothing was written."
        )
    progress.note(f"Pruning to {max_mb:g} MB.")
    candidates = fitting_candidates(run, int(max_mb * 1e6), build, needs_reader=full.manifest.target == "gpu")
    if (best := min(candidates, key=_loss, default=None)) is None:
        hint = " The teacher cannot be pruned." * ("teacher" in full.manifest.graphs)
        raise CheckFailedError(
            f"{too_large}, and no pruning fits it into {max_mb:g} MB.{hint} Nothing was written."
        )
    bundle, fit = calibrated(*best, progress)
    before, after = _predictions(full, run), _predictions(bundle, run)
    cost = PruningCost(
        full_size_bytes=full.size_bytes,
        vocabulary=len(best.run.model.tokenizer.vocabulary),
        full_accuracy=float(run.held_out.right(before).mean()),
        accuracy=float(run.held_out.right(after).mean()),
        answers_changed=float(
            np.mean([set(x.labels) != set(y.labels) for x, y in zip(before, after, strict=True)])
        ),
        on_training_rows=run.out_of_fold_scores() is not None,
    )
    return best.run, (bundle, fit), cost
