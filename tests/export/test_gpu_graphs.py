"""The graphs of `export --target gpu`."""

import numpy as np
import pytest
from samples import KINDS, R
from standins.bundles import held_out, parity
from standins.operators import ACCEPTED

from toolkit.calib.ranges import best_range, hidden_ranges
from toolkit.runtime import Bundle, Classifier
from toolkit.runtime.backends.frame import FLAT, reader_graphs

onnx = pytest.importorskip("onnx")
pytest_plugins = ["standins.fixtures"]

CASES = [(kind, "fp32") for kind in KINDS] + [(k, p) for k in ("guided", "paper") for p in ("fp16", "int8")]


def graph_of(path, name):
    model = onnx.load_from_string(Bundle.load(path).graph_bytes(name))
    onnx.checker.check_model(model)
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    types = {name: array.dtype.name for name, array in constants.items()} | {
        value.name: onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name
        for value in (*graph.input, *graph.value_info)
    }
    return graph, constants, types


@pytest.mark.parametrize(("kind", "precision"), CASES)
def test_graphs_pass_parity_and_hold_only_what_a_gpu_takes(gpu_bundle, kind, precision):
    path = gpu_bundle(kind, precision)
    manifest = Bundle.load(path).manifest
    assert "loop" not in manifest.graphs
    assert parity(path, "cpu").failures() == ""
    for name in reader_graphs(manifest):
        graph, _, types = graph_of(path, name)
        assert {(node.op_type, types[node.input[node.op_type == "Where"]]) for node in graph.node} <= ACCEPTED
        # Any other operator would go through the whole of a ten-million-token buffer at each window.
        assert {node.op_type for node in graph.node if set(node.input) & set(FLAT)} <= {"Gather"}


def test_fp16_is_the_cells_arithmetic_and_not_the_heads(gpu_bundle):
    graph, _, types = graph_of(gpu_bundle("guided", "fp16"), "cell")
    assert {types[name] for node in graph.node if node.op_type == "Gemm" for name in node.input} == {
        "float16"
    }
    assert "float16" not in graph_of(gpu_bundle("guided", "fp16"), "shuttle")[2].values()


def test_fp16_does_not_overflow_on_a_very_long_text(gpu_bundle):
    text = " ".join(held_out(gpu_bundle())) * 100
    for stage in ("gate", "reader"):
        exact, half = (
            Classifier.load(gpu_bundle("guided", p), "cpu").predict(text, stage) for p in ("fp32", "fp16")
        )
        assert half.tokens_total > float(np.finfo(np.float16).max)
        assert half.scores == pytest.approx(exact.scores, abs=0.02)


def test_every_int8_product_takes_int8_weights_as_tensorrt_wants_them(gpu_bundle):
    graph, constants, _ = graph_of(gpu_bundle("paper", "int8"), "cell")
    makers = {name: node for node in graph.node for name in node.output}
    products = [node for node in graph.node if node.op_type == "Gemm"]
    assert len(products) == 2 * (R + 1)  # two layers of R steps, and their inputs
    for values, weights, addend in ([makers.get(name) for name in node.input] for node in products):
        assert makers[values.input[0]].op_type == "QuantizeLinear"
        assert weights.op_type == "DequantizeLinear" and constants[weights.input[0]].dtype == np.int8
        assert not constants[values.input[2]].any() and not constants[weights.input[2]].any()
        assert addend is None or addend.op_type == "Split"
    reaches = {
        round(127 * constants[n.input[1]].item(), 3) for n in graph.node if n.op_type == "QuantizeLinear"
    }
    assert len(reaches - {1, 127}) == 2  # one for each layer, from its own states


def test_ranges_follow_the_states_on_the_texts(gpu_bundle):
    path = gpu_bundle("paper")
    reaches = hidden_ranges(Bundle.load(path), held_out(path))["cell"]
    assert all(0.01 < reach < 1 for reach in reaches)
    assert reaches != hidden_ranges(Bundle.load(path), ["a"])["cell"]


def test_a_range_clips_a_rare_outlier_but_not_a_common_one():
    counts = np.zeros(1000)
    counts[:100], counts[-1] = 1e6, 1
    assert 0.1 <= best_range(counts) < 0.2
    counts[-1] = 1e6
    assert best_range(counts) > 0.99
