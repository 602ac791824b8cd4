"""The jump rule as training follows it. `toolkit.export.head` writes the same rule as a graph."""

from typing import NamedTuple

import torch
from torch import Tensor


class Position(NamedTuple):
    """The current window `[start, end)` and the text's bounds `[first, last)`, each [text, 1], in units."""

    start: Tensor
    end: Tensor
    first: Tensor
    last: Tensor


def moves_of(K: int, backward: bool) -> Tensor:
    """The move that each output of a head stands for."""
    return torch.arange(-K if backward else 0, K + 1)


def landings(at: Position, moves: Tensor, R: int, K: int, guided: bool) -> Tensor:
    """Where each move would start the next window, [text, move].

    A guided head's stride lets it cross the whole text in one move, and an overshoot lands on the last window.
    """
    hops = max(K - 1, 1)
    stride = (at.last - at.first + hops - 1) // hops if guided else 1
    starts = torch.where(moves > 0, at.end + (moves - 1) * stride, at.start + moves * stride)
    if guided:
        starts = torch.minimum(starts, at.last - R)
    return torch.maximum(starts, at.first)


def paper_stops(at: Position, move: Tensor, landing: Tensor) -> Tensor:
    return (move == 0) | (at.end == at.last) | (landing >= at.last)
