"""A small ONNX builder. Graphs are written from the weights, because tracing freezes sizes without a word."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import onnx
from onnx import helper, numpy_helper

from toolkit.runtime.bundle import WEIGHTS_FILE
from toolkit.runtime.bundle.manifest import GraphSpec, TensorSpec, WeightSpec
from toolkit.runtime.core.gate import ALIGNMENT

OPSET = 17
IR_VERSION = 8
_INLINE_BYTES = 2048


class SharedWeights:
    """The bytes of `weights.bin`. An array that several graphs use is stored once."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._offsets: dict[bytes, int] = {}

    def append(self, array: np.ndarray) -> int:
        self.data += bytes(-len(self.data) % ALIGNMENT)
        offset = self._offsets[array.tobytes()] = len(self.data)
        self.data += array.tobytes()
        return offset

    def add(self, array: np.ndarray) -> int:
        offset = self._offsets.get(array.tobytes())
        return self.append(array) if offset is None else offset


class Value:
    """A tensor of a graph. Arithmetic on it adds nodes."""

    __array_ufunc__ = None  # so that `array * value` comes here

    def __init__(self, graph: "Graph", name: str) -> None:
        self.graph, self.name = graph, name

    def op(self, kind: str, *others: "Operand | None", **attributes: Any) -> "Value":
        return self.graph.op(kind, self, *others, **attributes)

    def cast(self, dtype: type | str) -> "Value":
        return self.op("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def where(self, if_true: "Operand", if_false: "Operand") -> "Value":
        return self.op("Where", if_true, if_false)

    def slice(self, start: int, end: int | None, axis: int) -> "Value":
        return self.op("Slice", axes(start), axes(2**31 - 1 if end is None else end), axes(axis))

    def __getitem__(self, indices: "Operand") -> "Value":
        return self.op("Gather", indices)

    def __add__(self, other: "Operand") -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: "Operand") -> "Value":
        return self.op("Sub", other)

    def __mul__(self, other: "Operand") -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: "Operand") -> "Value":
        """On integers this truncates."""
        return self.op("Div", other)

    def __matmul__(self, other: "Operand") -> "Value":
        return self.op("MatMul", other)

    def __lt__(self, other: "Operand") -> "Value":
        return self.op("Less", other)

    def __and__(self, other: "Value") -> "Value":
        return self.op("And", other)


Operand = Value | np.ndarray | np.generic | int | float  # a plain int is int32, a plain float float32


def axes(*numbers: int) -> np.ndarray:
    return np.array(numbers, np.int64)


class Graph:
    """Without `weights`, every constant is stored inside the file.

    With `outer`, this is the body of a loop. A node goes to the innermost graph that holds one of its inputs,
    so whatever does not change from turn to turn is computed once, outside.
    """

    def __init__(self, name: str, weights: SharedWeights | None = None, outer: "Graph | None" = None) -> None:
        self.name, self._weights, self._outer = name, weights, outer
        self._names: Iterator[int] = outer._names if outer else itertools.count()
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[tuple[Any, ...], onnx.TensorProto] = {}
        self._places: dict[str, WeightSpec] = {}
        self._inputs: dict[str, tuple[str, tuple[int | str, ...] | None]] = {}
        self._outputs: dict[str, tuple[str, tuple[int | str, ...] | None]] = {}

    def input(self, name: str, dtype: str, shape: Sequence[int | str] | None) -> Value:
        self._inputs[name] = (dtype, None if shape is None else tuple(shape))
        return Value(self, name)

    def output(self, name: str, value: Value, dtype: str, shape: Sequence[int | str] | None) -> None:
        if self._outer and value.graph is self and value.name not in self._inputs | self._outputs:
            name = value.name  # a loop's outputs go by position, so they need no copy under a new name
        else:
            self._nodes.append(helper.make_node("Identity", [value.name], [name]))
        self._outputs[name] = (dtype, None if shape is None else tuple(shape))

    def constant(self, data: np.ndarray | np.generic | int | float, name: str = "constant") -> Value:
        plain = {int: np.int32, float: np.float32}.get(type(data))
        array = np.asarray(data, plain, order="C")
        shared = self._weights is not None and array.nbytes > _INLINE_BYTES
        if shared and self._outer:
            return self._outer.constant(array, name)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._constants:
            tensor = numpy_helper.from_array(array, f"{name}_{next(self._names)}")
            if shared:
                self._store_outside(tensor, array)
            self._constants[key] = tensor
        return Value(self, self._constants[key].name)

    def setting(self, name: str, value: int) -> Value:
        """A constant [1] that the runtime replaces, by name, before onnxruntime folds it into the graph."""
        array = np.array([value], np.int32)
        if (name,) not in self._constants:
            self._constants[(name,)] = numpy_helper.from_array(array, name)
            self._store_outside(self._constants[(name,)], array)
        return Value(self, name)

    def _store_outside(self, tensor: onnx.TensorProto, array: np.ndarray) -> None:
        assert self._weights is not None
        place = {"dtype": array.dtype.name, "shape": array.shape, "offset": self._weights.add(array)}
        self._places[tensor.name] = stored = msgspec.convert(place, WeightSpec)
        onnx.external_data_helper.set_external_data(tensor, WEIGHTS_FILE, stored.offset, array.nbytes)
        tensor.ClearField("raw_data")

    def ops(
        self, kind: str, outputs: int, *inputs: Operand | None, without: Sequence[int] = (), **attributes: Any
    ) -> list[Value]:
        """Add a node. None stands for an optional input that is left out, and `without` lists such outputs."""
        graph = next((x.graph for x in inputs if isinstance(x, Value) and x.graph._outer), self)
        values = [x if x is None or isinstance(x, Value) else graph.constant(x) for x in inputs]
        names = [
            "" if place in without else f"{kind.lower()}_{next(self._names)}" for place in range(outputs)
        ]
        graph._nodes.append(
            helper.make_node(kind, [x.name if x else "" for x in values], names, **attributes)
        )
        return [Value(graph, name) for name in names]

    def op(self, kind: str, *inputs: Operand | None, **attributes: Any) -> Value:
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def body(self, name: str) -> "Graph":
        return Graph(name, self._weights, self)

    def proto(self) -> onnx.GraphProto:
        inputs, outputs = (
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
                for name, (dtype, shape) in tensors.items()
            ]
            for tensors in (self._inputs, self._outputs)
        )
        return helper.make_graph(self._nodes, self.name, inputs, outputs, list(self._constants.values()))

    def finish(self) -> tuple[GraphSpec, bytes]:
        """The manifest's entry and the file's bytes."""
        graph = self.proto()
        bodies = [attribute.g for node in graph.node for attribute in node.attribute]
        domains = {node.domain for part in (graph, *bodies) for node in part.node} - {""}
        opsets = [helper.make_opsetid("", OPSET), *(helper.make_opsetid(domain, 1) for domain in domains)]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="shuttle-toolkit"
        )
        inputs, outputs = (
            {name: TensorSpec(dtype=dtype, shape=shape or ()) for name, (dtype, shape) in tensors.items()}  # type: ignore[arg-type]
            for tensors in (self._inputs, self._outputs)
        )
        spec = GraphSpec(file=f"{self.name}.onnx", inputs=inputs, outputs=outputs, weights=self._places)
        return spec, model.SerializeToString()
