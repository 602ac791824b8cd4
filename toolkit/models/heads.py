"""Shuttle heads, which score the moves, and the task head, which scores the answers."""

import torch
from torch import Tensor, nn

from toolkit.models.rule import moves_of
from toolkit.runtime.cascade import ABSENT

NEVER = 2.0  # a confidence that no answer reaches
GATE_SHARE = 0.25  # of the belief on which a guided reader stops


def stopping_confidence(logits: Tensor, gate_logits: Tensor) -> Tensor:
    """More reading seldom changes an answer that the gate shares, so the reader need not be as sure of it."""
    return torch.lerp(logits.softmax(dim=-1), gate_logits.softmax(dim=-1), GATE_SHARE).amax(dim=-1)


class PaperHead(nn.Module):
    """Fu and Ma's head: the LSTM's output alone decides the move."""

    moves: Tensor

    def __init__(self, hidden: int, K: int, backward: bool) -> None:
        super().__init__()
        self.register_buffer("moves", moves_of(K, backward), persistent=False)
        self.linear = nn.Linear(hidden, len(self.moves))
        nn.init.zeros_(self.linear.bias)


class GuidedHead(PaperHead):
    """Adds the worth of each landing place: the gate's evidence there and its nearness to the end, as far as
    it is still unread. It stops once `stopping_confidence` is `sure_enough`, which is fitted on held-out texts.
    """

    evidence_unit: Tensor
    sure_enough: Tensor

    def __init__(self, hidden: int, K: int) -> None:
        super().__init__(hidden, K, backward=True)
        nn.init.zeros_(self.linear.weight)
        # These start as a rule worth imitating: go to the strongest unread evidence, and favour the ending.
        self.log_weights = nn.Parameter(torch.tensor([6.0, 6.0]).log())
        self.register_buffer("evidence_unit", torch.tensor(1.0))  # that of an average window
        self.register_buffer("sure_enough", torch.tensor(NEVER))

    def worth_weights(self) -> tuple[Tensor, Tensor]:
        evidence, nearness = self.log_weights.exp()
        return evidence / self.evidence_unit, nearness

    def move_bias(self) -> Tensor:
        """Move 0 is never picked: stopping is decided apart."""
        return self.linear.bias + ABSENT * (self.moves == 0)

    def score(
        self, output: Tensor, landings: Tensor, evidence: Tensor, trail: Tensor, last: Tensor, R: int
    ) -> Tensor:
        evidence_weight, nearness_weight = self.worth_weights()
        nearness = R / (last - landings).clamp(min=R)
        fresh = (landings[:, :, None] - trail[:, None]).abs().amin(dim=2).clamp(max=R) / R
        worth = (evidence_weight * evidence[landings] + nearness_weight * nearness) * fresh * fresh
        return worth + nn.functional.linear(output, self.linear.weight, self.move_bias())


class Answer(nn.Module):
    """Class scores or, given candidates' vectors C, the cloze scores `C W h`."""

    def __init__(self, inputs: int, outputs: int, dropout: float, cloze: bool) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.linear = nn.Linear(inputs, outputs, bias=not cloze)

    def forward(
        self, output: Tensor, candidates: Tensor | None = None, present: Tensor | None = None
    ) -> Tensor:
        scores = self.linear(self.dropout(output))
        if candidates is None or present is None:
            return scores
        return torch.where(present, (candidates * scores[:, None]).sum(dim=2), ABSENT)
