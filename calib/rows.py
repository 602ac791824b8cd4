"""Which of a user's rows a bundle may be calibrated on, and whether they are enough."""

import numpy as np

from toolkit.data.columns import listing
from toolkit.data.examples import Examples
from toolkit.runtime import Classifier, InputError

FEWEST_ROWS = 100


def _classes_expected(classifier: Classifier, rows: int) -> float:
    """Among so many rows like the training ones. Format 2 has no shares, but its answer for no text follows them."""
    shares = classifier.bundle.manifest.class_shares or classifier.predict("").probabilities
    return float((1 - (1 - np.array(shares)) ** rows).sum())


def check_enough(rows: Examples, left_out: int, classifier: Classifier) -> None:
    """Too few rows, or too few of the classes, would replace a sound calibration with noise."""
    name, labels = rows.source or "The data", classifier.labels
    if unknown := rows.unknown_labels(labels):
        raise InputError(f"{name} has labels that the model does not know: {listing(unknown)}.")
    if (distinct := len(np.unique(rows.keys()))) < FEWEST_ROWS:
        trained_on = f", besides {left_out:,} that it was trained on" * bool(left_out)
        raise InputError(
            f"{name} has {distinct} distinct text(s) that are new to the model{trained_on}. Calibrating takes at "
            f"least {FEWEST_ROWS}. The bundle is unchanged."
        )
    if not labels or classifier.bundle.manifest.multi_label:  # there, each label is shrunk towards the rest
        return
    shown = set(rows.labels or (answer.label for answer in classifier.predict_batch(rows.items)))
    if len(shown) <= max((expected := _classes_expected(classifier, distinct)) / 2, 1):
        judged = "" if rows.labels else ", going by the model's answers"
        raise InputError(
            f"{name} has only {len(shown)} of the model's {len(labels):,} classes{judged} ({listing(sorted(shown))}). "
            f"{distinct:,} rows should show about {max(expected, 2):.0f}, and calibrating takes more than half of "
            "those. Draw rows from all your data. The bundle is unchanged."
        )
