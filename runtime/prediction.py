"""What a `Classifier` returns."""

from array import array
from collections.abc import Sequence
from itertools import chain, pairwise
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


class Explanation(Struct, frozen=True):
    """How the reader walks a text, whether or not the cascade sends the text to it."""

    prediction: Prediction  # the cascade's
    reader: Prediction | None  # the reader's own, if the bundle has one
    text: str  # in Unicode normal form NFKC
    token_spans: list[tuple[int, int]]  # each token's characters in `text`
    windows: list[tuple[int, int]]  # token spans, in reading order

    @property
    def character_windows(self) -> list[tuple[int, int]]:
        return [(self.token_spans[start][0], self.token_spans[end - 1][1]) for start, end in self.windows]

    def stretches(self) -> list[tuple[str, list[int]]]:
        """`text`, cut wherever a window starts or ends, with the numbers (from 1) of the windows over each part."""
        windows = self.character_windows
        cuts = sorted({0, len(self.text), *chain.from_iterable(windows)})
        return [
            (self.text[start:end], [number for number, (s, e) in enumerate(windows, 1) if s <= start < e])
            for start, end in pairwise(cuts)
        ]

    def to_dict(self) -> dict[str, Any]:
        return self.prediction.to_dict() | {
            "reader": self.reader and self.reader.to_dict(),
            "text": self.text,
            "windows": self.windows,
            "character_windows": self.character_windows,
        }
