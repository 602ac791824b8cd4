"""The step-wise cell: where its window lies, and its CPU form, with one LSTM node a layer."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from toolkit.export.graph import Graph, Value, axes
from toolkit.export.weights import array, quantised
from toolkit.models.reader import Reader
from toolkit.runtime.bundle.manifest import ReaderSpec

ONNX_BLOCKS = (0, 3, 1, 2)  # PyTorch orders the gates i, f, g, o; ONNX i, o, f, c
# Without VNNI, x86 adds pairs of u8 * s8 products in 16 bits. Weights within 64 cannot overflow that.
_WEIGHT_LIMIT = 64
_SATURATING = 30.0


def state_width(spec: ReaderSpec) -> int:
    return 2 * spec.layers * (spec.hidden + spec.pinned)


@dataclass(frozen=True)
class Window:
    """The tokens that one call of a cell reads."""

    tokens: Value
    start: Value  # [batch, 1], in `tokens`
    count: Value  # [batch, 1], from 0 to the cell's width

    def rows(self, steps: Value | np.ndarray) -> Value:
        """Embedding rows [step, batch] for `steps` [step, 1]. Steps past a row's count repeat a valid token."""
        start, final = (x.op("Transpose") for x in (self.start, self.start + self.count - 1))
        return self.tokens[(start + steps).op("Min", final).op("Max", 0)]


def window_inputs(graph: Graph, spec: ReaderSpec, by_sentence: bool) -> Window:
    """Declare a cell's inputs but for its state. `skip` tokens of the window were read by earlier calls."""
    tokens = graph.input("tokens", "int32", ["tokens"])
    start, end = (graph.input(name, "int32", ["batch", 1]) for name in ("start", "end"))
    if by_sentence:
        units = graph.input("units", "int32", ["units"])
        start, end = units[start], units[end]
    start = (start + graph.input("skip", "int32", [1])).op("Min", end)
    return Window(tokens, start, (end - start).op("Min", spec.width))


class _Layer(NamedTuple):
    input_weights: np.ndarray  # [4 * hidden, input]
    recurrent_weights: np.ndarray
    bias: np.ndarray


class Lstm:
    """One pass's embedding and layers, in fp32 or in onnxruntime's dynamic int8.

    Dynamic int8 takes its ranges from the whole batch, which would make one text's answer depend on the
    others. So two embedding columns hold the extremes of int8, and two hidden units stay at +1 and -1.
    """

    def __init__(self, reader: Reader, index: int, spec: ReaderSpec) -> None:
        self.spec, self.hidden = spec, spec.hidden + spec.pinned
        self._table = array(reader.embedding.weight)
        scales = np.ones(self._table.shape[1], np.float32)
        if spec.pinned:
            table, scales = quantised(self._table)
            self._table = np.hstack([table, np.tile(np.array([127, -128], np.int8), (len(table), 1))])
        self._layers = []
        for layer in range(spec.layers):
            inputs, recurrent, *biases = (array(weights) for weights in reader.cell(index).weights(layer))
            bias = self._arranged(np.add(*biases)[:, None])[:, 0]
            if spec.pinned:
                bias.reshape(4, -1)[:, spec.hidden :] = _SATURATING * np.array([[-1], [1], [1], [0]])
            inputs = inputs if layer else inputs * scales
            self._layers.append(_Layer(self._arranged(inputs), self._arranged(recurrent), bias))

    def _arranged(self, weights: np.ndarray) -> np.ndarray:
        """In ONNX's gate order, with zeros for the pinned units and columns."""
        blocks = weights.reshape(4, self.spec.hidden, -1)[list(ONNX_BLOCKS)]
        padding = (0, self.spec.pinned)
        return np.pad(blocks, ((0, 0), padding, padding)).reshape(4 * self.hidden, -1)

    def read(self, graph: Graph, rows: Value, counts: Value | None, state: list[Value]) -> list[Value]:
        """Embedding rows [step, batch] and `h`, `c` [1, batch, hidden] of each layer, to the new state."""
        vectors = rows.graph.op("Gather", graph.constant(self._table, "embedding"), rows)
        if self.spec.pinned:
            vectors = vectors.cast(np.float32)
        after: list[Value] = []
        for layer, (inputs, recurrent, bias) in enumerate(self._layers):
            rest = (
                np.concatenate([bias, np.zeros_like(bias)])[None],
                counts,
                *state[2 * layer : 2 * layer + 2],
            )
            options: dict[str, Any] = {
                "hidden_size": self.hidden,
                "without": [0] * (layer == self.spec.layers - 1),
            }
            if self.spec.pinned:
                (w, w_scales), (r, r_scales) = (quantised(x.T, _WEIGHT_LIMIT) for x in (inputs, recurrent))
                zeros = np.zeros((1, 4 * self.hidden), np.int8)
                ranges = (None, w_scales[None], zeros, r_scales[None], zeros)
                operands = (vectors, w[None], r[None], *rest, *ranges)
                outputs = graph.ops("DynamicQuantizeLSTM", 3, *operands, domain="com.microsoft", **options)
            else:
                outputs = graph.ops("LSTM", 3, vectors, inputs[None], recurrent[None], *rest, **options)
            after += outputs[1:]
            if layer + 1 < len(self._layers):
                vectors = outputs[0].op("Squeeze", axes(1))
        return after


def write_cell(graph: Graph, lstm: Lstm, by_sentence: bool) -> None:
    spec, shape = lstm.spec, ("batch", state_width(lstm.spec))
    window = window_inputs(graph, spec, by_sentence)
    state = graph.input("state", "float32", shape)
    # For a count of 0 the LSTM node would return zeros, so such a row reads a token and is then put back.
    counts = window.count.op("Max", 1).op("Squeeze", axes(1))
    steps = graph.op("Range", 0, counts.op("ReduceMax", keepdims=0), 1).op("Unsqueeze", axes(1))
    before = graph.ops("Split", 2 * spec.layers, state.op("Unsqueeze", axes(0)), axis=2)
    after = graph.op("Concat", *lstm.read(graph, window.rows(steps), counts, before), axis=2)
    graph.output(
        "next_state", (window.count < 1).where(state, after.op("Squeeze", axes(0))), "float32", shape
    )
