"""The reader: a list of passes over the text, then an answer. Every text of a batch moves at once."""

from dataclasses import dataclass, field

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, nn

from toolkit.models.cell import Cell
from toolkit.models.heads import HEAD_MODULES, Answer, Moment, PaperHead, SeveralAnswers
from toolkit.models.rule import Position
from toolkit.models.spec import ModelSpec
from toolkit.runtime.bundle.manifest import PassSpec
from toolkit.runtime.core.tokenizer import Encoded, Tokenizer
from toolkit.runtime.ragged import Arrays
from toolkit.runtime.stages import passes
from toolkit.runtime.stages.heads import HEADS
from toolkit.runtime.stages.passes import Windows

Tensors = dict[str, Tensor]
_SENTENCE_TOKENS = 24  # roughly


@dataclass
class Rollout:
    """What the reader did with a batch. Tensors have one row for each text."""

    log_probability: Tensor  # of the moves that were sampled
    entropy: Tensor
    margin: Tensor  # by how little the closest greedy decision was made
    output: Tensor = field(init=False)  # of every pass, side by side
    logits: Tensor = field(init=False)
    windows: Windows = field(init=False)
    candidates: tuple[Tensor, ...] = ()  # a cloze question's vectors, and which are present
    # The texts still being read, and the top layer's output, after each window of a single pass.
    progress: list[tuple[Tensor, Tensor]] = field(default_factory=list)


class Reader(nn.Module):
    """Samples its moves in training mode, and takes the best one otherwise."""

    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer) -> None:
        super().__init__()
        assert spec.reader is not None
        self.spec, self.tokenizer = spec.reader, tokenizer
        hidden, kind, walks = self.spec.hidden, self.spec.head, self.spec.passes
        self._protocol = HEADS[kind]  # what the head asks of the loop, here as at run time
        self.embedding = nn.Embedding(tokenizer.embedding_rows, spec.embedding)
        nn.init.normal_(self.embedding.weight, std=0.15)
        self.word_dropout = nn.Dropout1d(spec.word_dropout)
        self.dropout = nn.Dropout(spec.embedding_dropout)
        self.cells = nn.ModuleList(
            Cell(spec.embedding, hidden, self.spec.layers, spec.dropout) for _ in walks
        )
        self.heads = nn.ModuleList(HEAD_MODULES[kind](self.spec, spec.backward) for _ in walks if kind)
        cloze = spec.task == "cloze"
        self.answer = (SeveralAnswers if spec.multi_label else Answer)(
            hidden * len(walks), spec.embedding if cloze else len(spec.labels), spec.dropout, cloze
        )

    def cell(self, index: int) -> Cell:
        cell = self.cells[index]
        assert isinstance(cell, Cell)
        return cell

    def head(self, index: int) -> PaperHead:
        head = self.heads[index]
        assert isinstance(head, PaperHead)
        return head

    def tensors(self, arrays: Arrays) -> Tensors:
        """The arrays on the model's device, with `tokens` as places in a table of just their vectors."""
        device = self.embedding.weight.device
        tensors = {name: torch.as_tensor(array, device=device) for name, array in arrays.items()}
        tensors = {name: t if t.is_floating_point() else t.long() for name, t in tensors.items()}
        if "tokens" in tensors:  # one dense gradient of the embedding a pass, not one a window
            rows, tensors["tokens"] = tensors["tokens"].unique(return_inverse=True)
            tensors["vectors"] = self.embedding(rows)
        return tensors

    def _read(
        self, index: int, text: Tensors, start: Tensor, end: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Run a pass's cell over the tokens `[start, end)` of each row."""
        counts = (end - start)[:, 0]
        steps = torch.arange(int(counts.max()), device=counts.device)
        if not len(steps):
            return state, state.new_zeros(0, len(state), self.spec.hidden)
        places = (start.T + steps[:, None]).clamp(max=len(text["tokens"]) - 1)
        vectors = self.word_dropout(nn.functional.embedding(text["tokens"][places], text["vectors"]))
        return self.cell(index)(self.dropout(vectors), counts, state)

    def read(self, index: int, text: Tensors, start: Tensor, end: Tensor, state: Tensor) -> Tensor:
        """Sentences differ much in length, so the longest quarter is finished apart, to pad the rest less."""
        if "units" not in text:
            return self._read(index, text, start, end, state)[0]
        start, end = text["units"][start], text["units"][end]
        pause = torch.minimum(end, start + (end - start).float().quantile(0.75).long())
        state, late = self._read(index, text, start, pause, state)[0], (pause < end)[:, 0].nonzero()[:, 0]
        if not len(late):
            return state
        return state.index_copy(0, late, self._read(index, text, pause[late], end[late], state[late])[0])

    def forward(self, batch: Encoded, moving: bool = True) -> Rollout:
        """Without `moving`, every pass reads the whole text."""
        zeros = self.embedding.weight.new_zeros(batch.rows)
        rollout = Rollout(zeros, zeros, zeros + torch.inf)
        outputs, windows = [], []
        for index, walk in enumerate(self.spec.passes):
            state, seen = self._walk(index, walk if moving else replace(walk, head=None), batch, rollout)
            outputs.append(self.cell(index).output(state))
            windows.append(seen)
        rollout.windows = Windows.join(windows)
        rollout.output = torch.cat(outputs, dim=1)
        rollout.candidates = self._candidates(batch)
        rollout.logits = self.answer(rollout.output, *rollout.candidates)
        return rollout

    def _candidates(self, batch: Encoded) -> tuple[Tensor, ...]:
        if batch.candidates is None:
            return ()
        inputs = self.tensors(self.tokenizer.candidate_inputs(batch.candidates))
        vectors = (self.embedding(inputs["candidates"]) * inputs["shares"][..., None]).sum(dim=2)
        return vectors, inputs["shares"][..., 0] > 0

    def _walk(self, index: int, walk: PassSpec, batch: Encoded, rollout: Rollout) -> tuple[Tensor, Windows]:
        state = self.tensors({"state": passes.initial_state(self.spec, batch.rows)})["state"]
        if walk.prefix and batch.query is not None:
            query = self.tensors(passes.prefix_inputs(batch.query, self.tokenizer, units=False))
            state, _ = self._read(index, query, query["start"], query["end"], state)
        # Where one window holds each text, no move matters and so none can be learnt.
        moves = walk.head and not (self.training and batch.units.lengths.max() <= self.spec.R)
        protocol = self._protocol if moves else HEADS[None]
        arrays = passes.text_inputs(batch, self.tokenizer, walk, protocol, self.spec)
        text, opening = (
            self.tensors(arrays),
            self.tensors(passes.opening_inputs(batch, protocol, self.spec)),
        )
        if moves:
            state, starts, ends = self._shuttle(index, text, opening, state, rollout)
        else:
            starts, ends = opening["start"], opening["end"]
            bounds = (text["units"][at] if "units" in text else at for at in (starts, ends))
            state, outputs = self._read(index, text, next(bounds), next(bounds), state)
            lengths = torch.as_tensor(batch.tokens.lengths, device=state.device)
            gap = self.spec.R * (1 if batch.sentences is None else _SENTENCE_TOKENS)
            marks = torch.arange(gap - 1, max(len(outputs) * (not walk.head), gap - 1), gap)
            for mark, output in zip(marks.tolist(), outputs[marks].unbind(), strict=True):
                live = (lengths > mark + 1).nonzero()[:, 0]
                rollout.progress.append((live, output[live]))
            rollout.progress.append(
                (torch.arange(batch.rows, device=state.device), self.cell(index).output(state))
            )
        spans = (passes.in_tokens(np.asarray(positions.cpu()), arrays) for positions in (starts, ends))
        return state, passes.windows_in_text(next(spans), next(spans), batch.tokens, walk)

    def _shuttle(
        self, index: int, text: Tensors, opening: Tensors, state: Tensor, rollout: Rollout
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The final states, and the starts and ends of the windows as [text, window]."""
        first, last, R = opening["first"], opening["last"], self.spec.R
        starts, ends = first.repeat(1, self.spec.N + 1), first.repeat(1, self.spec.N + 1)
        live = (last > first)[:, 0].nonzero()[:, 0]
        at = Position(*(opening[name][live] for name in Position._fields))
        output = self.cell(index).output(state[live])
        for step in range(self.spec.N + 1):
            if step or self._protocol.picks_first_window:
                now = Moment(output, at, starts[live, :step], ends[live, :step], live, text, self.answer)
                start, going = self._move(self.head(index), now, rollout)
                live, start = live[going], start[going]
                at = Position(start, torch.minimum(start + R, last[live]), first[live], last[live])
            if not len(live):
                break
            starts[live, step], ends[live, step] = at.start[:, 0], at.end[:, 0]
            current = self.read(index, text, at.start, at.end, state[live])
            state, output = state.index_copy(0, live, current), self.cell(index).output(current)
            rollout.progress.append((live, output))
        return state, starts, ends

    def _move(self, head: PaperHead, now: Moment, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """Each live text's next start, and whether it goes there. The choice is recorded in `rollout`."""
        (places, scores, choosing), live = head.options(now), now.rows
        policy = torch.distributions.Categorical(logits=scores, validate_args=False)
        choice = (policy.sample() if self.training else scores.argmax(dim=1))[:, None]
        landing = places.gather(1, choice)
        alike = (places == landing) & ((head.moves == 0) == (head.moves[choice] == 0))
        margin = (scores.gather(1, choice)[:, 0] - scores.masked_fill(alike, -torch.inf).amax(dim=1)).detach()
        going, margin = head.goes_on(now, head.moves[choice], landing, margin)
        matters = choosing & (now.at.last - now.at.first > self.spec.R)[:, 0]
        rollout.log_probability = rollout.log_probability.index_add(
            0, live, policy.log_prob(choice[:, 0]) * matters
        )
        rollout.entropy = rollout.entropy.index_add(0, live, policy.entropy() * matters)
        rollout.margin[live] = torch.minimum(rollout.margin[live], margin.masked_fill(~matters, torch.inf))
        return landing, going
