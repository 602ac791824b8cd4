"""The precision that a bundle could reach by answering fewer texts."""

from dataclasses import dataclass

import numpy as np

from toolkit.calib.abstention import Curve, answers_of, weights_of
from toolkit.calib.scoring import score_every_stage
from toolkit.data.examples import Examples
from toolkit.evaluation import evaluate
from toolkit.runtime import Classifier

_POINTS = 101
_FEWEST_LABELS = 10  # for a precision that means anything


@dataclass(frozen=True)
class CoverageAnalysis:
    coverage: list[float]
    precision: list[float]
    own_coverage: float  # as the bundle is calibrated
    own_precision: float | None


def analyse_coverage(classifier: Classifier, examples: Examples) -> CoverageAnalysis:
    """Texts are ranked by the bundle's own score for abstaining, or else by confidence."""
    stages, own = classifier.bundle.manifest.stages, evaluate(classifier, examples)
    answers = answers_of(classifier, stages, examples, score_every_stage(classifier, examples.items))
    curve = Curve.of(answers, weights_of(stages))
    places = np.flatnonzero(curve.given >= _FEWEST_LABELS)
    places = places[np.unique(np.linspace(0, len(places) - 1, min(_POINTS, len(places))).astype(int))]
    coverage, precision = curve.covered[places] / len(examples), curve.hits[places] / curve.given[places]
    return CoverageAnalysis(coverage.tolist(), precision.tolist(), own.coverage, own.precision)
