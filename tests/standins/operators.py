"""The operators and types that both TensorRT's parser and onnxruntime's CUDA provider take at opset 17.

The types are those of an operator's first data input. They come from the kernel registry of onnxruntime-gpu 1.32,
less what onnx-tensorrt's docs/operators.md does not list.
"""

_FLOATS = {"float32", "float16"}
_NUMBERS = _FLOATS | {"int32"}
_GROUPS = {
    "ArgMax Gemm MatMul Reciprocal ReduceMax ReduceMin ReduceSum Sigmoid Softmax Tanh": _FLOATS,
    "Abs Add Div Equal Gather GatherElements Greater Less Max Min Mul Neg Sub Where": _NUMBERS,
    "Cast Concat Identity Reshape Slice Split Squeeze Transpose Unsqueeze": _NUMBERS | {"bool"},
    "And Not": {"bool"},
    "QuantizeLinear": {"float32"},
    "DequantizeLinear": {"int8"},
}
ACCEPTED = {
    (operator, dtype) for group, dtypes in _GROUPS.items() for operator in group.split() for dtype in dtypes
}
