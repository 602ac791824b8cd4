"""Writes a run's graphs for a target and precision, and gathers them into a bundle."""

import msgspec

from toolkit.export.cell import Lstm, write_cell
from toolkit.export.gate import write_gate
from toolkit.export.graph import Graph, SharedWeights
from toolkit.export.head import write_answer, write_shuttle
from toolkit.export.loop import write_loop
from toolkit.export.weights import array
from toolkit.models.gates import LinearGate
from toolkit.runtime import Bundle, InputError
from toolkit.runtime.bundle import SEEN_FILE, TOKENIZER_FILE, WEIGHTS_FILE
from toolkit.runtime.manifest import Manifest, Precision, ReaderSpec, Target
from toolkit.training.run import Run


def _reader_graphs(run: Run, precision: Precision, weights: SharedWeights) -> tuple[ReaderSpec, list[Graph]]:
    if precision == "fp16":
        raise InputError(
            "A CPU computes fp16 in fp32, so it gains nothing. Use --precision int8, or --target gpu."
        )
    reader, by_sentence = run.model.reader, run.model.tokenizer.unit == "sentence"
    spec = msgspec.structs.replace(reader.spec, pinned=2 if precision == "int8" else 0)
    graphs = [Graph("answer", weights), Graph("loop", weights)]
    write_answer(graphs[0], reader, spec, "float32")
    write_loop(graphs[1], reader, spec)
    for index, walk in enumerate(spec.passes):
        graphs.append(Graph(walk.cell, weights))
        write_cell(graphs[-1], Lstm(reader, index, spec), by_sentence)
        if walk.head:
            graphs.append(Graph(walk.head, weights))
            write_shuttle(graphs[-1], reader, index, spec, "float32")
    return spec, graphs


def build_bundle(run: Run, target: Target, precision: Precision) -> Bundle:
    """The bundle as it is before calibration at its own precision."""
    info, gate, weights = run.info, run.model.gate, SharedWeights()
    if isinstance(gate, LinearGate):
        weights.add(array(gate.table))  # first, which is where the runtime looks for it
    reader, graphs = _reader_graphs(run, precision, weights)
    if gate is not None:
        graphs.insert(0, Graph("gate", weights))
        write_gate(graphs[0], gate, precision == "int8")
    finished = {graph.name: graph.finish() for graph in graphs}
    files = {spec.file: data for spec, data in finished.values()}
    files |= {WEIGHTS_FILE: bytes(weights.data)} | {
        name: run.files[name] for name in (TOKENIZER_FILE, SEEN_FILE)
    }
    manifest = Manifest(
        model_id=info.model_id,
        task=info.model.task,
        labels=info.model.labels,
        text_columns=info.text_columns,
        label_column=info.label_column,
        target=target,
        precision=precision,
        gate=info.model.gate,
        reader=reader,
        stages=info.stages,
        graphs={name: spec for name, (spec, _) in finished.items()},
        class_weights=info.class_weights,
    )
    return Bundle(manifest, files)
