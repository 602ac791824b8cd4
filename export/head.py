"""The shuttle head's graph, which holds the jump rule, and the task head's.

Tensors are [batch, n] in the separate graphs and [n] in the composed one, so only the last axis is named.
"""

from typing import NamedTuple

import numpy as np

from toolkit.export.cell import state_width
from toolkit.export.graph import Graph, Value, axes
from toolkit.export.weights import array
from toolkit.models.heads import GuidedHead
from toolkit.models.reader import Reader
from toolkit.runtime.cascade import ABSENT
from toolkit.runtime.encoding import CANDIDATE_TOKENS
from toolkit.runtime.manifest import ReaderSpec


class Text(NamedTuple):
    """What stays the same from one shuttle to the next."""

    first: Value
    last: Value
    window: Value
    evidence: Value | None


class Cursor(NamedTuple):
    """The current window and, for a guided head, the starts of all windows and the units left to spend."""

    start: Value
    end: Value
    trail: Value | None = None
    unread: Value | None = None


def _for_output(weights: np.ndarray, spec: ReaderSpec) -> np.ndarray:
    """A linear layer's weights as [input, output], with zeros for the pinned units of each pass."""
    by_pass = weights.T.reshape(-1, spec.hidden, len(weights))
    return np.pad(by_pass, ((0, 0), (0, spec.pinned), (0, 0))).reshape(-1, len(weights))


def _landings(text: Text, at: Cursor, moves: np.ndarray, spec: ReaderSpec) -> Value:
    steps = (moves - (moves > 0)).astype(np.int32)
    origins = at.end.graph.constant(moves > 0).where(at.end, at.start)
    if spec.head != "guided":
        return (origins + steps).op("Max", text.first)
    hops = max(spec.K - 1, 1)
    starts = origins + (text.last - text.first + (hops - 1)) / hops * steps
    return (starts < text.last).where(starts, text.last - text.window).op("Max", text.first)


def _worth(head: GuidedHead, text: Text, trail: Value, landings: Value) -> Value:
    assert text.evidence is not None
    window = text.window.cast(np.float32)
    evidence_weight, nearness_weight = (weight.item() for weight in head.worth_weights())
    evidence = text.evidence[landings] * ((window * window).op("Reciprocal") * evidence_weight)
    nearness = (
        window.op("Reciprocal")
        * nearness_weight
        / (text.last - landings).op("Max", text.window).cast(np.float32)
    )
    distances = (
        (landings.op("Unsqueeze", axes(-2)) - trail.op("Unsqueeze", axes(-1))).op("Abs").cast(np.float32)
    )
    fresh = distances.op("ReduceMin", axes=[-2], keepdims=0).op("Min", window)
    return (evidence + nearness) * fresh * fresh


def shuttle(
    reader: Reader, index: int, spec: ReaderSpec, output: Value, text: Text, at: Cursor
) -> tuple[Cursor, Value]:
    """The next cursor, and whether to go on to it."""
    head = reader.head(index)
    moves = array(head.moves)
    landings = _landings(text, at, moves, spec)
    scores = output @ _for_output(array(head.linear.weight), spec)
    if isinstance(head, GuidedHead):
        assert at.trail is not None
        scores = scores + array(head.move_bias()) + _worth(head, text, at.trail, landings)
    else:
        scores = scores + array(head.linear.bias)
    choice = scores.op("ArgMax", axis=-1)
    start = landings.op("GatherElements", choice, axis=-1)
    end = (start + text.window).op("Min", text.last)
    if not isinstance(head, GuidedHead):
        moving = start.graph.constant((moves != 0).astype(np.int32))[choice].op("Greater", 0)
        return Cursor(start, end), moving & (at.end < text.last) & (start < text.last)
    assert at.trail is not None and at.unread is not None
    confidence = answer(reader, spec, output, None).op("Softmax", axis=-1).op("ReduceMax", axes=[-1])
    going = (confidence < head.sure_enough.item()) & at.unread.op("Greater", 0)
    trail = start.graph.op("Concat", at.trail.slice(1, None, axis=-1), start, axis=-1)
    return Cursor(start, end, trail, at.unread - (end - start)), going


def _state_output(graph: Graph, name: str, spec: ReaderSpec, dtype: str) -> Value:
    """Declare a state input, and give its top layer's `h`. Heads compute in fp32 in every precision."""
    hidden = spec.hidden + spec.pinned
    output = graph.input(name, dtype, ["batch", state_width(spec)]).slice(-2 * hidden, -hidden, axis=1)
    return output if dtype == "float32" else output.cast(np.float32)


def write_shuttle(graph: Graph, reader: Reader, index: int, spec: ReaderSpec, state_dtype: str) -> None:
    """A row that is done gets an empty window, and stays done."""
    column, guided = ("batch", 1), spec.head == "guided"
    shapes: dict[str, tuple[int | str, ...]] = {"start": column, "end": column}
    if guided:
        shapes |= {"trail": ("batch", "trail"), "unread": column}
    output = _state_output(graph, "state", spec, state_dtype)
    at = Cursor(*(graph.input(name, "int32", shape) for name, shape in shapes.items()))
    first, last = graph.input("first", "int32", column), graph.input("last", "int32", column)
    window = graph.input("window", "int32", [1])
    evidence = graph.input("evidence", "float32", ["units"]) if guided else None
    after, going = shuttle(reader, index, spec, output, Text(first, last, window, evidence), at)
    going = going & (at.start < at.end)
    after = after._replace(start=going.where(after.start, at.end), end=going.where(after.end, at.end))
    for name, shape in shapes.items():
        graph.output(f"next_{name}", getattr(after, name), "int32", shape)
    graph.output("done", going.op("Not"), "bool", column)


def candidate_inputs(graph: Graph, reader: Reader) -> tuple[Value, Value] | None:
    """Declare a cloze model's candidates: their embedding rows, and each row's share of the mean."""
    if not reader.spec.passes[0].prefix:
        return None
    shape = ("batch", "candidates", CANDIDATE_TOKENS)
    return graph.input("candidates", "int32", shape), graph.input("shares", "float32", shape)


def answer(reader: Reader, spec: ReaderSpec, output: Value, candidates: tuple[Value, Value] | None) -> Value:
    linear = reader.answer.linear
    scores = output @ _for_output(array(linear.weight), spec)
    if candidates is None:
        return scores + array(linear.bias)
    rows, shares = candidates
    table = array(reader.embedding.weight).astype(np.float16 if spec.pinned else np.float32)
    vectors = rows.graph.constant(table, "embedding")[rows].cast(np.float32) * shares.op(
        "Unsqueeze", axes(-1)
    )
    means = vectors.op("ReduceSum", axes(2), keepdims=0)
    logits = (means * scores.op("Unsqueeze", axes(1))).op("ReduceSum", axes(2), keepdims=0)
    return shares.op("ReduceSum", axes(2), keepdims=0).op("Greater", 0.0).where(logits, ABSENT)


def write_answer(graph: Graph, reader: Reader, spec: ReaderSpec, state_dtype: str) -> None:
    names = ("earlier_state", "state")[-len(spec.passes) :]
    outputs = [_state_output(graph, name, spec, state_dtype) for name in names]
    write_logits(graph, reader, spec, outputs)


def write_logits(graph: Graph, reader: Reader, spec: ReaderSpec, outputs: list[Value]) -> None:
    """The task head over each pass's output [batch, hidden]."""
    candidates = candidate_inputs(graph, reader)
    output = graph.op("Concat", *outputs, axis=1) if len(outputs) > 1 else outputs[0]
    width = "candidates" if candidates else reader.answer.linear.out_features
    graph.output("logits", answer(reader, spec, output, candidates), "float32", ["batch", width])
