"""What a `Classifier` returns."""

from array import array
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, Literal

import numpy as np
from msgspec import Struct


class Prediction(Struct, frozen=True, gc=False):
    """One text's answer. `label` is always the likeliest, and `confidence` its calibrated probability."""

    label: str
    confidence: float
    labels: tuple[str, ...]  # those to act on, best first; none if the model abstains
    reason: Literal["empty", "unfamiliar", "unsure"] | None  # why it abstains
    stage: str
    tokens_read: int  # by the reader, re-reads counted; 0 if the gate answered
    tokens_total: int
    classes: tuple[str, ...]  # every label that it could have had
    packed: bytes  # their probabilities as doubles: a list of many would take longer than the gate does

    # Those of `to_dict`.
    FIELDS = ("label", "confidence", "scores", "stage", "tokens_read", "tokens_total", "labels", "reason")

    def __repr__(self) -> str:
        return f"Prediction({', '.join(f'{name}={value!r}' for name, value in self.to_dict().items())})"

    @property
    def probabilities(self) -> list[float]:
        """In the order of `classes`."""
        return array("d", self.packed).tolist()

    @property
    def scores(self) -> dict[str, float]:
        return dict(zip(self.classes, self.probabilities, strict=False))

    def top(self, k: int) -> list[tuple[str, float]]:
        """The `k` likeliest labels with their probabilities, best first."""
        return sorted(self.scores.items(), key=lambda pair: -pair[1])[:k]

    def verdict(self) -> str:
        """For people: the labels to act on, or else why there are none."""
        if self.labels:
            return ", ".join(f"{label} ({self.scores[label]:.1%})" for label in self.labels)
        why = f"Abstains ({self.reason})" if self.reason else "No label"
        return f"{why}; the likeliest is {self.label} ({self.confidence:.1%})"

    def to_dict(self, top_k: int | None = None) -> dict[str, Any]:
        """With `top_k`, `scores` has only so many labels, best first."""
        record = {field: getattr(self, field) for field in self.FIELDS} | {"labels": list(self.labels)}
        return record | {"scores": dict(self.top(top_k))} if top_k else record


def probabilities_of(predictions: Sequence[Prediction]) -> np.ndarray:
    """[prediction, class], for one or more predictions that have the same classes."""
    return np.frombuffer(b"".join(map(attrgetter("packed"), predictions))).reshape(len(predictions), -1)
