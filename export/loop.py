"""The cell, the shuttle head and the task head composed into one ONNX `Loop`: one text in one call."""

import numpy as np

from toolkit.export.cell import Lstm
from toolkit.export.graph import Graph, Operand, Value, axes
from toolkit.export.head import (
    Cursor,
    Text,
    gate_input,
    guided_move,
    in_doubt,
    paper_move,
    worth_of,
    write_logits,
)
from toolkit.models.heads import GuidedHead
from toolkit.models.reader import Reader
from toolkit.runtime.manifest import ReaderSpec
from toolkit.runtime.passes import initial_state


def _length(vector: Value) -> Value:
    return vector.op("Shape").cast(np.int32)


def _as_batch(rows: Value) -> Value:
    return rows.op("Unsqueeze", axes(1))


def _walk(
    graph: Graph, reader: Reader, index: int, lstm: Lstm, state: list[Value]
) -> tuple[Value, Value, Value]:
    """One pass: the top layer's last `h`, and the token spans read as starts and ends [window, 1]."""
    spec = lstm.spec
    tokens = graph.input(f"tokens_{index}", "int32", ["tokens"])
    rows, first = _as_batch(tokens), graph.constant(np.zeros(1, np.int32))
    if not spec.head:
        return lstm.read(graph, rows, None, state)[-2], _as_batch(first), _as_batch(_length(tokens))

    units = graph.input(f"units_{index}", "int32", ["units"]) if reader.tokenizer.unit == "sentence" else None
    window, shuttles = graph.setting("R", spec.R), graph.setting("N", spec.N)
    last = _length(units) - 1 if units else _length(tokens)
    text, head, turns = Text(first, last, window), reader.head(index), shuttles + 1
    carried = {"start": first, "end": window.op("Min", last)}
    if isinstance(head, GuidedHead):
        turns = turns.op("Min", (last + window - 1) / window)  # by then it has read as much as the text holds
        # A node costs more than its arithmetic, so worth and freshness are kept for every place in the text.
        places = graph.op("Range", 0, (last + 1).op("Squeeze"), 1)
        worth = worth_of(head, text, places, graph.input(f"evidence_{index}", "float32", ["units"]))
        carried |= {"end": first, "fresh": window.cast(np.float32).op("Expand", places.op("Shape"))}
    carried |= zip([f"{part}{layer}" for layer in range(spec.layers) for part in "hc"], state, strict=True)
    dtypes = {name: "int32" if name in Cursor._fields else "float32" for name in carried}

    body = graph.body(f"shuttle_{index}")
    body.input(f"turn_{index}", "int64", [])
    body.input(f"going_{index}", "bool", [1])
    values = [body.input(f"{name}_{index}", dtype, None) for name, dtype in dtypes.items()]
    at, memory, before = Cursor(*values[:2]), values[2 : -len(state)], values[-len(state) :]
    if isinstance(head, GuidedHead):  # it moves, reads and then decides, so no move is worked out in vain
        (fresh,), output = memory, before[-2].op("Reshape", axes(-1))
        at = cursor = guided_move(head, spec, output, text, at, (worth * fresh * fresh).__getitem__)
        memory = [fresh.op("Min", (places - at.start).op("Abs").cast(np.float32))]
    span = (units[at.start], units[at.end]) if units else (at.start, at.end)
    after = lstm.read(body, rows.op("Slice", *span), None, before)
    output = after[-2].op("Reshape", axes(-1))
    if isinstance(head, GuidedHead):
        going = in_doubt(reader, head, spec, output, gate_input(graph, f"gate_logits_{index}", reader)[0])
    else:
        cursor, going = paper_move(head, spec, output, text, at)
    body.output(f"next_going_{index}", going, "bool", [1])
    for (name, dtype), value in zip(dtypes.items(), [*cursor, *memory, *after], strict=True):
        body.output(f"next_{name}_{index}", value, dtype, None)
    for name, value in zip(("read_start", "read_end"), span, strict=True):
        body.output(f"{name}_{index}", value, "int32", [1])

    operands: tuple[Operand, ...] = (turns.cast(np.int64).op("Squeeze"), np.array([True]), *carried.values())
    results = graph.ops("Loop", len(carried) + 2, *operands, body=body.proto())
    return results[-4], results[-2], results[-1]


def write_loop(graph: Graph, reader: Reader, spec: ReaderSpec) -> None:
    outputs, spans = [], {}
    for index, walk in enumerate(spec.passes):
        lstm = Lstm(reader, index, spec)
        state = [graph.constant(part) for part in initial_state(spec, 1).reshape(2 * spec.layers, 1, 1, -1)]
        if walk.prefix:
            state = lstm.read(graph, _as_batch(graph.input("query", "int32", ["query"])), None, state)
        h, spans[f"starts_{index}"], spans[f"ends_{index}"] = _walk(graph, reader, index, lstm, state)
        outputs.append(h.op("Reshape", axes(1, -1)))
    write_logits(graph, reader, spec, outputs)
    for name, value in spans.items():
        graph.output(name, value, "int32", [f"windows_{name[-1]}", 1])
