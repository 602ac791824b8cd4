"""Trains the reader: cross-entropy for the answer, REINFORCE for the moves."""

import numpy as np
import torch
from torch import Tensor, nn

from toolkit.calib.mixing import calibrated_loss, fit_weights
from toolkit.models.heads import NEVER, GuidedHead, stopping_confidence
from toolkit.models.model import by_length, trace
from toolkit.models.reader import Reader, Rollout
from toolkit.runtime.cascade import softmax
from toolkit.training.corpus import Corpus
from toolkit.training.fitting import Job, cross_entropy, fit

_BASELINE_MEMORY = 0.95
_STOP_LEVELS = (0.6, 0.7, 0.75, 0.8, 0.825, 0.85, 0.875, 0.9, 0.93, 0.95, 0.965, 0.98, 0.99, 0.995, 0.999)
_FEWEST_STOP_ROWS = 100


class _Learner(nn.Module):
    """The reader and the running mean of its reward, which is saved with it so that training can resume."""

    baseline: Tensor

    def __init__(self, reader: Reader, job: Job) -> None:
        super().__init__()
        self.reader, self._config = reader, job.config
        self.register_buffer("baseline", reader.embedding.weight.new_zeros(()))

    def forward(self, batch: Corpus) -> Tensor:
        rollout: Rollout = self.reader(batch.texts)
        losses = self._answer_losses(rollout, batch)
        if self.reader.spec.head:
            moves = self._move_losses(rollout, batch)
            losses = losses + (moves - moves.detach())  # its slope counts, but its value means nothing
        return (losses * torch.as_tensor(batch.weights, dtype=losses.dtype, device=losses.device)).mean()

    def _answer_losses(self, rollout: Rollout, batch: Corpus) -> Tensor:
        losses = cross_entropy(rollout.logits, batch)
        single = len(self.reader.spec.passes) == 1 and batch.texts.candidates is None
        if not (self._config.every_window and single and rollout.progress):
            return losses
        rows, outputs = (torch.cat(parts) for parts in zip(*rollout.progress, strict=True))
        along = torch.zeros_like(losses).index_add(
            0, rows, cross_entropy(self.reader.answer(outputs), batch, rows)
        )
        return (losses + along / rows.bincount(minlength=len(losses)).clamp(min=1)) / 2

    def _move_losses(self, rollout: Rollout, batch: Corpus) -> Tensor:
        right = rollout.logits.argmax(dim=1) == torch.as_tensor(batch.answers, device=self.baseline.device)
        reward = right * 2.0 - 1
        advantage, rollouts = reward - self.baseline, self._config.rollouts
        if rollouts > 1:  # what the text's other rollouts earned tells how hard the text is
            others = advantage.view(-1, rollouts).sum(dim=1).repeat_interleave(rollouts) - advantage
            advantage = advantage - others / (rollouts - 1)
        self.baseline.lerp_(reward.mean(), 1 - _BASELINE_MEMORY)
        return -advantage * rollout.log_probability - self._config.entropy_bonus * rollout.entropy


def fit_reader(reader: Reader, train: Corpus, held_out: Corpus, job: Job, tuning: bool = False) -> None:
    spec, learner = reader.spec, _Learner(reader, job)
    rollouts = job.config.rollouts if spec.head else 1
    sizes = train.texts.tokens.lengths
    if spec.head and train.texts.sentences is None:
        sizes = np.minimum(sizes, spec.R * (spec.N + 1))

    def judge() -> tuple[float, str]:
        seen = trace(reader, held_out.texts)
        accuracy = (seen.logits.argmax(axis=1) == held_out.answers).mean()
        read = sum(end - start for windows in seen.windows for start, end in windows)
        loss = calibrated_loss(seen.logits, held_out.answers, held_out.weights)
        share = read / max(len(held_out.texts.tokens.values), 1)
        return -loss, f"held-out accuracy {accuracy:.1%}, loss {loss:.3f}, reading {share:.0%} of the tokens"

    fit(
        "reader",
        learner,
        lambda rows: learner(train.take(rows.repeat(rollouts))),
        judge,
        sizes,
        job,
        tuning=tuning,
        chance=train.chance_loss(),
    )


@torch.no_grad()
def _answers_by_window(reader: Reader, corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
    """Logits [text, window, class] and tokens read so far [text, window]; both stand still once a text ends."""
    windows = reader.spec.N + 1
    logits = np.zeros((corpus.rows, windows, reader.answer.linear.out_features), np.float32)
    read = np.zeros((corpus.rows, windows))
    for rows in by_length(corpus.texts):
        rollout: Rollout = reader(corpus.texts.take(rows))
        read[rows] = (rollout.windows.ends - rollout.windows.starts).cumsum(axis=1)
        for step, (live, output) in enumerate(rollout.progress):
            logits[rows[live.cpu().numpy()], step:] = reader.answer(output).cpu().numpy()[:, None]
    return logits, read


def fit_stopping(reader: Reader, held_out: Corpus, token_cost: float) -> None:
    """Choose the confidence at which a guided reader stops: the best accuracy less the cost of its tokens.

    This needs held-out rows, since the reader is too sure of its own. An early answer's accuracy is taken to
    be its calibrated probability after the last window, which is far less noisy than counting mistakes.
    """
    head = reader.head(0)
    assert isinstance(head, GuidedHead) and held_out.texts.gate_logits is not None
    head.sure_enough.fill_(NEVER)
    if held_out.rows < _FEWEST_STOP_ROWS:
        return
    logits, read = _answers_by_window(reader.eval(), held_out)
    belief = softmax(logits[:, -1] * fit_weights([logits[:, -1]], held_out.answers, held_out.weights)[0])
    gate_logits = torch.from_numpy(held_out.texts.gate_logits.values)[:, None]
    confidence = stopping_confidence(torch.from_numpy(logits), gate_logits).numpy()
    confidence[:, -1] = NEVER
    texts, tokens = np.arange(held_out.rows), max(len(held_out.texts.tokens.values), 1)

    def worth(level: float) -> float:
        stop = (confidence >= level).argmax(axis=1)
        accuracy = np.average(belief[texts, logits[texts, stop].argmax(axis=1)], weights=held_out.weights)
        return accuracy - token_cost * read[texts, stop].sum() / tokens

    head.sure_enough.fill_(max((NEVER, *_STOP_LEVELS), key=worth))
