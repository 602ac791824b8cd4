"""What one pass of the reader is given, in training and at run time alike.

Texts lie end to end in one array, and positions count from the start of that array.
"""

from typing import NamedTuple

import numpy as np

from toolkit.runtime.bundle.manifest import PassSpec, ReaderSpec
from toolkit.runtime.core.tokenizer import Encoded, Tokenizer
from toolkit.runtime.ragged import Arrays, Ragged, offsets_of
from toolkit.runtime.stages.heads import Head


class Windows(NamedTuple):
    """Token spans `[start, end)` within each text, as [text, window]. An empty span was not read."""

    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def join(cls, parts: list["Windows"]) -> "Windows":
        return cls(np.hstack([part.starts for part in parts]), np.hstack([part.ends for part in parts]))

    @property
    def tokens_read(self) -> np.ndarray:
        return (self.ends - self.starts).sum(axis=1)

    def spans(self) -> list[list[tuple[int, int]]]:
        rows = zip(self.starts.tolist(), self.ends.tolist(), strict=True)
        return [[(start, end) for start, end in zip(*row, strict=True) if end > start] for row in rows]


def _column(values: np.ndarray) -> np.ndarray:
    return values.astype(np.int32)[:, None]


def text_inputs(
    batch: Encoded, tokenizer: Tokenizer, walk: PassSpec, head: Head, reader: ReaderSpec
) -> Arrays:
    """The texts in this pass's direction: `tokens`, `units` if it moves by sentence, and what the head needs."""
    batch = batch.mirrored() if walk.reverse else batch
    inputs = {"tokens": tokenizer.rows_of(batch.tokens.values)}
    if batch.sentences is not None:
        inputs["units"] = offsets_of(batch.sentences.values).astype(np.int32)
    return inputs | head.guidance(batch, inputs.get("units"), reader)


def opening_inputs(batch: Encoded, head: Head, reader: ReaderSpec) -> Arrays:
    bounds = batch.units.offsets
    return head.opening(_column(bounds[:-1]), _column(bounds[1:]), reader)


def prefix_inputs(query: Ragged, tokenizer: Tokenizer, units: bool) -> Arrays:
    """The cloze query as one window for the cell."""
    bounds = np.arange(query.rows + 1) if units else query.offsets
    inputs = {
        "tokens": tokenizer.rows_of(query.values),
        "start": _column(bounds[:-1]),
        "end": _column(bounds[1:]),
    }
    return inputs | ({"units": query.offsets.astype(np.int32)} if units else {})


def in_tokens(positions: np.ndarray, inputs: Arrays) -> np.ndarray:
    return inputs["units"][positions] if "units" in inputs else positions


def windows_in_text(starts: np.ndarray, ends: np.ndarray, tokens: Ragged, walk: PassSpec) -> Windows:
    """Token spans of the whole array, in the pass's direction, as spans of each text as it was written."""
    if walk.reverse:
        return Windows(tokens.offsets[1:, None] - ends, tokens.offsets[1:, None] - starts)
    return Windows(starts - tokens.offsets[:-1, None], ends - tokens.offsets[:-1, None])


def initial_state(reader: ReaderSpec, rows: int) -> np.ndarray:
    """[row, (h, c) of each layer]: zeros but for the pinned units."""
    state = np.zeros((rows, reader.layers, 2, reader.hidden + reader.pinned), np.float32)
    if reader.pinned:
        state[..., reader.hidden :] = ((1, -1), (20, -20))
    return state.reshape(rows, -1)
