"""The two forms of answer, as fitting sees them: one label a text, or any number.

Answers are each row's class, [row], or whether it has each label, [row, label].
"""

from collections.abc import Sequence

import numpy as np
import scipy.special
from scipy import sparse

from toolkit.calib.cutoffs import fit_cutoffs
from toolkit.calib.mixing import Blend, sigmoid_blend, softmax_blend


def same(answers: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each row, whether the two agree in full."""
    return (answers == others).reshape(len(answers), -1).all(axis=1)


class OneLabel:
    exclusive = True  # so only the differences between a row's logits count
    blend = staticmethod(softmax_blend)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return scipy.special.softmax(logits, axis=-1)

    def decide(self, probabilities: np.ndarray, cutoffs: Sequence[float] = ()) -> np.ndarray:
        return probabilities.argmax(axis=-1)

    def belief(self, probabilities: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """The probability of each row's answer."""
        return probabilities[np.arange(len(answers)), answers]

    def least_belief(self, probabilities: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """That of the least likely part of it."""
        return self.belief(probabilities, answers)

    def lead(self, probabilities: np.ndarray, cutoffs: Sequence[float] = ()) -> np.ndarray:
        """How far each row is from another answer, from 0 to 1."""
        ranked = np.sort(np.pad(probabilities, ((0, 0), (1, 0))), axis=1)
        return ranked[:, -1] - ranked[:, -2]

    def certainty(self, probabilities: np.ndarray, cutoffs: Sequence[float] = ()) -> np.ndarray:
        return probabilities.max(axis=1)

    def targets(self, answers: np.ndarray, classes: int) -> sparse.csr_matrix:
        ones = np.ones(len(answers), np.float32)
        return sparse.csr_matrix((ones, answers, np.arange(len(answers) + 1)), (len(answers), classes))

    def names(self, answers: np.ndarray, labels: Sequence[str]) -> list[list[str]]:
        return [[labels[answer]] for answer in answers.tolist()]

    def chance_loss(self, answers: np.ndarray, weights: np.ndarray) -> float:
        """The cross-entropy of guessing by the classes' shares alone."""
        return float(scipy.special.entr(np.bincount(answers, weights) / weights.sum()).sum())

    def first_bias(self, answers: np.ndarray, classes: int) -> np.ndarray:
        return np.zeros(classes, np.float32)

    def steps(self, answers: np.ndarray, classes: int) -> np.ndarray:
        """How fast each class's weights should move."""
        return np.ones(classes, np.float32)

    def cutoffs(self, logits: np.ndarray, answers: np.ndarray) -> tuple[float, ...]:
        return ()

    def right(self, logits: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return same(self.decide(self.probabilities(logits)), answers)


class SeveralLabels(OneLabel):
    """Without cutoffs, a label is given if it is more likely than not."""

    exclusive = False
    blend = staticmethod(sigmoid_blend)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return scipy.special.expit(logits)

    def decide(self, probabilities: np.ndarray, cutoffs: Sequence[float] = ()) -> np.ndarray:
        return probabilities >= np.array(cutoffs or 0.5)

    def belief(self, probabilities: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return np.where(answers, probabilities, 1 - probabilities).prod(axis=1)

    def least_belief(self, probabilities: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return np.where(answers, probabilities, 1 - probabilities).min(axis=1)

    def lead(self, probabilities: np.ndarray, cutoffs: Sequence[float] = ()) -> np.ndarray:
        return 2 * self.certainty(probabilities, cutoffs) - 1

    def certainty(self, probabilities: np.ndarray, cutoffs: Sequence[float] = ()) -> np.ndarray:
        margins = scipy.special.logit(probabilities) - scipy.special.logit(cutoffs or 0.5)
        return scipy.special.expit(np.abs(margins).min(axis=1))

    def targets(self, answers: np.ndarray, classes: int) -> sparse.csr_matrix:
        return sparse.csr_matrix(answers, dtype=np.float32)

    def names(self, answers: np.ndarray, labels: Sequence[str]) -> list[list[str]]:
        return [[labels[place] for place in np.flatnonzero(row).tolist()] for row in answers]

    def chance_loss(self, answers: np.ndarray, weights: np.ndarray) -> float:
        shares = answers.mean(axis=0)
        return float((scipy.special.entr(shares) + scipy.special.entr(1 - shares)).sum())

    def first_bias(self, answers: np.ndarray, classes: int) -> np.ndarray:
        """The logit of each label's share, which small steps would be slow to reach."""
        return scipy.special.logit((answers.sum(axis=0) + 0.5) / (len(answers) + 1)).astype(np.float32)

    def steps(self, answers: np.ndarray, classes: int) -> np.ndarray:
        counts = answers.sum(axis=0) + 1
        return ((counts.mean() / counts) ** 0.25).astype(np.float32)

    def cutoffs(self, logits: np.ndarray, answers: np.ndarray) -> tuple[float, ...]:
        return fit_cutoffs(self.probabilities(logits), answers)


Form = OneLabel
FORMS: dict[bool, Form] = {False: OneLabel(), True: SeveralLabels()}  # by whether a model is multi-label


def form_of(answers: np.ndarray) -> Form:
    return FORMS[answers.ndim > 1]


def fit_blend(
    logits: Sequence[np.ndarray],
    answers: np.ndarray,
    row_weights: np.ndarray | None = None,
    prior: np.ndarray | None = None,
) -> Blend:
    """The weights of greatest likelihood; with few rows, they stay close to `prior`."""
    shares = np.ones(len(answers)) if row_weights is None else row_weights
    return form_of(answers).blend(logits, answers, shares / shares.sum(), prior)


def calibrated_loss(logits: np.ndarray, answers: np.ndarray, row_weights: np.ndarray | None = None) -> float:
    """The cross-entropy at the best temperature: a steadier guide than accuracy, and blind to overconfidence."""
    return fit_blend([logits], answers, row_weights).loss
