"""What one pass of the reader is given, in training and at run time alike.

Texts lie end to end in one array, and positions count from the start of that array.
"""

from typing import NamedTuple

import numpy as np

from toolkit.runtime.encoding import Encoded, Tokenizer
from toolkit.runtime.manifest import PassSpec, ReaderSpec
from toolkit.runtime.ragged import Ragged, offsets_of

Arrays = dict[str, np.ndarray]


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


def window_evidence(evidence: Ragged, bounds: np.ndarray, units: np.ndarray | None, R: int) -> np.ndarray:
    """The evidence in the window that starts at each unit. Whole numbers, so the batch cannot matter."""
    totals = offsets_of(evidence.values)
    if units is not None:
        totals = totals[units]
    if len(bounds) == 2:
        ahead = np.concatenate((totals[R:], totals[-1:].repeat(min(R, len(totals)))))
    else:
        lasts = np.append(bounds[1:].repeat(bounds[1:] - bounds[:-1]), bounds[-1])
        ahead = totals[np.minimum(np.arange(R, len(totals) + R), lasts)]
    return (ahead - totals).astype(np.float32)


def text_inputs(batch: Encoded, tokenizer: Tokenizer, walk: PassSpec, reader: ReaderSpec) -> Arrays:
    """The texts in this pass's direction: `tokens`, with `units` and the gate's guidance if there are any."""
    tokens, sentences, evidence, gate_logits = batch[:4]
    if walk.reverse:
        tokens = tokens.mirrored()
        sentences, evidence = sentences and sentences.mirrored(), evidence and evidence.mirrored()
    inputs = {"tokens": tokenizer.rows_of(tokens.values)}
    if sentences is not None:
        inputs["units"] = offsets_of(sentences.values).astype(np.int32)
    if evidence is not None and gate_logits is not None and reader.head == "guided":
        bounds = (sentences or tokens).offsets
        inputs["evidence"] = window_evidence(evidence, bounds, inputs.get("units"), reader.R)
        inputs["gate_logits"] = gate_logits.values
    return inputs


def opening_inputs(batch: Encoded, walk: PassSpec, reader: ReaderSpec) -> Arrays:
    """Each text's bounds and first window, in units, and a guided head's memory of what was read."""
    bounds = batch.units.offsets
    first, last = _column(bounds[:-1]), _column(bounds[1:])
    if walk.head is None:
        return {"start": first, "end": last}
    inputs = {"start": first, "first": first, "last": last, "window": np.array([reader.R], np.int32)}
    if reader.head != "guided":
        return inputs | {"end": np.minimum(first + reader.R, last)}
    # A guided head picks the first window too, from an empty one. Its trail starts out of the text's reach.
    return inputs | {
        "end": first,
        "trail": (first - reader.R).repeat(max(reader.N, 1), axis=1),
        "unread": last - first,
    }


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
