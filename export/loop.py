"""The cell, the shuttle head and the task head composed into one ONNX `Loop`: one text in one call."""

import numpy as np

from toolkit.export import head as heads
from toolkit.export.cell import Lstm
from toolkit.export.graph import Graph, Operand, Value, axes
from toolkit.export.head import Cursor, Text, write_logits
from toolkit.models.heads import GuidedHead
from toolkit.models.reader import Reader
from toolkit.runtime.manifest import ReaderSpec
from toolkit.runtime.passes import initial_state

_FIRST = np.zeros(1, np.int32)


def _length(vector: Value) -> Value:
    return vector.op("Shape").cast(np.int32)


def _as_batch(rows: Value) -> Value:
    return rows.op("Unsqueeze", axes(1))


def _output(state: list[Value]) -> Value:
    """The top layer's `h`, as [1, hidden]."""
    return state[-2].op("Squeeze", axes(0))


class _Walk:
    """One pass as a `Loop`. Each way of walking returns the last output, and the spans read as starts and ends."""

    def __init__(self, graph: Graph, index: int, lstm: Lstm, state: list[Value], by_sentence: bool) -> None:
        self._graph, self._index, self._lstm, self._spec = graph, index, lstm, lstm.spec
        tokens = graph.input(f"tokens_{index}", "int32", ["tokens"])
        self._rows = _as_batch(tokens)
        self._units = graph.input(f"units_{index}", "int32", ["units"]) if by_sentence else None
        last = _length(self._units) - 1 if self._units else _length(tokens)
        self._text = Text(graph.constant(_FIRST), last, last, graph.setting("R", lstm.spec.R), alone=True)
        self._turns = graph.setting("N", lstm.spec.N) + 1
        self._body = graph.body(f"shuttle_{index}")
        self._body.input(f"turn_{index}", "int64", [])
        self._body.input(f"going_{index}", "bool", [1])
        self._initial: list[tuple[Value, str]] = []
        self._output, *self._state = map(self._carry, [_output(state), *state])

    def _carry(self, initial: Value, dtype: str = "float32") -> Value:
        """Declare a value that one turn hands to the next."""
        self._initial.append((initial, dtype))
        return self._body.input(f"carried_{self._index}_{len(self._initial)}", dtype, None)

    def _read(self, at: Cursor) -> tuple[list[Value], list[Value]]:
        """The output and the state after this window, and its span in tokens."""
        span = [self._units[place] if self._units else place for place in at]
        state = self._lstm.read(self._body, self._rows.op("Slice", *span), None, self._state)
        return [_output(state), *state], span

    def _repeat(self, turns: Value, going: Value, carried: list[Value], span: list[Value]) -> list[Value]:
        """`carried` is in the order of declaration."""
        self._body.output(f"next_going_{self._index}", going, "bool", [1])
        for place, (value, (_, dtype)) in enumerate(zip(carried, self._initial, strict=True)):
            self._body.output(f"next_{self._index}_{place}", value, dtype, None)
        for name, value in zip(("read_start", "read_end"), span, strict=True):
            self._body.output(f"{name}_{self._index}", value, "int32", [1])
        controls: list[Operand] = [turns.cast(np.int64).op("Squeeze"), np.array([True])]
        operands = controls + [value for value, _ in self._initial]
        results = self._graph.ops("Loop", len(carried) + 2, *operands, body=self._body.proto())
        return [results[0], *results[-2:]]

    def by_paper(self, reader: Reader) -> list[Value]:
        text = self._text
        at = Cursor(self._carry(text.first, "int32"), self._carry(text.window.op("Min", text.last), "int32"))
        after, span = self._read(at)
        cursor, going = heads.paper_move(reader.head(self._index), self._spec, after[0], text, at)
        return self._repeat(self._turns, going, [*after, *cursor], span)

    def guided(self, reader: Reader, head: GuidedHead) -> list[Value]:
        """It moves, reads and then decides, so that no move is worked out in vain."""
        graph, text, window = self._graph, self._text, self._text.window
        # A node costs more than its arithmetic, so worth is kept for every place in the text.
        places = graph.op("Range", 0, (text.last + 1).op("Squeeze"), 1)
        plain = heads.worth_of(
            head, text, places, graph.input(f"evidence_{self._index}", "float32", ["units"])
        )
        start = self._carry(window * -1, "int32")  # the first move is from a window just before the text
        worth = self._carry(plain * (window * window).cast(np.float32))
        at = heads.guided_move(head, self._spec, self._output, text, start, window, worth.__getitem__)
        after, span = self._read(at)
        gate_logits = heads.gate_input(graph, f"gate_logits_{self._index}", reader)
        going = heads.in_doubt(reader, head, self._spec, after[0], gate_logits, text.alone)
        gaps = (places - at.start).cast(np.float32)
        turns = self._turns.op("Min", (text.last + (window - 1)) / window)  # as much as the text holds
        return self._repeat(turns, going, [*after, at.start, worth.op("Min", plain * gaps * gaps)], span)


def _read_all(graph: Graph, index: int, lstm: Lstm, state: list[Value]) -> list[Value]:
    tokens = graph.input(f"tokens_{index}", "int32", ["tokens"])
    output = _output(lstm.read(graph, _as_batch(tokens), None, state))
    return [output, graph.constant(_FIRST[None]), _as_batch(_length(tokens))]


def write_loop(graph: Graph, reader: Reader, spec: ReaderSpec) -> None:
    outputs, spans = [], {}
    for index, walk in enumerate(spec.passes):
        lstm = Lstm(reader, index, spec)
        state = [graph.constant(part) for part in initial_state(spec, 1).reshape(2 * spec.layers, 1, 1, -1)]
        if walk.prefix:
            state = lstm.read(graph, _as_batch(graph.input("query", "int32", ["query"])), None, state)
        if spec.head:
            loop, head = (
                _Walk(graph, index, lstm, state, reader.tokenizer.unit == "sentence"),
                reader.head(index),
            )
            found = loop.guided(reader, head) if isinstance(head, GuidedHead) else loop.by_paper(reader)
        else:
            found = _read_all(graph, index, lstm, state)
        output, spans[f"starts_{index}"], spans[f"ends_{index}"] = found
        outputs.append(output)
    write_logits(graph, reader, spec, outputs)
    for name, value in spans.items():
        graph.output(name, value, "int32", [f"windows_{name[-1]}", 1])
