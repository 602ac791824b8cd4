"""Accuracy against time saved, as Johansen et al. compare routing strategies."""

from typing import NamedTuple

import numpy as np


class Curve(NamedTuple):
    """One point for each number of texts that the gate answers, from none to all."""

    time_saved: np.ndarray  # as a share of the time that the reader alone takes
    accuracy: np.ndarray

    @property
    def suc(self) -> float:
        """Speed under the curve: the mean accuracy over the range in which time is saved."""
        saving = self.time_saved >= 0
        return float(self.accuracy[saving].mean() if saving.any() else self.accuracy[-1])


def accuracy_by_gate_share(
    certainty: np.ndarray, gate_right: np.ndarray, reader_right: np.ndarray
) -> np.ndarray:
    """The accuracy if the gate answers the 0, 1, ... n texts that it is most certain of."""
    order = np.argsort(-certainty, kind="stable")
    changes = gate_right[order].astype(int) - reader_right[order]
    return (reader_right.sum() + np.concatenate([[0], changes.cumsum()])) / len(order)


def guided_curve(accuracy: np.ndarray, gate_ms: float, escalation_ms: float, reader_ms: float) -> Curve:
    """Every text pays for the gate, and those passed on pay `escalation_ms` more."""
    gate_share = np.linspace(0, 1, len(accuracy))
    return Curve(1 - (gate_ms + (1 - gate_share) * escalation_ms) / reader_ms, accuracy)


def random_curve(gate_right: np.ndarray, reader_right: np.ndarray, gate_ms: float, reader_ms: float) -> Curve:
    """Each text goes to one model or the other by lot."""
    share = np.linspace(0, 1, len(gate_right) + 1)
    return Curve(
        share * (1 - gate_ms / reader_ms), share * gate_right.mean() + (1 - share) * reader_right.mean()
    )
