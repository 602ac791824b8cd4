"""`eval --errors`: the rows that a model gets wrong."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from toolkit.data.examples import Examples, as_text
from toolkit.data.results import result_columns, write_table
from toolkit.runtime import Prediction

_SCORES_KEPT = 5


def _confidence_in_mistake(prediction: Prediction, truth: str | list[str]) -> float:
    """With several labels, in the surest of its wrong decisions: a label given, or one left off."""
    if isinstance(truth, str):
        return prediction.confidence
    scores = prediction.scores
    return max(abs((label in truth) - scores.get(label, 0)) for label in {*truth} ^ {*prediction.labels})


def wrong_rows(examples: Examples, predictions: Sequence[Prediction]) -> list[int]:
    """The most confident first."""
    truth = examples.labels or []
    wrong = np.flatnonzero(~examples.right(predictions)).tolist()
    return sorted(wrong, key=lambda row: -_confidence_in_mistake(predictions[row], truth[row]))


def write_mistakes(
    path: str | Path, examples: Examples, predictions: Sequence[Prediction], rows: list[int]
) -> None:
    wrong = examples.take(rows)
    own: dict[str, list[Any]] = {
        "row": [row + 1 for row in rows],
        "text": list(map(as_text, wrong.items)),
        "expected": wrong.labels or [],
    }
    write_table(path, own | result_columns([predictions[row] for row in rows], _SCORES_KEPT))
