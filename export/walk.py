"""One pass over one text, inside a graph."""

from typing import NamedTuple

import numpy as np

from toolkit.export.cell import Lstm
from toolkit.export.graph import Graph, Operand, Value, axes

_FIRST = np.zeros(1, np.int32)


def _length(vector: Value) -> Value:
    return vector.op("Shape").cast(np.int32)


def as_batch(rows: Value) -> Value:
    return rows.op("Unsqueeze", axes(1))


def _output(state: list[Value]) -> Value:
    """The top layer's `h`, as [1, hidden]."""
    return state[-2].op("Squeeze", axes(0))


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


class Walk:
    """One pass as a `Loop`. A head declares what it carries, reads, and then calls `repeat`."""

    def __init__(self, graph: Graph, index: int, lstm: Lstm, state: list[Value], by_sentence: bool) -> None:
        self.graph, self.index, self._lstm = graph, index, lstm
        tokens = graph.input(f"tokens_{index}", "int32", ["tokens"])
        self._rows = as_batch(tokens)
        self._units = graph.input(f"units_{index}", "int32", ["units"]) if by_sentence else None
        last = _length(self._units) - 1 if self._units else _length(tokens)
        self.text = Text(graph.constant(_FIRST), last, last, graph.setting("R", lstm.spec.R), alone=True)
        self.turns = graph.setting("N", lstm.spec.N) + 1
        self._body = graph.body(f"shuttle_{index}")
        self._body.input(f"turn_{index}", "int64", [])
        self._body.input(f"going_{index}", "bool", [1])
        self._initial: list[tuple[Value, str]] = []
        self.output, *self._state = map(self.carry, [_output(state), *state])

    def carry(self, initial: Value, dtype: str = "float32") -> Value:
        """Declare a value that one turn hands to the next."""
        self._initial.append((initial, dtype))
        return self._body.input(f"carried_{self.index}_{len(self._initial)}", dtype, None)

    def read(self, at: Cursor) -> tuple[list[Value], list[Value]]:
        """The output and the state after this window, and its span in tokens."""
        span = [self._units[place] if self._units else place for place in at]
        state = self._lstm.read(self._body, self._rows.op("Slice", *span), None, self._state)
        return [_output(state), *state], span

    def repeat(self, turns: Value, going: Value, carried: list[Value], span: list[Value]) -> list[Value]:
        """`carried` is in the order of declaration. Gives the last output, and the spans' starts and ends."""
        self._body.output(f"next_going_{self.index}", going, "bool", [1])
        for place, (value, (_, dtype)) in enumerate(zip(carried, self._initial, strict=True)):
            self._body.output(f"next_{self.index}_{place}", value, dtype, None)
        for name, value in zip(("read_start", "read_end"), span, strict=True):
            self._body.output(f"{name}_{self.index}", value, "int32", [1])
        controls: list[Operand] = [turns.cast(np.int64).op("Squeeze"), np.array([True])]
        operands = controls + [value for value, _ in self._initial]
        results = self.graph.ops("Loop", len(carried) + 2, *operands, body=self._body.proto())
        return [results[0], *results[-2:]]


def read_all(graph: Graph, index: int, lstm: Lstm, state: list[Value]) -> Value:
    tokens = graph.input(f"tokens_{index}", "int32", ["tokens"])
    return _output(lstm.read(graph, as_batch(tokens), None, state))
