"""Writes a run's graphs for a target and precision, and gathers them into a bundle."""

import math

import msgspec

from toolkit.calib.ranges import hidden_ranges
from toolkit.export.answer import write_answer
from toolkit.export.cell import Lstm, write_cell
from toolkit.export.gate import write_gate
from toolkit.export.graph import Graph, SharedWeights
from toolkit.export.heads import write_shuttle
from toolkit.export.loop import write_loop
from toolkit.export.unrolled import unrolled_width, write_unrolled_cell
from toolkit.models.gates import LinearGate
from toolkit.models.reader import Reader
from toolkit.runtime import Bundle, InputError
from toolkit.runtime.bundle import TOKENIZER_FILE, WEIGHTS_FILE
from toolkit.runtime.bundle.manifest import Manifest, Precision, ReaderSpec, Target
from toolkit.training.run import Run

_RANGE_TEXTS = 256
_RANGE_WIDTH = 4  # the state is seen after every so many tokens


def _head_graphs(reader: Reader, spec: ReaderSpec, weights: SharedWeights | None) -> list[Graph]:
    graphs = [Graph("answer", weights)]
    write_answer(graphs[0], reader, spec)
    for index, walk in enumerate(spec.passes):
        if walk.head:
            graphs.append(Graph(walk.head, weights))
            write_shuttle(graphs[-1], reader, index, spec)
    return graphs


def _cpu_graphs(run: Run, precision: Precision, weights: SharedWeights) -> tuple[ReaderSpec, list[Graph]]:
    reader, by_sentence = run.model.required_reader(), run.model.tokenizer.unit == "sentence"
    spec = msgspec.structs.replace(reader.spec, pinned=2 if precision == "int8" else 0)
    graphs = [*_head_graphs(reader, spec, weights), Graph("loop", weights)]
    write_loop(graphs[-1], reader, spec)
    if spec.head:  # a text that fits one window needs no move, and a loop would double its time
        graphs.append(Graph("whole", weights))
        write_loop(graphs[-1], reader, msgspec.structs.replace(spec, head=None))
    for index, walk in enumerate(spec.passes):
        graphs.append(Graph(walk.cell, weights))
        write_cell(graphs[-1], Lstm(reader, index, spec), by_sentence)
    return spec, graphs


def _gpu_graphs(run: Run, precision: Precision, width: int | None) -> tuple[ReaderSpec, list[Graph]]:
    """Each graph holds its own weights, so that its bytes alone decide an engine."""
    reader, by_sentence = run.model.required_reader(), run.model.tokenizer.unit == "sentence"
    spec = msgspec.structs.replace(reader.spec, width=width or unrolled_width(reader.spec, by_sentence))
    ranges = {}
    if precision == "int8":
        items = run.held_out.items[:: math.ceil(len(run.held_out) / _RANGE_TEXTS)]
        ranges = hidden_ranges(build_bundle(run, "gpu", "fp32", _RANGE_WIDTH), items)
    graphs = _head_graphs(reader, spec, None)
    for index, walk in enumerate(spec.passes):
        graphs.append(Graph(walk.cell))
        write_unrolled_cell(graphs[-1], reader, index, spec, precision, ranges.get(walk.cell))
    return spec, graphs


def build_bundle(run: Run, target: Target, precision: Precision, width: int | None = None) -> Bundle:
    """The bundle as it is before calibration at its own precision. `width` is that of a GPU's cell."""
    info, gate, weights = run.info, run.model.gate, SharedWeights()
    if isinstance(gate, LinearGate):
        for part in gate.arrays().values():  # first, which is where the runtime looks for them
            weights.append(part)
    if (target, precision) == ("cpu", "fp16"):
        raise InputError(
            "A CPU computes fp16 in fp32, so it gains nothing. Use --precision int8, or --target gpu."
        )
    if target == "gpu" and run.model.reader is None:
        raise InputError(
            "This run has only a gate, which runs on the CPU with every backend. Use --target cpu."
        )
    reader: ReaderSpec | None = None
    graphs: list[Graph] = []
    if run.model.reader:
        reader, graphs = (
            _cpu_graphs(run, precision, weights) if target == "cpu" else _gpu_graphs(run, precision, width)
        )
    if gate is not None:
        graphs.insert(0, Graph("gate", weights))
        write_gate(graphs[0], gate, precision == "int8")
    finished = {graph.name: graph.finish() for graph in graphs}
    files = {spec.file: data for spec, data in finished.values()}
    files |= {WEIGHTS_FILE: bytes(weights.data), TOKENIZER_FILE: run.files[TOKENIZER_FILE]}
    manifest = Manifest(
        model_id=info.model_id,
        task=info.model.task,
        labels=info.model.labels,
        text_columns=info.text_columns,
        label_column=info.label_column,
        label_separator=info.label_separator,
        target=target,
        precision=precision,
        gate=info.model.gate,
        reader=reader,
        stages=info.stages,
        graphs={name: spec for name, (spec, _) in finished.items()},
        class_weights=info.class_weights,
        class_shares=info.class_shares,
    )
    return Bundle(manifest, files)
