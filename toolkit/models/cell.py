"""An LSTM that reads a different number of tokens in each row."""

import warnings

import torch
from torch import Tensor, nn

_SATURATED = 1e4


class Cell(nn.Module):
    """State is [text, (h, c) of each layer]. A count of 0 keeps it."""

    hold: Tensor

    def __init__(self, inputs: int, hidden: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.hidden = hidden
        self.layers = nn.ModuleList(nn.LSTM(hidden if layer else inputs, hidden) for layer in range(layers))
        self.dropout = nn.Dropout(dropout)
        # Packed sequences are several times slower on a CPU. Padding instead raises one more input, whose
        # weights shut the input gate and open the forget gate, so `c` is carried unchanged to the end.
        hold = torch.tensor([-_SATURATED, _SATURATED, 0, 0]).repeat_interleave(hidden)[:, None]
        self.register_buffer("hold", hold, persistent=False)
        with torch.no_grad():
            for layer in range(layers):
                self.weights(layer)[2][hidden : 2 * hidden] += 1  # remember by default

    @torch.no_grad()
    def remember_for(self, tokens: int) -> None:
        """Chrono initialisation (Tallec and Ollivier 2018): each unit's memory lasts from 1 to so many steps."""
        for layer in range(len(self.layers)):
            bias, other = self.weights(layer)[2:]
            forget = torch.empty(self.hidden).uniform_(1, tokens).log()
            bias[: 2 * self.hidden], other[: 2 * self.hidden] = torch.cat([-forget, forget]), 0

    def weights(self, layer: int) -> list[Tensor]:
        """Input weights, recurrent weights and their two biases, with gate blocks in the order i, f, g, o."""
        return list(self.layers[layer].parameters())

    def output(self, state: Tensor) -> Tensor:
        """The top layer's `h`."""
        return state[:, -2 * self.hidden : -self.hidden]

    def forward(self, vectors: Tensor, counts: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Read [step, text, feature]. Returns the new state and the top layer's `h` at every step."""
        steps, texts = vectors.shape[:2]
        padding = (torch.arange(steps, device=counts.device)[:, None] >= counts).to(vectors.dtype)[..., None]
        final = (counts - 1).clamp(min=0), torch.arange(texts, device=counts.device)
        before, after = state.split(self.hidden, dim=1), []
        for layer in range(len(self.layers)):
            inputs = torch.cat([self.dropout(vectors) if layer else vectors, padding], dim=2)
            input_weights, *others = self.weights(layer)
            weights = [torch.cat([input_weights, self.hold], dim=1), *others]
            h_c = [part[None].contiguous() for part in before[2 * layer : 2 * layer + 2]]
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "RNN module weights are not part")  # cuDNN copies them
                vectors, _, c = torch.lstm(inputs, h_c, weights, True, 1, 0.0, self.training, False, False)
            after += [vectors[final], c[0]]
        return torch.where(counts[:, None] > 0, torch.cat(after, dim=1), state), vectors
