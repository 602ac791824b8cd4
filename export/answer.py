"""The task head's graph."""

import numpy as np

from toolkit.export.cell import state_width
from toolkit.export.graph import Graph, Value, axes
from toolkit.export.weights import array
from toolkit.models.reader import Reader
from toolkit.runtime.bundle.manifest import ReaderSpec
from toolkit.runtime.core.tokenizer import CANDIDATE_TOKENS
from toolkit.runtime.stages.base import ABSENT


def for_output(weights: np.ndarray, spec: ReaderSpec) -> np.ndarray:
    """A linear layer's weights as [input, output], with zeros for the pinned units of each pass."""
    by_pass = weights.T.reshape(-1, spec.hidden, len(weights))
    return np.pad(by_pass, ((0, 0), (0, spec.pinned), (0, 0))).reshape(-1, len(weights))


def state_output(graph: Graph, name: str, spec: ReaderSpec) -> Value:
    """Declare a state input, and give its top layer's `h`. Heads compute in fp32 in every precision."""
    hidden = spec.hidden + spec.pinned
    return graph.input(name, "float32", ["batch", state_width(spec)]).slice(-2 * hidden, -hidden, axis=1)


def candidate_inputs(graph: Graph, reader: Reader) -> tuple[Value, Value] | None:
    """Declare a cloze model's candidates: their embedding rows, and each row's share of the mean."""
    if not reader.spec.passes[0].prefix:
        return None
    shape = ("batch", "candidates", CANDIDATE_TOKENS)
    return graph.input("candidates", "int32", shape), graph.input("shares", "float32", shape)


def answer(reader: Reader, spec: ReaderSpec, output: Value, candidates: tuple[Value, Value] | None) -> Value:
    linear = reader.answer.linear
    weights = for_output(array(linear.weight), spec)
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
    outputs = [state_output(graph, name, spec) for name in names]
    write_logits(graph, reader, spec, outputs)


def write_logits(graph: Graph, reader: Reader, spec: ReaderSpec, outputs: list[Value]) -> None:
    """The task head over each pass's output [batch, hidden]."""
    candidates = candidate_inputs(graph, reader)
    output = graph.op("Concat", *outputs, axis=1) if len(outputs) > 1 else outputs[0]
    width = "candidates" if candidates else reader.answer.linear.out_features
    graph.output("logits", answer(reader, spec, output, candidates), "float32", ["batch", width])
