"""Trains Johansen et al.'s gate, and the decision network on top of it."""

import numpy as np
import torch
from torch import Tensor, nn

from toolkit.calib.curves import accuracy_by_gate_share
from toolkit.calib.forms import calibrated_loss
from toolkit.models.gates import MlpGate
from toolkit.models.model import trace
from toolkit.models.reader import Reader
from toolkit.training.corpus import Corpus
from toolkit.training.fitting import Job, cross_entropy, fit

_DECISION_EPOCHS = 10


def fit_mlp_gate(gate: MlpGate, train: Corpus, held_out: Corpus, job: Job, tuning: bool = False) -> None:
    def loss(rows: np.ndarray) -> Tensor:
        batch = train.take(rows)
        losses = cross_entropy(gate(batch.texts.tokens), batch)
        return (losses * losses.new_tensor(batch.weights)).mean()

    def judge() -> tuple[float, str]:
        logits = gate.scores(held_out.items, held_out.texts.tokens).logits
        value = calibrated_loss(logits, held_out.answers, held_out.weights)
        return (
            -value,
            f"held-out accuracy {held_out.right(logits).mean():.1%}, loss {value:.3f}",
        )

    fit("gate", gate, loss, judge, np.ones(train.rows), job, tuning=tuning, chance=train.chance_loss())


def fit_decision(gate: MlpGate, reader: Reader, unseen: Corpus, held_out: Corpus, job: Job) -> None:
    """Learn to fire where only the reader is right, on rows that neither model has seen."""
    network = gate.decision
    assert network is not None

    def outcomes(corpus: Corpus) -> tuple[Tensor, np.ndarray, np.ndarray]:
        with torch.no_grad():
            hidden = gate.hidden(corpus.texts.tokens)
        logits = gate.scores(corpus.items, corpus.texts.tokens).logits, trace(reader, corpus.texts).logits
        return hidden, corpus.right(logits[0]), corpus.right(logits[1])

    hidden, gate_right, reader_right = outcomes(unseen)
    wanted = hidden.new_tensor(reader_right & ~gate_right)
    held_hidden, *held_right = outcomes(held_out)

    def loss(rows: np.ndarray) -> Tensor:
        return nn.functional.binary_cross_entropy_with_logits(network(hidden[rows])[:, 0], wanted[rows])

    def judge() -> tuple[float, str]:
        # Time saved is linear in the gate's share, so this is SUC for a gate that costs nothing.
        trust = -network(held_hidden)[:, 0].detach().cpu().numpy()
        suc = float(accuracy_by_gate_share(trust, *held_right).mean())
        return suc, f"held-out SUC {suc:.2%}"

    fit("decision network", network, loss, judge, np.ones(unseen.rows), job, epochs=_DECISION_EPOCHS)
