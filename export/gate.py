"""The gates' graphs. Texts lie end to end in `tokens`, divided by `offsets`."""

import numpy as np
from torch import nn

from toolkit.export.graph import Graph, Value, axes
from toolkit.export.weights import array, quantised
from toolkit.models.gates import LinearGate, MlpGate
from toolkit.runtime.ngrams import SPREAD
from toolkit.runtime.tokenizer import OPENING


def _spans(running: Value) -> Value:
    return running.slice(1, None, axis=0) - running.slice(0, -1, axis=0)


def _sums(values: Value, offsets: Value) -> Value:
    """Each text's sum of `values` [token, column], which must be int64 or float64 for the batch not to matter."""
    return _spans(values.op("Pad", axes(1, 0, 0, 0)).op("CumSum", 0)[offsets]).cast(np.float32)


def _linear(values: Value, layer: nn.Module) -> Value:
    weight, bias = layer.parameters()
    return values @ array(weight).T + array(bias)


def _write_linear(graph: Graph, gate: LinearGate, tokens: Value, offsets: Value, lengths: Value) -> None:
    spec, table = gate.spec, graph.constant(array(gate.table), "table")
    ids, size = tokens.cast(np.int64), np.int64(spec.buckets)
    buckets = ids.op("Mod", size)
    contributions = table[buckets].cast(np.int32)
    opening = (offsets * 0 + OPENING).cast(np.int64)
    for n in range(2, spec.ngrams + 1):
        earlier = buckets if n == 2 else buckets * np.int64(SPREAD) + np.int64(1)
        before = graph.op("Concat", axes(0), earlier, axis=0).op("ScatterElements", offsets, opening)
        buckets = (ids - before.slice(0, -1, axis=0)).op("Mod", size)
        contributions = contributions + table[buckets].cast(np.int32)
    scores = _sums(contributions.cast(np.int64), offsets) * spec.scale / lengths.op("Sqrt")
    if len(spec.bias) == 2:
        scores, evidence = scores * np.array([0, 1], np.float32), contributions.op("Abs")
    else:
        evidence = contributions.op("ReduceMax", axes=[1]) - contributions.op("ReduceMin", axes=[1])
    graph.output("logits", scores + np.array(spec.bias, np.float32), "float32", ["batch", len(spec.bias)])
    graph.output("evidence", evidence, "int32", ["tokens", 1])


def _write_mlp(
    graph: Graph, gate: MlpGate, tokens: Value, offsets: Value, lengths: Value, int8: bool
) -> None:
    table = array(gate.embedding.weight) @ array(gate.first.weight).T  # the mean and the first layer commute
    table, scales = quantised(table) if int8 else (table, np.ones(1, np.float32))
    vectors = graph.constant(table, "table")[tokens].cast(np.int64 if int8 else np.float64)
    hidden = (_sums(vectors, offsets) * scales / lengths + array(gate.first.bias)).op("Relu")
    graph.output("logits", _linear(hidden, gate.second), "float32", ["batch", gate.second.out_features])
    graph.output("hidden", hidden, "float32", ["batch", gate.first.out_features])
    if gate.decision:
        weighing = _linear(hidden, gate.decision[0]).op("Relu")
        fires = _linear(weighing, gate.decision[2])
        graph.output("decision_hidden", weighing, "float32", ["batch", gate.first.out_features])
        graph.output("trust", fires.op("Neg").op("Sigmoid").op("Squeeze", axes(1)), "float32", ["batch"])


def write_gate(graph: Graph, gate: LinearGate | MlpGate, int8: bool) -> None:
    tokens, offsets = graph.input("tokens", "int32", ["tokens"]), graph.input("offsets", "int32", ["offsets"])
    lengths = _spans(offsets).op("Max", 1).cast(np.float32).op("Unsqueeze", axes(1))
    if isinstance(gate, LinearGate):
        _write_linear(graph, gate, tokens, offsets, lengths)
    else:
        _write_mlp(graph, gate, tokens, offsets, lengths, int8)
