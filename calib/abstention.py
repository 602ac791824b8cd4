"""When not to answer: a score from several signs, and the level at which it meets a goal on new rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np
import scipy.special
from sklearn.linear_model import LogisticRegression

from toolkit.calib.fitting import Stages
from toolkit.data.examples import Examples
from toolkit.runtime import Classifier
from toolkit.runtime.errors import CheckFailedError, InputError
from toolkit.runtime.stages.base import StageScores
from toolkit.runtime.stages.cascade import verdicts

# One-sided. New rows have a sampling error of their own, so the bound on precision is a strict one.
_PRECISION_CONFIDENCE, _COVERAGE_CONFIDENCE = 0.999, 0.9
_FEWEST_BAD_ROWS = 20  # to learn the signs from
_STRAYS_SHARE = 0.95  # of the bad rows' weight, that out-of-scope texts get unless precision is the goal
_BY_CONFIDENCE = (1.0, *[0.0] * 7)


@dataclass(frozen=True)
class Restraint:
    """With neither figure, the level is the one that best tells texts in scope from the others."""

    min_precision: float | None = None
    min_coverage: float | None = None

    def __post_init__(self) -> None:
        if self.min_precision is not None and not 0 < self.min_precision < 1:
            raise InputError(
                f"--min-precision is a share between 0 and 1, such as 0.95, not {self.min_precision}."
            )
        if self.min_coverage is not None and not 0 < self.min_coverage <= 1:
            raise InputError(
                f"--min-coverage is a share above 0 and up to 1, such as 0.9, not {self.min_coverage}."
            )


class Outcome(NamedTuple):
    """On the rows that were fitted to."""

    coverage: float  # of those in scope
    precision: float | None  # None without labels
    out_of_scope_refused: float | None


class Answers(NamedTuple):
    """What a cascade that is never unsure does with each row."""

    stage: np.ndarray
    signs: np.ndarray
    answered: np.ndarray  # unless it is empty or wholly unfamiliar
    given: np.ndarray  # labels
    hits: np.ndarray  # among those
    stray: np.ndarray  # whether it is out of scope

    def assurance(self, weights: np.ndarray) -> np.ndarray:
        """`weights` is [stage, sign and then intercept]."""
        total = (self.signs * weights[self.stage, :-1]).sum(axis=1) + weights[self.stage, -1]
        return np.where(self.answered, total, -np.inf)


class Curve(NamedTuple):
    """One point for each level, from the one that answers fewest rows to the one that answers all that it can."""

    levels: np.ndarray
    covered: np.ndarray  # rows in scope that are answered
    given: np.ndarray
    hits: np.ndarray
    strays: np.ndarray  # out-of-scope rows that get a label

    @classmethod
    def of(cls, answers: Answers, weights: np.ndarray) -> "Curve":
        assurance = answers.assurance(weights)
        order = np.argsort(-assurance, kind="stable")[: answers.answered.sum()]
        ranked = np.append(assurance[order], -1e5)
        ends = np.flatnonzero(ranked[:-1] - ranked[1:] > 1e-6)  # like rows stay on one side
        levels = np.where(ends == len(order) - 1, ranked[-1], (ranked[ends] + ranked[ends + 1]) / 2)
        counts = ~answers.stray, answers.given, answers.hits, answers.stray & (answers.given > 0)
        return cls(levels, *(count[order].cumsum()[ends] for count in counts))


def with_assurance(stages: Stages, weights: Sequence[Sequence[float]]) -> Stages:
    return tuple(
        msgspec.structs.replace(spec, assurance=tuple(own)) for spec, own in zip(stages, weights, strict=True)
    )


def weights_of(stages: Stages) -> np.ndarray:
    """Those that the stages abstain by, or else confidence alone."""
    return np.array([spec.assurance or _BY_CONFIDENCE for spec in stages])


def answers_of(
    classifier: Classifier, stages: Stages, rows: Examples, scores: Sequence[StageScores], strays: int = 0
) -> Answers:
    """`rows` ends with `strays` texts that are out of scope, and `scores` are each stage's for all of them."""
    stages, names = with_assurance(stages, [()] * len(stages)), [str(spec.name) for spec in stages]
    predictions = classifier.with_stages(stages).predict_batch(rows.items)
    strangeness = np.vstack([classifier.stages.strangeness(part) for part in classifier.batches(rows.items)])
    signs = np.stack([verdict.signs for verdict in verdicts(stages, scores, strangeness)])
    stage, stray = (
        np.array([names.index(p.stage) for p in predictions]),
        np.arange(len(rows)) >= len(rows) - strays,
    )
    given = np.array([len(p.labels) for p in predictions])
    truth = rows.label_sets() if rows.labels is not None else [p.labels for p in predictions]
    hits = (
        np.array([len(set(p.labels).intersection(own)) for p, own in zip(predictions, truth, strict=True)])
        * ~stray
    )
    answered = np.array([p.reason is None for p in predictions])
    return Answers(stage, signs[stage, np.arange(len(rows))], answered, given, hits, stray)


def _learnt_weights(answers: Answers, stages: int, goal: Restraint) -> np.ndarray:
    """Logistic regression on whether a row's labels are right. Each stage may depart from the shared weights."""
    stage, signs, _, given, hits, stray = (x[answers.answered] for x in answers)
    good = hits == given
    if min(good.sum(), (~good).sum()) < _FEWEST_BAD_ROWS:
        return np.array([_BY_CONFIDENCE] * stages)
    counts, wrong, astray = np.ones(len(good)), ~good & ~stray, ~good & stray
    if wrong.any() and astray.any() and goal.min_precision is None:
        counts[wrong], counts[astray] = (1 - _STRAYS_SHARE) / wrong.mean(), _STRAYS_SHARE / astray.mean()
        counts[~good] *= np.mean(~good)
    centre, spread = signs.mean(axis=0), signs.std(axis=0) + 1e-6
    plain = np.column_stack([(signs - centre) / spread, np.ones(len(signs))])
    design = np.hstack([plain, *(0.3 * plain * (stage == own)[:, None] for own in range(stages))])
    shared, *own = LogisticRegression(max_iter=1000).fit(design, good, counts).coef_.reshape(stages + 1, -1)
    weights = shared + 0.3 * np.array(own)
    return np.column_stack([weights[:, :-1] / spread, weights[:, -1] - weights[:, :-1] @ (centre / spread)])


def _lower_bound(hits: np.ndarray, trials: np.ndarray | int, confidence: float) -> np.ndarray:
    """Clopper and Pearson's."""
    return np.where(
        hits > 0, scipy.special.betaincinv(np.maximum(hits, 1), trials - hits + 1, 1 - confidence), 0
    )


def _chosen(curve: Curve, answers: Answers, goal: Restraint) -> int:
    """A place on the curve. Raises `CheckFailedError`, with the best that can be done, if none meets the goal."""
    rows, strays = int((~answers.stray).sum()), int(answers.stray.sum())
    if goal == Restraint():
        return int(np.argmax(curve.covered / rows - curve.strays / strays))
    if goal == Restraint(min_coverage=1):
        return len(curve.levels) - 1
    coverage = _lower_bound(curve.covered, rows, _COVERAGE_CONFIDENCE)
    coverage[-1] = curve.covered[-1] / rows  # at the last level nothing was chosen from these rows
    if not len(enough := np.flatnonzero(coverage >= (goal.min_coverage or 0))):
        raise CheckFailedError(
            f"A coverage of {goal.min_coverage:g} cannot be met: the most is {coverage[-1]:.3f}, since the other "
            "texts are empty or have no known word. The bundle is unchanged."
        )
    if goal.min_precision is None:
        return int(enough[0])
    precision = _lower_bound(curve.hits, curve.given, _PRECISION_CONFIDENCE)
    if len(sound := enough[precision[enough] >= goal.min_precision]):
        return int(sound[-1])
    best = enough[precision[enough].argmax()]
    both = f" with a coverage of {goal.min_coverage:g}" if goal.min_coverage else ""
    raise CheckFailedError(
        f"A precision of {goal.min_precision:g}{both} cannot be assured from these {rows:,} rows. The best that can is "
        f"{np.floor(precision[best] * 1000) / 1000:g}, answering {curve.covered[best] / rows:.1%} of them. More rows "
        "would tighten the bound. The bundle is unchanged."
    )


def fit_abstention(
    stages: Stages, answers: Answers, goal: Restraint, labelled: bool, keeps_signs: bool
) -> tuple[Stages, Outcome]:
    """`keeps_signs` keeps the stages' own weights and only moves the level."""
    weights = weights_of(stages) if keeps_signs else _learnt_weights(answers, len(stages), goal)
    if not len((curve := Curve.of(answers, weights)).levels):
        raise CheckFailedError("The model knows no word of any of these texts. The bundle is unchanged.")
    place, strays = _chosen(curve, answers, goal), answers.stray.sum()
    weights[:, -1] -= curve.levels[place]
    never_unsure = place == len(curve.levels) - 1
    outcome = Outcome(
        float(curve.covered[place] / (~answers.stray).sum()),
        float(curve.hits[place] / max(curve.given[place], 1)) if labelled else None,
        float(1 - curve.strays[place] / strays) if strays else None,
    )
    return with_assurance(stages, [()] * len(stages) if never_unsure else weights.tolist()), outcome
