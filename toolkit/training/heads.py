"""What each kind of shuttle head needs from training, besides the policy gradient."""

from collections.abc import Sequence

import numpy as np
import torch

from toolkit.calib.forms import fit_blend
from toolkit.models.heads import NEVER, GuidedHead
from toolkit.models.model import by_length
from toolkit.models.reader import Reader, Rollout
from toolkit.runtime.bundle.manifest import HeadKind
from toolkit.training.corpus import Corpus, encode_all
from toolkit.training.fitting import Job
from toolkit.training.linear_gate import FittedGate, cross_fitted_evidence

_STOP_LEVELS = (0.6, 0.7, 0.75, 0.8, 0.825, 0.85, 0.875, 0.9, 0.93, 0.95, 0.965, 0.98, 0.99, 0.995, 0.999)
_FEWEST_STOP_ROWS = 100


class Fitting:
    """The paper's head, or none, needs nothing."""

    def longest_move(self, R: int) -> int:
        return 2 * R

    def prepare(self, reader: Reader, gate: FittedGate | None, train: Corpus, job: Job) -> Corpus:
        """The rows to train the reader on."""
        return train

    def finish(self, reader: Reader, held_out: Corpus, job: Job) -> None:
        """Called once the reader is trained."""

    def adopt(self, reader: Reader, finished: Sequence[Reader]) -> None:
        """Take what `finish` chose for like readers, since one that trains on every row has none to choose by."""


class GuidedFitting(Fitting):
    def longest_move(self, R: int) -> int:
        return 32

    def prepare(self, reader: Reader, gate: FittedGate | None, train: Corpus, job: Job) -> Corpus:
        """Adds the gate's guidance. The tokens are not respelt, so a rare word teaches nothing about a known one."""
        head, lengths = reader.head(0), train.texts.units.lengths
        assert isinstance(head, GuidedHead) and gate is not None
        texts = encode_all(gate.gate, train.items, scores=False)._replace(tokens=train.texts.tokens)
        if np.mean(lengths > reader.spec.R) > 0.05:  # or else hardly any text has a second window to choose
            job.progress.note("gate: cross-fitting its evidence")
            texts = texts._replace(evidence=cross_fitted_evidence(train, gate) or texts.evidence)
        assert texts.evidence is not None
        a_unit = max(float(texts.evidence.values.sum()), 1.0) / max(lengths.sum(), 1)
        head.evidence_unit.fill_(a_unit * reader.spec.R)
        return train._replace(texts=texts)

    def finish(self, reader: Reader, held_out: Corpus, job: Job) -> None:
        _fit_stopping(reader, held_out, job.config.token_cost)

    def adopt(self, reader: Reader, finished: Sequence[Reader]) -> None:
        levels = torch.stack([other.head(0).get_buffer("sure_enough") for other in finished])
        reader.head(0).get_buffer("sure_enough").fill_(levels.median())


FITTINGS: dict[HeadKind | None, Fitting] = {None: Fitting(), "paper": Fitting(), "guided": GuidedFitting()}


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


def _fit_stopping(reader: Reader, held_out: Corpus, token_cost: float) -> None:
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
    form, blend = held_out.form, fit_blend([logits[:, -1]], held_out.answers, held_out.weights)
    probabilities = form.probabilities(blend.of([logits[:, -1]]))
    belief = np.stack(
        [form.belief(probabilities, form.decide(form.probabilities(own))) for own in logits.swapaxes(0, 1)], 1
    )
    gate_logits = torch.from_numpy(held_out.texts.gate_logits).float()[:, None]
    confidence = reader.answer.stopping_confidence(torch.from_numpy(logits), gate_logits).numpy()
    confidence[:, -1] = NEVER
    texts, tokens = np.arange(held_out.rows), max(len(held_out.texts.tokens.values), 1)

    def worth(level: float) -> float:
        stop = (confidence >= level).argmax(axis=1)
        accuracy = np.average(belief[texts, stop], weights=held_out.weights)
        return accuracy - token_cost * read[texts, stop].sum() / tokens

    head.sure_enough.fill_(max((NEVER, *_STOP_LEVELS), key=worth))
