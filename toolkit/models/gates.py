"""The bag-of-words gates."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from toolkit.models.spec import ModelSpec
from toolkit.runtime.core.gate import GateSpec, NgramGate, key_arrays
from toolkit.runtime.core.scheme import CHECK_BITS, KEY_BITS
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.runtime.question import Item
from toolkit.runtime.ragged import Arrays, Ragged
from toolkit.runtime.stages.base import StageScores


class LinearGate(nn.Module):
    """Holds the n-gram gate's arrays, and scores with them in PyTorch, as a reference for the core."""

    table: Tensor

    def __init__(self, spec: GateSpec, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.spec, self.tokenizer = spec, tokenizer
        for name, (dtype, shape) in spec.layout().items():
            self.register_buffer(name, torch.from_numpy(np.zeros(shape, dtype)))

    def arrays(self) -> Arrays:
        return {name: tensor.cpu().numpy() for name, tensor in self.named_buffers()}

    def load_arrays(self, arrays: Arrays) -> None:
        self.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})

    def encoder(self) -> NgramGate:
        return NgramGate(self.spec, self.arrays(), self.tokenizer)

    def _rows(self, slots: Tensor) -> Tensor:
        """[slot, column]"""
        if not self.spec.entries:
            return self.table.cpu()[slots]
        starts, classes = (self.get_buffer(name).cpu().long() for name in ("starts", "classes"))
        rows = torch.zeros(len(slots), self.spec.columns, dtype=self.table.dtype)
        for row, start, end in zip(rows, starts[slots].tolist(), starts[slots + 1].tolist(), strict=True):
            row[classes[start:end]] = self.table[start:end].cpu()
        return rows

    def _sums(self, keys: np.ndarray, offsets: np.ndarray) -> tuple[Tensor, Tensor]:
        """Each text's sum of the rows of these keys, and how many of them the table holds."""
        multipliers, checks = (torch.tensor(x).long() % 2**32 for x in key_arrays(self.spec, self.arrays()))
        wanted = torch.from_numpy(keys)
        check = wanted >> KEY_BITS - CHECK_BITS
        mixed = wanted % 2**32 * multipliers[check * len(multipliers) >> 32] % 2**32
        slots = mixed * len(checks) >> 32
        held = checks[slots] == check
        owners = torch.arange(len(offsets) - 1).repeat_interleave(torch.from_numpy(np.diff(offsets)))[held]
        used, columns = slots[held].unique(return_inverse=True)
        counts = torch.sparse_coo_tensor(
            torch.stack([owners, columns]),
            torch.ones(len(owners), dtype=torch.float64),
            (len(offsets) - 1, len(used)),
            check_invariants=True,
        )
        return counts @ self._rows(used).double(), owners.bincount(minlength=len(offsets) - 1)[:, None]

    def scores(self, items: Sequence[Item], tokens: Ragged) -> StageScores:
        """The core gives the keys of the features, and nothing else."""
        spec, lengths = self.spec, torch.from_numpy(tokens.lengths)[:, None].double()
        words, *longer = self.tokenizer.cutter.ngram_keys(*tokens, spec.ngrams)
        sums, known = self._sums(words, tokens.offsets)
        sums += sum(self._sums(keys, tokens.offsets)[0] for keys in longer)
        sums += self._sums(*self.encoder().pieces(items))[0] * ((known + 0.5) / (lengths - known)).clamp(
            max=1
        )
        scores = nn.functional.pad(
            sums * spec.scale / lengths.clamp(min=1).sqrt(), (len(spec.bias) - spec.columns, 0)
        )
        return StageScores(scores.numpy() + spec.bias)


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

    def encoder(self) -> Tokenizer:
        return self.tokenizer

    def hidden(self, tokens: Ragged) -> Tensor:
        rows = self.tokenizer.rows_of(tokens.values).astype(np.int64)
        inputs = (torch.as_tensor(array, device=self.first.weight.device) for array in (rows, tokens.offsets))
        return self.first(self.dropout(self.embedding(*inputs))).relu()

    def forward(self, tokens: Ragged) -> Tensor:
        return self.second(self.dropout(self.hidden(tokens)))

    @torch.no_grad()
    def scores(self, items: Sequence[Item], tokens: Ragged) -> StageScores:
        hidden = self.hidden(tokens)
        trust = (-self.decision(hidden)[:, 0]).sigmoid().cpu().numpy() if self.decision else None
        return StageScores(self.second(hidden).cpu().numpy(), trust)
