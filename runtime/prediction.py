"""What a `Classifier` returns."""

from itertools import chain, pairwise
from typing import Any

from msgspec import Struct


class Prediction(Struct, frozen=True, gc=False):
    """One text's answer. `confidence` is the calibrated probability of `label`."""

    label: str
    confidence: float
    stage: str
    tokens_read: int  # by the reader, re-reads counted; 0 if the gate answered
    tokens_total: int
    labels: tuple[str, ...]
    probabilities: list[float]  # in the order of `labels`

    FIELDS = ("label", "confidence", "scores", "stage", "tokens_read", "tokens_total")  # those of `to_dict`

    @property
    def scores(self) -> dict[str, float]:
        return dict(zip(self.labels, self.probabilities, strict=False))

    def top(self, k: int) -> list[tuple[str, float]]:
        """The `k` likeliest labels with their probabilities, best first."""
        return sorted(self.scores.items(), key=lambda pair: -pair[1])[:k]

    def to_dict(self) -> dict[str, Any]:
        return {field: getattr(self, field) for field in self.FIELDS}


class Explanation(Struct, frozen=True):
    """How the reader walks a text, whether or not the cascade sends the text to it."""

    prediction: Prediction  # the cascade's
    reader: Prediction  # the reader's own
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
            "reader": self.reader.to_dict(),
            "text": self.text,
            "windows": self.windows,
            "character_windows": self.character_windows,
        }
