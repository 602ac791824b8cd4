"""Trains the reader: cross-entropy for the answer, REINFORCE for the moves."""

import numpy as np
import torch
from torch import Tensor, nn

from toolkit.calib.forms import calibrated_loss
from toolkit.models.model import trace
from toolkit.models.reader import Reader, Rollout
from toolkit.training import slots
from toolkit.training.corpus import Corpus, Split
from toolkit.training.fitting import Job, cross_entropy, fit

_BASELINE_MEMORY = 0.95
_MEANING_WEIGHT = 2.0  # of the cosine distance to an encoder's vector, beside the cross-entropy


class _Learner(nn.Module):
    """The reader and what only its training needs: the mean reward, and a map from its state to a teacher's."""

    baseline: Tensor

    def __init__(self, reader: Reader, meanings: np.ndarray | None, job: Job) -> None:
        super().__init__()
        self.reader, self._config = reader, job.config
        self.register_buffer("baseline", reader.embedding.weight.new_zeros(()))
        self.meaning = None
        if meanings is not None:
            self.meaning = nn.Linear(
                reader.answer.linear.in_features, meanings.shape[1], device=self.baseline.device
            )

    def forward(self, batch: Corpus, moving: bool) -> Tensor:
        rollout: Rollout = self.reader(slots.shuffled(batch.texts, self.reader.tokenizer.slots), moving)
        losses = self._answer_losses(rollout, batch)
        if self.meaning is not None:
            wanted = torch.as_tensor(batch.meanings, device=losses.device).float()
            losses = losses + _MEANING_WEIGHT * (
                1 - torch.cosine_similarity(self.meaning(rollout.output), wanted)
            )
        if moving:
            moves = self._move_losses(rollout, batch)
            losses = losses + (moves - moves.detach())  # its slope counts, but its value means nothing
        return (losses * torch.as_tensor(batch.weights, dtype=losses.dtype, device=losses.device)).mean()

    def _answer_losses(self, rollout: Rollout, batch: Corpus) -> Tensor:
        losses = cross_entropy(rollout.logits, batch)
        if not (self._config.every_window and len(self.reader.spec.passes) == 1 and rollout.progress):
            return losses
        rows, outputs = (torch.cat(parts) for parts in zip(*rollout.progress, strict=True))
        logits = self.reader.answer(outputs, *(part[rows] for part in rollout.candidates))
        along = torch.zeros_like(losses).index_add(0, rows, cross_entropy(logits, batch, rows))
        return (losses + along / rows.bincount(minlength=len(losses)).clamp(min=1)) / 2

    def _move_losses(self, rollout: Rollout, batch: Corpus) -> Tensor:
        reward = self.baseline.new_tensor(batch.right(rollout.logits.detach().cpu().numpy())) * 2 - 1
        advantage, rollouts = reward - self.baseline, self._config.rollouts
        if rollouts > 1:  # what the text's other rollouts earned tells how hard the text is
            others = advantage.view(-1, rollouts).sum(dim=1).repeat_interleave(rollouts) - advantage
            advantage = advantage - others / (rollouts - 1)
        self.baseline.lerp_(reward.mean(), 1 - _BASELINE_MEMORY)
        return -advantage * rollout.log_probability - self._config.entropy_bonus * rollout.entropy


def _fit(name: str, reader: Reader, split: Split, job: Job, moving: bool, tuning: bool = False) -> None:
    train, held_out = split
    spec, learner = reader.spec, _Learner(reader, train.meanings, job)
    rollouts = job.config.rollouts if moving else 1
    sizes = train.texts.tokens.lengths
    if moving and train.texts.sentences is None:
        sizes = np.minimum(sizes, spec.R * (spec.N + 1))

    def judge() -> tuple[float, str]:
        if held_out is None:
            return 0.0, "done, on every row"
        seen = trace(reader, held_out.texts, moving)
        accuracy = held_out.right(seen.logits).mean()
        read = sum(end - start for windows in seen.windows for start, end in windows)
        loss = calibrated_loss(seen.logits, held_out.answers, held_out.weights)
        share = read / max(len(held_out.texts.tokens.values), 1)
        return -loss, f"held-out accuracy {accuracy:.1%}, loss {loss:.3f}, reading {share:.0%} of the tokens"

    fit(
        name,
        learner,
        lambda rows: learner(train.take(rows.repeat(rollouts)), moving),
        judge,
        sizes,
        job,
        tuning=tuning,
        chance=train.chance_loss(),
    )


def fit_reader(reader: Reader, split: Split, job: Job, tuning: bool = False) -> None:
    moving = reader.spec.head is not None
    if moving and job.config.full_read_first and not (tuning or job.config.warm_start):
        _fit("reader, reading everything", reader, split, job, moving=False)
    _fit("reader", reader, split, job, moving, tuning)
