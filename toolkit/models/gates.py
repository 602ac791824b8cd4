"""The bag-of-words gates."""

import numpy as np
import torch
from torch import Tensor, nn

from toolkit.models.spec import ModelSpec
from toolkit.runtime.cascade import StageScores
from toolkit.runtime.encoding import Tokenizer
from toolkit.runtime.manifest import GateSpec
from toolkit.runtime.ngrams import NgramGate, table_columns
from toolkit.runtime.ragged import Ragged


class LinearGate(nn.Module):
    """Holds the n-gram table. Training rounds it to int8, after which the runtime's arithmetic is exact."""

    table: Tensor

    def __init__(self, spec: GateSpec) -> None:
        super().__init__()
        self.spec = spec
        self.register_buffer(
            "table", torch.zeros(spec.buckets, table_columns(len(spec.bias)), dtype=torch.int8)
        )

    def scorer(self) -> NgramGate:
        return NgramGate(self.spec, self.table.cpu().numpy())

    def scores(self, tokens: Ragged) -> StageScores:
        return StageScores(self.scorer().logits(tokens))


class MlpGate(nn.Module):
    """Johansen et al.'s gate: the mean word vector, then a two-layer MLP.

    Their decision network, another such MLP on its hidden layer, fires where only the reader would be right.
    """

    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.tokenizer = tokenizer
        width = spec.gate_hidden
        self.embedding = nn.EmbeddingBag(tokenizer.embedding_rows, spec.embedding, include_last_offset=True)
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.dropout = nn.Dropout(spec.dropout)
        self.first, self.second = nn.Linear(spec.embedding, width), nn.Linear(width, len(spec.labels))
        self.decision = (
            nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1)) if spec.decision else None
        )

    def hidden(self, tokens: Ragged) -> Tensor:
        rows = self.tokenizer.rows_of(tokens.values).astype(np.int64)
        inputs = (torch.as_tensor(array, device=self.first.weight.device) for array in (rows, tokens.offsets))
        return self.first(self.dropout(self.embedding(*inputs))).relu()

    def forward(self, tokens: Ragged) -> Tensor:
        return self.second(self.dropout(self.hidden(tokens)))

    @torch.no_grad()
    def scores(self, tokens: Ragged) -> StageScores:
        hidden = self.hidden(tokens)
        trust = (-self.decision(hidden)[:, 0]).sigmoid().cpu().numpy() if self.decision else None
        return StageScores(self.second(hidden).cpu().numpy(), trust)
