"""The jump rule as training follows it. `toolkit.export.heads` writes the same rule as a graph."""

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


def landings(at: Position, moves: Tensor, stride: Tensor | int) -> Tensor:
    """Where each move would start the next window, [text, move]."""
    starts = torch.where(moves > 0, at.end + (moves - 1) * stride, at.start + moves * stride)
    return torch.maximum(starts, at.first)


def guided_landings(at: Position, moves: Tensor, R: int, K: int) -> Tensor:
    """The stride lets one move cross the whole text, and an overshoot lands on the last window."""
    hops = max(K - 1, 1)
    starts = landings(at, moves, (at.last - at.first + hops - 1) // hops)
    return torch.minimum(starts, torch.maximum(at.last - R, at.first))


def paper_stops(at: Position, move: Tensor, landing: Tensor) -> Tensor:
    return (move == 0) | (at.end == at.last) | (landing >= at.last)
