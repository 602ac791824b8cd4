"""A cloze reader's entity slots in training: their first weights, and dealing them out anew."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from toolkit.models.reader import Reader
from toolkit.runtime.core.tokenizer import Encoded
from toolkit.runtime.ragged import Ragged

_SIGNAL = 4.0  # a slot's vector, on its own axis
_PASSED = 0.75  # roughly the output of a unit that has taken in one such signal
_WIDE = 7.0  # a gate's bias that holds it open, or shut, over hundreds of tokens


def shuffled(texts: Encoded, slots: int) -> Encoded:
    """Which slot an entity has says nothing about it, so each batch deals them out anew."""
    if not slots or texts.query is None or texts.candidates is None:
        return texts
    dealt = torch.randperm(slots).numpy() + 1

    def renamed(keys: Ragged) -> Ragged:
        is_slot = (keys.values > 0) & (keys.values <= slots)
        return keys.holding(np.where(is_slot, dealt.take(keys.values - 1, mode="clip"), keys.values))

    return texts._replace(
        tokens=renamed(texts.tokens), query=renamed(texts.query), candidates=renamed(texts.candidates)
    )


def _clear(weights: list[Tensor], units: slice, biases: list[float]) -> tuple[Tensor, Tensor]:
    """Leave these units only their gates' biases. Gives their input gates' weights: for the input, and for `h`."""
    inputs, recurrent, bias, other = (part.unflatten(0, (4, -1))[:, units] for part in weights)
    for part in (inputs, recurrent, other):
        part.zero_()
    bias.copy_(torch.tensor(biases)[:, None])
    return inputs[0], recurrent[0]


def _pooled(slopes: Tensor, slots: int, first: int, moving: bool) -> Tensor:
    """The counting units do one job, so they share the gradient of every weight from column `first` on.

    A reader that moves often misses the answer, and that noise would undo their input and forget gates.
    """
    slopes = slopes.clone()
    own = slopes.view(4, len(slopes) // 4, -1)[:, :slots]
    own[..., first:] = own[..., first:].mean(dim=1, keepdim=True)
    if moving:
        own[:2] = 0
    return slopes


@torch.no_grad()
def start_tallies(reader: Reader) -> None:
    """Give each slot two units of the top layer: one counts its mentions, and one notes those in the query.

    What these are worth is left to learn. From random weights, the cell does not find this wiring in time.
    The slots and the end of a sentence each get an axis of the embedding, which lower layers pass up.
    """
    tokenizer, vectors, spec = reader.tokenizer, reader.embedding.weight, reader.spec
    slots, axes = tokenizer.slots, tokenizer.slots + 1
    if vectors.shape[1] <= axes or spec.hidden <= axes + slots:
        return
    own, rows = torch.eye(axes), tokenizer.rows_of(np.arange(1, axes))
    vectors[:, :axes], vectors[rows] = 0, 0
    vectors[rows, :axes] = _SIGNAL * own[:slots]
    vectors[tokenizer.rows_of(tokenizer.encode_texts([". ! ?"]).values), slots] = _SIGNAL
    reader.answer.linear.weight.zero_()
    for index in range(len(spec.passes)):
        for layer in range(spec.layers):
            weights, opens = (
                reader.cell(index).weights(layer),
                own * 2 * _WIDE / (_PASSED if layer else _SIGNAL),
            )
            if layer + 1 < spec.layers:
                _clear(weights, slice(axes), [-_WIDE, -_WIDE, 2, 3])[0][:, :axes] = opens
                continue
            _clear(weights, slice(slots), [-_WIDE, _WIDE, 0.1, 3])[0][:, :axes] = opens[:slots]
            _clear(weights, slice(slots, axes), [-_WIDE, _WIDE, 2, 3])[0][:, :axes] = opens[slots:]
            inputs, recurrent = _clear(weights, slice(axes, axes + slots), [-_WIDE, _WIDE, 2, 3])
            inputs[:, :axes], recurrent[:, slots] = (
                opens[:slots],
                -2 * _WIDE / _PASSED,
            )  # until a sentence ends
            for part, first in zip(weights, (slots, axes + slots, 0, 0), strict=True):
                part.register_hook(partial(_pooled, slots=slots, first=first, moving=spec.head is not None))
        at = index * spec.hidden
        reader.answer.linear.weight[:slots, at : at + slots] = own[:slots, :slots] / len(spec.passes)
