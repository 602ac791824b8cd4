"""An ONNX graph that computes on the stand-in GPU's memory."""

import functools

import numpy as np
import onnxruntime

HOST_SESSION = onnxruntime.InferenceSession  # the real one
_DTYPES = {"tensor(float)": "float32", "tensor(int32)": "int32", "tensor(bool)": "bool"}


@functools.cache
class Model:
    def __init__(self, data):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = HOST_SESSION(data, options, ["CPUExecutionProvider"])
        self.inputs = {tensor.name: tensor for tensor in self._session.get_inputs()}
        self.outputs = {tensor.name: tensor for tensor in self._session.get_outputs()}
        self.dtypes = {name: np.dtype(_DTYPES[x.type]) for name, x in (self.inputs | self.outputs).items()}
        self.dynamic = {
            name for name, x in self.inputs.items() if any(isinstance(size, str) for size in x.shape)
        }

    def shapes(self, given):
        """Every tensor's shape, from those of the inputs; None if they contradict the graph or each other."""
        sizes = {}
        for name, shape in given.items():
            declared = self.inputs[name].shape
            for wanted, size in zip(declared, shape, strict=True):
                if size != (sizes.setdefault(wanted, size) if isinstance(wanted, str) else wanted):
                    return None
        tensors = self.inputs | self.outputs
        return {name: tuple(sizes.get(size, size) for size in x.shape) for name, x in tensors.items()}

    def run(self, gpu, addresses, shapes):
        arrays = {name: gpu.view(addresses[name], dtype, shapes[name]) for name, dtype in self.dtypes.items()}
        for output in self.outputs:
            shared = [name for name in arrays if np.may_share_memory(arrays[output], arrays[name])]
            gpu.require(shared == [output], f"{shared} overlap")
        results = self._session.run(list(self.outputs), {name: arrays[name] for name in self.inputs})
        for name, result in zip(self.outputs, results, strict=True):
            gpu.require(result.shape == shapes[name], f"{name} is bound with the wrong shape")
            arrays[name][...] = result
