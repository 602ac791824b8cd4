"""The shuttle head's graph, which holds the jump rule, and the task head's.

Positions are [batch, n] in the separate graphs and [n] in the composed one, so only the last axis is named.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from toolkit.export.cell import state_width
from toolkit.export.graph import Graph, Value, axes
from toolkit.export.weights import array
from toolkit.models.heads import GATE_SHARE, GuidedHead, PaperHead
from toolkit.models.reader import Reader
from toolkit.runtime.cascade import ABSENT
from toolkit.runtime.encoding import CANDIDATE_TOKENS
from toolkit.runtime.manifest import ReaderSpec


class Text(NamedTuple):
    """What stays the same from one shuttle to the next."""

    first: Value
    last: Value
    length: Value
    window: Value
    alone: bool  # in the composed graph, whose positions have no batch axis


class Cursor(NamedTuple):
    """The current window."""

    start: Value
    end: Value


def _for_output(weights: np.ndarray, spec: ReaderSpec) -> np.ndarray:
    """A linear layer's weights as [input, output], with zeros for the pinned units of each pass."""
    by_pass = weights.T.reshape(-1, spec.hidden, len(weights))
    return np.pad(by_pass, ((0, 0), (0, spec.pinned), (0, 0))).reshape(-1, len(weights))


def _landings(text: Text, start: Value, size: Value, moves: np.ndarray, spec: ReaderSpec) -> Value:
    """Where each move leads from the window of `size` units at `start`."""
    steps, past_window = (moves - (moves > 0)).astype(np.int32), size * (moves > 0).astype(np.int32)
    if spec.head != "guided":
        return (start + (past_window + steps)).op("Max", text.first)
    hops = max(spec.K - 1, 1)
    starts = start + (past_window + (text.length + (hops - 1)) / hops * steps)
    return starts.op("Min", text.last - text.window).op("Max", text.first)


def _pick(landings: Value, scores: Value, alone: bool) -> tuple[Value, Value]:
    choice = scores.op("ArgMax", axis=-1, keepdims=int(not alone))
    return choice, landings.op("GatherElements", choice, axis=-1)


def paper_move(
    head: PaperHead, spec: ReaderSpec, output: Value, text: Text, at: Cursor
) -> tuple[Cursor, Value]:
    """The next cursor, and whether to go on to it."""
    moves = array(head.moves)
    scores = output @ _for_output(array(head.linear.weight), spec) + array(head.linear.bias)
    choice, start = _pick(_landings(text, at.start, at.end - at.start, moves, spec), scores, text.alone)
    moving = choice.graph.constant((moves != 0).astype(np.int32))[choice].op("Greater", 0)
    after = Cursor(start, (start + text.window).op("Min", text.last))
    return after, moving & (at.end < text.last) & (start < text.last)


def worth_of(head: GuidedHead, text: Text, places: Value, evidence: Value) -> Value:
    """The worth of windows that start at `places` and hold `evidence`, over the square of the window's size."""
    window = text.window.cast(np.float32)
    evidence_weight, nearness_weight = (weight.item() for weight in head.worth_weights())
    share, to_end = window.op("Reciprocal"), (text.last - places).cast(np.float32).op("Max", window)
    return evidence * (share * share * evidence_weight) + share * nearness_weight / to_end


def guided_move(
    head: GuidedHead,
    spec: ReaderSpec,
    output: Value,
    text: Text,
    start: Value,
    size: Value,
    worth: Callable[[Value], Value],
) -> Cursor:
    """Every window is whole, unless the text is shorter than one.

    `worth` gives `worth_of` each landing place, times the square of its freshness: its distance from the nearest
    start so far, up to the window's size.
    """
    landings = _landings(text, start, size, array(head.moves), spec)
    scores = output.op("Gemm", _for_output(array(head.linear.weight), spec), array(head.move_bias()))
    _, landing = _pick(landings, scores + worth(landings), text.alone)
    return Cursor(landing, landing + text.window.op("Min", text.length))


def gate_input(graph: Graph, name: str, reader: Reader) -> Value:
    return graph.input(name, "float32", ["batch", reader.answer.linear.out_features])


def in_doubt(
    reader: Reader, head: GuidedHead, spec: ReaderSpec, output: Value, gate_logits: Value, alone: bool
) -> Value:
    """A guided reader goes on while this holds and it has read fewer units than the text has."""
    support = gate_logits.op("Softmax", axis=-1) * (GATE_SHARE / (1 - GATE_SHARE))
    belief = answer(reader, spec, output, None).op("Softmax", axis=-1) + support
    level = head.sure_enough.item() / (1 - GATE_SHARE)
    return belief.op("ReduceMax", axes=[-1], keepdims=int(not alone)) < level


def _state_output(graph: Graph, name: str, spec: ReaderSpec) -> Value:
    """Declare a state input, and give its top layer's `h`. Heads compute in fp32 in every precision."""
    hidden = spec.hidden + spec.pinned
    return graph.input(name, "float32", ["batch", state_width(spec)]).slice(-2 * hidden, -hidden, axis=1)


def write_shuttle(graph: Graph, reader: Reader, index: int, spec: ReaderSpec) -> None:
    """A row that is done gets an empty window, and stays done."""
    column, head, output = ("batch", 1), reader.head(index), _state_output(graph, "state", spec)
    start, end, first, last = (
        graph.input(name, "int32", column) for name in ("start", "end", "first", "last")
    )
    text = Text(first, last, last - first, graph.input("window", "int32", [1]), alone=False)
    has_read = start < end
    if isinstance(head, GuidedHead):
        trail, unread = (
            graph.input("trail", "int32", ("batch", "trail")),
            graph.input("unread", "int32", column),
        )
        evidence = graph.input("evidence", "float32", ["units"])

        def worth(places: Value) -> Value:
            gaps = (
                (places.op("Unsqueeze", axes(1)) - trail.op("Unsqueeze", axes(2))).op("Abs").cast(np.float32)
            )
            fresh = gaps.op("ReduceMin", axes=[1], keepdims=0).op("Min", text.window.cast(np.float32))
            return worth_of(head, text, places, evidence[places]) * fresh * fresh

        after = guided_move(head, spec, output, text, start, end - start, worth)
        longer = graph.op("Concat", trail.slice(1, None, axis=1), after.start, axis=1)
        gate_logits = gate_input(graph, "gate_logits", reader)
        sure = in_doubt(reader, head, spec, output, gate_logits, text.alone).op("Not")
        going = unread.op("Greater", 0) & (has_read & sure).op("Not")
        graph.output("next_trail", longer, "int32", ("batch", "trail"))
        graph.output("next_unread", going.where(unread - text.window, 0), "int32", column)
    else:
        after, going = paper_move(head, spec, output, text, Cursor(start, end))
        going = going & has_read
    graph.output("next_start", going.where(after.start, end), "int32", column)
    graph.output("next_end", going.where(after.end, end), "int32", column)
    graph.output("done", going.op("Not"), "bool", column)


def candidate_inputs(graph: Graph, reader: Reader) -> tuple[Value, Value] | None:
    """Declare a cloze model's candidates: their embedding rows, and each row's share of the mean."""
    if not reader.spec.passes[0].prefix:
        return None
    shape = ("batch", "candidates", CANDIDATE_TOKENS)
    return graph.input("candidates", "int32", shape), graph.input("shares", "float32", shape)


def answer(reader: Reader, spec: ReaderSpec, output: Value, candidates: tuple[Value, Value] | None) -> Value:
    linear = reader.answer.linear
    weights = _for_output(array(linear.weight), spec)
    if candidates is None:
        return output.op("Gemm", weights, array(linear.bias))
    scores, (rows, shares) = output @ weights, candidates
    table = array(reader.embedding.weight).astype(np.float16 if spec.pinned else np.float32)
    vectors = rows.graph.constant(table, "embedding")[rows].cast(np.float32) * shares.op(
        "Unsqueeze", axes(-1)
    )
    means = vectors.op("ReduceSum", axes(2), keepdims=0)
    logits = (means * scores.op("Unsqueeze", axes(1))).op("ReduceSum", axes(2), keepdims=0)
    return shares.op("ReduceSum", axes(2), keepdims=0).op("Greater", 0.0).where(logits, ABSENT)


def write_answer(graph: Graph, reader: Reader, spec: ReaderSpec) -> None:
    names = ("earlier_state", "state")[-len(spec.passes) :]
    outputs = [_state_output(graph, name, spec) for name in names]
    write_logits(graph, reader, spec, outputs)


def write_logits(graph: Graph, reader: Reader, spec: ReaderSpec, outputs: list[Value]) -> None:
    """The task head over each pass's output [batch, hidden]."""
    candidates = candidate_inputs(graph, reader)
    output = graph.op("Concat", *outputs, axis=1) if len(outputs) > 1 else outputs[0]
    width = "candidates" if candidates else reader.answer.linear.out_features
    graph.output("logits", answer(reader, spec, output, candidates), "float32", ["batch", width])
