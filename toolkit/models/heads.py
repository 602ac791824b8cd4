"""Shuttle heads, which score the moves, and the task head, which scores the answers."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from toolkit.models.rule import Position, guided_landings, landings, moves_of, paper_stops
from toolkit.runtime.bundle.manifest import ReaderSpec
from toolkit.runtime.stages.base import ABSENT

NEVER = 2.0  # a confidence that no answer reaches
GATE_SHARE = 0.25  # of the belief on which a guided reader stops


class Moment(NamedTuple):
    """What a head may look at before it moves. Tensors have one row for each text that is still being read."""

    output: Tensor
    at: Position
    starts: Tensor  # of the windows so far
    ends: Tensor
    rows: Tensor  # in the batch
    text: dict[str, Tensor]  # the whole batch's inputs
    answer: "Answer"


class PaperHead(nn.Module):
    """Fu and Ma's head: the LSTM's output alone decides the move."""

    moves: Tensor
    trains_cell = True  # whether the policy's gradient reaches the cell

    def __init__(self, spec: ReaderSpec, backward: bool) -> None:
        super().__init__()
        self.spec = spec
        self.register_buffer("moves", moves_of(spec.K, backward), persistent=False)
        self.linear = nn.Linear(spec.hidden, len(self.moves))
        nn.init.zeros_(self.linear.bias)

    @torch.no_grad()
    def favour(self, move: int) -> None:
        """Start from a policy that mostly makes moves near this one, and seldom stops."""
        self.linear.weight.zero_()
        self.linear.bias.copy_(-4 * (self.moves - move).abs() / self.spec.K - 2 * (self.moves == 0))

    def options(self, now: Moment) -> tuple[Tensor, Tensor, Tensor]:
        """Each move's landing place and score, and whether the text has a move left to choose."""
        scores = self.linear(now.output if self.trains_cell else now.output.detach())
        return landings(now.at, self.moves, 1), scores, (now.at.end < now.at.last)[:, 0]

    def goes_on(self, now: Moment, move: Tensor, landing: Tensor, margin: Tensor) -> tuple[Tensor, Tensor]:
        """Its stop rule; and by how little it decided, given the `margin` by which the move was chosen."""
        return ~paper_stops(now.at, move, landing)[:, 0], margin


class GuidedHead(PaperHead):
    """Adds the worth of each landing place: the gate's evidence there and its nearness to the end, as far as
    it is still unread. It stops once `stopping_confidence` is `sure_enough`, which is fitted on held-out texts.
    """

    evidence_unit: Tensor
    sure_enough: Tensor

    def __init__(self, spec: ReaderSpec, backward: bool) -> None:
        super().__init__(spec, backward)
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

    def _has_room(self, now: Moment) -> Tensor:
        return (now.ends - now.starts).sum(dim=1) < (now.at.last - now.at.first)[:, 0]

    def options(self, now: Moment) -> tuple[Tensor, Tensor, Tensor]:
        at, R = now.at, self.spec.R
        places, trail = (
            guided_landings(at, self.moves, R, self.spec.K),
            torch.cat([at.first - R, now.starts], dim=1),
        )
        evidence_weight, nearness_weight = self.worth_weights()
        nearness = R / (at.last - places).clamp(min=R)
        fresh = (places[:, :, None] - trail[:, None]).abs().amin(dim=2).clamp(max=R) / R
        worth = (evidence_weight * now.text["evidence"][places] + nearness_weight * nearness) * fresh * fresh
        # The policy's gradient is too noisy to help the cell of a guided reader.
        own = nn.functional.linear(now.output.detach(), self.linear.weight, self.move_bias())
        return places, worth + own, self._has_room(now)

    def goes_on(self, now: Moment, move: Tensor, landing: Tensor, margin: Tensor) -> tuple[Tensor, Tensor]:
        if not now.starts.shape[1]:
            return self._has_room(now), margin
        belief = now.answer.stopping_confidence(
            now.answer(now.output).detach(), now.text["gate_logits"][now.rows]
        )
        spare = belief - self.sure_enough
        return self._has_room(now) & (spare < 0), torch.where(
            spare >= 0, spare, torch.minimum(margin, -spare)
        )


HEAD_MODULES = {"paper": PaperHead, "guided": GuidedHead}


class Answer(nn.Module):
    """Class scores or, given candidates' vectors C, the cloze scores `C W h`."""

    exclusive = True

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

    def stopping_confidence(self, logits: Tensor, gate_logits: Tensor) -> Tensor:
        """More reading seldom changes an answer that the gate shares, so the reader need not be as sure of it."""
        return torch.lerp(logits.softmax(dim=-1), gate_logits.softmax(dim=-1), GATE_SHARE).amax(dim=-1)


class SeveralAnswers(Answer):
    """A score for each label on its own."""

    exclusive = False

    def stopping_confidence(self, logits: Tensor, gate_logits: Tensor) -> Tensor:
        """That of the label most in doubt."""
        return (torch.lerp(logits.sigmoid(), gate_logits.sigmoid(), GATE_SHARE) - 0.5).abs().amin(
            dim=-1
        ) + 0.5
