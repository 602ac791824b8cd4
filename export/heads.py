"""The shuttle heads' graphs, which hold the jump rule and the stop rule.

Positions are [batch, n] in the separate graphs and [n] in the composed one, so only the last axis is named.
"""

from collections.abc import Callable

import numpy as np

from toolkit.export.answer import answer, for_output, state_output
from toolkit.export.graph import Graph, Value, axes
from toolkit.export.walk import Cursor, Text, Walk
from toolkit.export.weights import array
from toolkit.models.heads import GATE_SHARE, GuidedHead
from toolkit.models.reader import Reader
from toolkit.runtime.bundle.manifest import ReaderSpec

_COLUMN = ("batch", 1)


def _pick(landings: Value, scores: Value, alone: bool) -> tuple[Value, Value]:
    choice = scores.op("ArgMax", axis=-1, keepdims=int(not alone))
    return choice, landings.op("GatherElements", choice, axis=-1)


class PaperGraph:
    def __init__(self, reader: Reader, index: int, spec: ReaderSpec) -> None:
        self.reader, self.spec, self.head = reader, spec, reader.head(index)
        self.moves, self.weights = array(self.head.moves), for_output(array(self.head.linear.weight), spec)

    def _leads(self, start: Value, size: Value, stride: Value | int) -> Value:
        """Where each move leads from the window of `size` units at `start`, in the text or out of it."""
        forward = (self.moves > 0).astype(np.int32)
        return start + (size * forward + stride * (self.moves - forward).astype(np.int32))

    def step(self, graph: Graph, output: Value, text: Text, at: Cursor) -> tuple[Cursor, Value]:
        """The next cursor, and whether to go on to it."""
        after, going = self._move(output, text, at)
        return after, going & (at.start < at.end)

    def _move(self, output: Value, text: Text, at: Cursor) -> tuple[Cursor, Value]:
        landings = self._leads(at.start, at.end - at.start, 1).op("Max", text.first)
        choice, start = _pick(landings, output @ self.weights + array(self.head.linear.bias), text.alone)
        moving = choice.graph.constant((self.moves != 0).astype(np.int32))[choice].op("Greater", 0)
        after = Cursor(start, (start + text.window).op("Min", text.last))
        return after, moving & (at.end < text.last) & (start < text.last)

    def walk(self, loop: Walk) -> list[Value]:
        text = loop.text
        at = Cursor(loop.carry(text.first, "int32"), loop.carry(text.window.op("Min", text.last), "int32"))
        after, span = loop.read(at)
        cursor, going = self._move(after[0], text, at)
        return loop.repeat(loop.turns, going, [*after, *cursor], span)


class GuidedGraph(PaperGraph):
    head: GuidedHead

    def _worth(self, text: Text, places: Value, evidence: Value) -> Value:
        """The worth of windows that start at `places` and hold `evidence`, over the square of the window's size."""
        window = text.window.cast(np.float32)
        evidence_weight, nearness_weight = (weight.item() for weight in self.head.worth_weights())
        share, to_end = window.op("Reciprocal"), (text.last - places).cast(np.float32).op("Max", window)
        return evidence * (share * share * evidence_weight) + share * nearness_weight / to_end

    def _best_window(
        self, output: Value, text: Text, start: Value, size: Value, worth: Callable[[Value], Value]
    ) -> Cursor:
        """Every window is whole, unless the text is shorter than one.

        `worth` gives `_worth` of each landing place, times the square of its freshness: its distance from the
        nearest start so far, up to the window's size.
        """
        hops = max(self.spec.K - 1, 1)
        leads = self._leads(start, size, (text.length + (hops - 1)) / hops)
        landings = leads.op("Min", text.last - text.window).op("Max", text.first)
        scores = output.op("Gemm", self.weights, array(self.head.move_bias()))
        _, landing = _pick(landings, scores + worth(landings), text.alone)
        return Cursor(landing, landing + text.window.op("Min", text.length))

    def _in_doubt(self, graph: Graph, gate_input: str, output: Value, alone: bool) -> Value:
        """The reader goes on while this holds and it has read fewer units than the text has."""
        gate_logits = graph.input(gate_input, "float32", ["batch", self.reader.answer.linear.out_features])
        logits, level = answer(self.reader, self.spec, output, None), self.head.sure_enough.item()
        if not self.reader.answer.exclusive:
            lean = logits.op("Sigmoid") * (1 - GATE_SHARE) + (gate_logits.op("Sigmoid") * GATE_SHARE - 0.5)
            return lean.op("Abs").op("ReduceMin", axes=[-1], keepdims=int(not alone)) < level - 0.5
        belief = logits.op("Softmax", axis=-1) + gate_logits.op("Softmax", axis=-1) * (
            GATE_SHARE / (1 - GATE_SHARE)
        )
        return belief.op("ReduceMax", axes=[-1], keepdims=int(not alone)) < level / (1 - GATE_SHARE)

    def step(self, graph: Graph, output: Value, text: Text, at: Cursor) -> tuple[Cursor, Value]:
        trail, unread = (
            graph.input("trail", "int32", ("batch", "trail")),
            graph.input("unread", "int32", _COLUMN),
        )
        evidence = graph.input("evidence", "float32", ["units"])

        def worth(places: Value) -> Value:
            gaps = (
                (places.op("Unsqueeze", axes(1)) - trail.op("Unsqueeze", axes(2))).op("Abs").cast(np.float32)
            )
            fresh = gaps.op("ReduceMin", axes=[1], keepdims=0).op("Min", text.window.cast(np.float32))
            return self._worth(text, places, evidence[places]) * fresh * fresh

        after = self._best_window(output, text, at.start, at.end - at.start, worth)
        longer = graph.op("Concat", trail.slice(1, None, axis=1), after.start, axis=1)
        sure = self._in_doubt(graph, "gate_logits", output, text.alone).op("Not")
        going = unread.op("Greater", 0) & ((at.start < at.end) & sure).op("Not")
        graph.output("next_trail", longer, "int32", ("batch", "trail"))
        graph.output("next_unread", going.where(unread - text.window, 0), "int32", _COLUMN)
        return after, going

    def walk(self, loop: Walk) -> list[Value]:
        """It moves, reads and then decides, so that no move is worked out in vain."""
        graph, text, window = loop.graph, loop.text, loop.text.window
        # A node costs more than its arithmetic, so worth is kept for every place in the text.
        places = graph.op("Range", 0, (text.last + 1).op("Squeeze"), 1)
        plain = self._worth(text, places, graph.input(f"evidence_{loop.index}", "float32", ["units"]))
        start = loop.carry(window * -1, "int32")  # the first move is from a window just before the text
        worth = loop.carry(plain * (window * window).cast(np.float32))
        at = self._best_window(loop.output, text, start, window, worth.__getitem__)
        after, span = loop.read(at)
        going = self._in_doubt(graph, f"gate_logits_{loop.index}", after[0], text.alone)
        gaps = (places - at.start).cast(np.float32)
        turns = loop.turns.op("Min", (text.last + (window - 1)) / window)  # as much as the text holds
        return loop.repeat(turns, going, [*after, at.start, worth.op("Min", plain * gaps * gaps)], span)


def head_graph(reader: Reader, index: int, spec: ReaderSpec) -> PaperGraph:
    assert spec.head is not None
    return {"paper": PaperGraph, "guided": GuidedGraph}[spec.head](reader, index, spec)


def write_shuttle(graph: Graph, reader: Reader, index: int, spec: ReaderSpec) -> None:
    """A row that is done gets an empty window, and stays done."""
    output = state_output(graph, "state", spec)
    start, end, first, last = (
        graph.input(name, "int32", _COLUMN) for name in ("start", "end", "first", "last")
    )
    text = Text(first, last, last - first, graph.input("window", "int32", [1]), alone=False)
    after, going = head_graph(reader, index, spec).step(graph, output, text, Cursor(start, end))
    graph.output("next_start", going.where(after.start, end), "int32", _COLUMN)
    graph.output("next_end", going.where(after.end, end), "int32", _COLUMN)
    graph.output("done", going.op("Not"), "bool", _COLUMN)
