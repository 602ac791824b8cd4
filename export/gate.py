"""The gates' graphs. Texts lie end to end in `tokens`, divided by `offsets`."""

import numpy as np
from torch import nn

from toolkit.export.graph import Graph, Value, axes
from toolkit.export.weights import array, quantised
from toolkit.models.gates import LinearGate, MlpGate
from toolkit.runtime.core.gate import key_arrays
from toolkit.runtime.core.scheme import CHECK_BITS, KEY_BITS


def _spans(running: Value) -> Value:
    return running.slice(1, None, axis=0) - running.slice(0, -1, axis=0)


def _sums(values: Value, offsets: Value) -> Value:
    """Each text's sum of `values` [token, column], which must be int64 or float64 for the batch not to matter."""
    return _spans(values.op("Pad", axes(1, 0, 0, 0)).op("CumSum", 0)[offsets]).cast(np.float32)


def _linear(values: Value, layer: nn.Module) -> Value:
    weight, bias = layer.parameters()
    return values @ array(weight).T + array(bias)


def _remainder(values: Value, bits: int) -> Value:
    return values.op("Mod", np.int64(2**bits))


def _times(keys: Value, multiplier: int, bits: int) -> Value:
    """The product modulo `2 ** bits`, from halves, so that nothing overflows."""
    half = (bits + 1) // 2
    low, high = _remainder(keys, half), keys / np.int64(2**half)
    upper, lower = map(np.int64, divmod(multiplier % 2**bits, 2**half))
    return _remainder(
        low * lower + _remainder(low * upper + high * lower, bits - half) * np.int64(2**half), bits
    )


def _rows(graph: Graph, gate: LinearGate, slots: Value) -> Value:
    """The weights of these slots, [slot, column]. A sparse row's padding goes to a spare column."""
    arrays, columns = gate.arrays(), gate.spec.columns
    table = graph.constant(arrays["table"], "table")
    if not gate.spec.entries:
        return table[slots].cast(np.int32)
    starts, slots = graph.constant(arrays["starts"], "starts"), slots.op("Unsqueeze", axes(1))
    places = starts[slots] + graph.op("Range", 0, columns, 1)
    inside, places = places < starts[slots + np.int64(1)], places.op("Min", gate.spec.entries - 1)
    classes = inside.where(graph.constant(arrays["classes"], "classes")[places].cast(np.int32), columns)
    blank = (places * 0).cast(np.float32).op("Pad", axes(0, 0, 0, 1))
    rows = blank.op("ScatterElements", classes, table[places].cast(np.float32), axis=1)
    return rows.slice(0, columns, axis=1).cast(np.int32)


def _look_up(graph: Graph, gate: LinearGate, keys: Value) -> tuple[Value, Value]:
    """Each key's weights [key, column], which are 0 unless the table holds it, and whether it does [key, 1]."""
    spec, arrays = gate.spec, gate.arrays()
    multipliers, checks = key_arrays(spec, arrays)
    check, word = keys / np.int64(2 ** (KEY_BITS - CHECK_BITS)), np.int64(2**32)
    multiplier = graph.constant(multipliers, "multipliers")[check * np.int64(len(multipliers)) / word]
    mixed = _remainder(_remainder(keys, 32) * multiplier.cast(np.int64), 32)
    slots = mixed * np.int64(spec.buckets) / np.int64(2**32)
    stored = graph.constant(checks, "checks")[slots].cast(np.int64) if spec.check_bits else check
    held = _remainder(stored, CHECK_BITS).op("Equal", check).cast(np.int32).op("Unsqueeze", axes(1))
    return _rows(graph, gate, slots) * held, held


def _write_linear(graph: Graph, gate: LinearGate, keys: Value, offsets: Value, lengths: Value) -> None:
    spec, scheme, grams = gate.spec, gate.tokenizer.scheme, keys
    contributions, held = _look_up(graph, gate, keys)
    opening = (offsets * 0).cast(np.int64) + np.int64(gate.tokenizer.cutter.opening_key())
    for n in range(2, spec.ngrams + 1):
        multiplier, addend = scheme.links[n > 2]
        linked = _times(grams, multiplier, scheme.key_bits) + np.int64(addend)
        before = graph.op("Concat", axes(0), linked, axis=0).op("ScatterElements", offsets, opening)
        grams = _remainder(keys - before.slice(0, -1, axis=0), scheme.key_bits)
        contributions = contributions + _look_up(graph, gate, grams)[0]
    sums = _sums(contributions.cast(np.int64), offsets)
    if spec.subwords:
        pieces = _look_up(graph, gate, graph.input("pieces", "int64", ["pieces"]))[0].cast(np.int64)
        known = _sums(held.cast(np.int64), offsets)
        share = ((known + 0.5) / (lengths - known).op("Max", 1.0)).op("Min", 1.0)
        sums = sums + _sums(pieces, graph.input("piece_offsets", "int32", ["offsets"])) * share
    scores = sums * spec.scale / lengths.op("Sqrt")
    if spec.columns < len(spec.bias):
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
    """The n-gram gate takes the tokens' keys, and the MLP their embedding rows."""
    tokens = graph.input("tokens", "int64" if isinstance(gate, LinearGate) else "int32", ["tokens"])
    offsets = graph.input("offsets", "int32", ["offsets"])
    lengths = _spans(offsets).op("Max", 1).cast(np.float32).op("Unsqueeze", axes(1))
    if isinstance(gate, LinearGate):
        _write_linear(graph, gate, tokens, offsets, lengths)
    else:
        _write_mlp(graph, gate, tokens, offsets, lengths, int8)
