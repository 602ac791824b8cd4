"""A gate and a reader, and their answers for many texts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from toolkit.models.gates import LinearGate, MlpGate
from toolkit.models.reader import Reader
from toolkit.models.spec import ModelSpec
from toolkit.runtime.core.gate import NgramGate
from toolkit.runtime.core.tokenizer import Encoded, Tokenizer
from toolkit.runtime.question import Item
from toolkit.runtime.ragged import budget_slices
from toolkit.runtime.stages.base import StageScores, stack_logits

_BATCH_TOKENS = 40_000


class Trace(NamedTuple):
    """The reader's greedy run, with one entry for each text."""

    logits: np.ndarray
    windows: list[list[tuple[int, int]]]
    margin: np.ndarray


def by_length(batch: Encoded) -> list[np.ndarray]:
    """Rows in groups of like length, so that little is padded."""
    order = batch.tokens.lengths.argsort(kind="stable")
    sizes = 2 ** np.ceil(np.log2(batch.tokens.lengths[order] + 32))
    return [order[part] for part in budget_slices(sizes, _BATCH_TOKENS)]


@torch.no_grad()
def trace(reader: Reader, batch: Encoded, moving: bool = True) -> Trace:
    groups = by_length(batch)
    logits, windows, margins = [], [], []
    reader.eval()
    for rows in groups:
        rollout = reader(batch.take(rows), moving)
        logits.append(rollout.logits.cpu().numpy())
        windows += rollout.windows.spans()
        margins.append(rollout.margin.cpu().numpy())
    back = np.concatenate(groups).argsort()
    return Trace(stack_logits(logits)[back], [windows[row] for row in back], np.concatenate(margins)[back])


class Model(nn.Module):
    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.spec, self.tokenizer = spec, tokenizer
        self.reader = Reader(spec, tokenizer) if spec.reader else None
        self.gate: LinearGate | MlpGate | None = None
        if spec.gate:
            self.gate = (
                LinearGate(spec.gate, tokenizer) if spec.gate.kind == "ngram" else MlpGate(spec, tokenizer)
            )

    def encoder(self) -> Tokenizer | NgramGate:
        return self.tokenizer if self.gate is None else self.gate.encoder()

    def required_reader(self) -> Reader:
        assert self.reader is not None
        return self.reader

    def network_scores(
        self, items: Sequence[Item], batch: Encoded
    ) -> tuple[dict[str, StageScores], Trace | None]:
        """The scores of each stage that is a neural network, and how the reader came by its.

        `batch` is what `encoder` makes of `items`.
        """
        gate = {"gate": self.gate.scores(items, batch.tokens)} if isinstance(self.gate, MlpGate) else {}
        if self.reader is None:
            return gate, None
        seen = trace(self.reader, batch)
        return gate | {"reader": StageScores(seen.logits)}, seen
