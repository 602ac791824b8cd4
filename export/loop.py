"""The cell, the shuttle head and the task head composed into one graph: one text in one call."""

from toolkit.export.answer import write_logits
from toolkit.export.cell import Lstm
from toolkit.export.graph import Graph
from toolkit.export.heads import head_graph
from toolkit.export.walk import Walk, as_batch, read_all
from toolkit.models.reader import Reader
from toolkit.runtime.bundle.manifest import ReaderSpec
from toolkit.runtime.stages.passes import initial_state


def write_loop(graph: Graph, reader: Reader, spec: ReaderSpec) -> None:
    outputs, spans = [], {}
    for index, walk in enumerate(spec.passes):
        lstm = Lstm(reader, index, spec)
        state = [graph.constant(part) for part in initial_state(spec, 1).reshape(2 * spec.layers, 1, 1, -1)]
        if walk.prefix:
            state = lstm.read(graph, as_batch(graph.input("query", "int32", ["query"])), None, state)
        if spec.head:
            loop = Walk(graph, index, lstm, state, reader.tokenizer.unit == "sentence")
            output, spans[f"starts_{index}"], spans[f"ends_{index}"] = head_graph(reader, index, spec).walk(
                loop
            )
        else:
            output = read_all(graph, index, lstm, state)
        outputs.append(output)
    write_logits(graph, reader, spec, outputs)
    for name, value in spans.items():
        graph.output(name, value, "int32", [f"windows_{name[-1]}", 1])
