"""What `Classifier.explain` returns."""

from itertools import chain, pairwise
from typing import Any, Literal

from msgspec import Struct, to_builtins

from toolkit.runtime.prediction import Prediction


class Contribution(Struct, frozen=True, gc=False):
    """One token, `text[start:end]`."""

    start: int
    end: int
    weight: float  # in logits: above 0 it pushes towards the label, and below 0 against it
    known: bool  # whether the model has this word, or takes it for a misspelling of one that it has


class Step(Struct, frozen=True):
    """A stage that the text reached. It answers if its certainty reaches its threshold."""

    stage: str
    certainty: float
    threshold: float | None  # None for the last stage, which always answers

    def sentence(self) -> str:
        if self.threshold is None:
            return f"The {self.stage} is the last stage, so it answers."
        opening = f"The {self.stage}'s certainty is {self.certainty:.1%}"
        if self.threshold > 1:
            return f"{opening}, but it is calibrated to pass every text on."
        if self.certainty < self.threshold:
            return f"{opening}, under its threshold of {self.threshold:.1%}, so the text goes on."
        return f"{opening}, which reaches its threshold of {self.threshold:.1%}, so it answers."


class Explanation(Struct, frozen=True):
    """Why a text got its answer, and how the reader walks it, whether or not the cascade sends it there."""

    prediction: Prediction  # the cascade's
    reader: Prediction | None  # the reader's own, if the bundle has one
    text: str  # in Unicode normal form NFKC
    token_spans: list[tuple[int, int]]  # each token's characters in `text`
    windows: list[tuple[int, int]]  # token spans, in reading order
    route: list[Step]
    towards: str  # the label that `logit` and `contributions` are for
    logit: float  # the label's calibrated logit; with one label a text, less the mean of the others'
    bias: float | None  # where the weights are exact, they add up to `logit - bias`
    method: Literal["exact", "occlusion"]
    contributions: list[Contribution]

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
        named = ("text", "route", "towards", "logit", "bias", "method", "contributions")
        return self.prediction.to_dict() | {
            "reader": self.reader and self.reader.to_dict(),
            "windows": self.windows,
            "character_windows": self.character_windows,
            **{name: to_builtins(getattr(self, name)) for name in named},
        }
