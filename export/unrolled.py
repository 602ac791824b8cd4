"""The cell's GPU form: a fixed number of steps of plain matrix products.

It has no loop and no size that depends on the data, so TensorRT parses it and a CUDA graph can capture it.
"""

import math
from collections.abc import Sequence

import numpy as np

from toolkit.export.cell import state_width, window_inputs
from toolkit.export.graph import Graph, Value, axes
from toolkit.export.weights import array, quantised
from toolkit.models.reader import Reader
from toolkit.runtime.bundle.manifest import Precision, ReaderSpec

_MAX_WIDTH = 32


def unrolled_width(spec: ReaderSpec, by_sentence: bool) -> int:
    """The steps in one call: a window divides into equal calls, so that few steps are padding."""
    if spec.head is None or by_sentence:
        return _MAX_WIDTH
    return math.ceil(spec.R / math.ceil(spec.R / _MAX_WIDTH))


def _product(values: Value, weights: np.ndarray, addend: Value | np.ndarray, reach: float | None) -> Value:
    """`values @ weights.T + addend`; in int8 if `reach`, the largest value to represent, is given.

    TensorRT wants zero points of 0 and an addend that is not quantised.
    """
    if reach is None:
        return values.op("Gemm", weights, addend, transB=1)
    step, zero = np.float32(reach / 127), np.int8(0)
    values = values.op("QuantizeLinear", step, zero).op("DequantizeLinear", step, zero)
    whole, scales = quantised(weights.T)
    restored = values.graph.op("DequantizeLinear", whole.T, scales, np.zeros(len(scales), np.int8), axis=0)
    return values.op("Gemm", restored, addend, transB=1)


def write_unrolled_cell(
    graph: Graph,
    reader: Reader,
    index: int,
    spec: ReaderSpec,
    precision: Precision,
    ranges: Sequence[float] | None = None,
) -> None:
    """`ranges` gives the reach of each layer's `h`, for int8. The state is fp32 between calls."""
    dtype = np.float16 if precision == "fp16" else np.float32
    shape = ("batch", state_width(spec))
    window = window_inputs(graph, spec, reader.tokenizer.unit == "sentence")
    state = graph.input("state", "float32", shape)
    steps = np.arange(spec.width, dtype=np.int32)
    reading = graph.ops("Split", spec.width, window.count.op("Greater", steps[None]), axis=1)
    rows = window.rows(steps[:, None]).op("Reshape", axes(-1))

    table, column_scales = array(reader.embedding.weight), np.ones(1, np.float32)
    if ranges:  # TensorRT takes an int8 constant only as a weight, so fp16 holds these whole numbers
        table, column_scales = quantised(table)
    vectors = graph.constant(table.astype(np.float32 if precision == "fp32" else np.float16), "embedding")[
        rows
    ]
    if ranges:
        vectors = vectors.cast(np.float32)
    reaches: list[float | None] = [127, *ranges] if ranges else [None] * (spec.layers + 1)

    before = graph.ops("Split", 2 * spec.layers, state.cast(dtype) if precision == "fp16" else state, axis=1)
    after: list[Value] = []
    for layer in range(spec.layers):
        inputs, recurrent, *biases = (array(weights) for weights in reader.cell(index).weights(layer))
        inputs, recurrent = (
            (inputs if layer else inputs * column_scales).astype(dtype),
            recurrent.astype(dtype),
        )
        # The inputs of all steps take one product; only the recurrent one is left for each step.
        driven = _product(vectors, inputs, np.add(*biases).astype(dtype), reaches[layer])
        (h, c), outputs = before[2 * layer : 2 * layer + 2], list[Value]()
        for drive, live in zip(graph.ops("Split", spec.width, driven, axis=0), reading, strict=True):
            # A caller may hand in any state, so the first step covers all that `h` can be.
            reach = 1.0 if ranges and not outputs else reaches[layer + 1]
            i, f, g, o = graph.ops("Split", 4, _product(h, recurrent, drive, reach), axis=1)
            cell = f.op("Sigmoid") * c + i.op("Sigmoid") * g.op("Tanh")
            h, c = live.where(o.op("Sigmoid") * cell.op("Tanh"), h), live.where(cell, c)
            outputs.append(h)
        after += [h, c]
        if layer + 1 < spec.layers:
            vectors = graph.op("Concat", *outputs, axis=0)
    joined = graph.op("Concat", *after, axis=1)
    if precision == "fp16":  # a row that reads nothing keeps its state unrounded
        joined = reading[0].where(joined.cast(np.float32), state)
    graph.output("next_state", joined, "float32", shape)
