"""The part of `tensorrt` that the backend may use, as each major version has it."""

import enum
import random
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

import msgspec

from .model import Model


def _enums(major):
    members = {
        "NetworkDefinitionCreationFlag": {
            8: {"EXPLICIT_BATCH": 0},
            10: {"EXPLICIT_BATCH": 0, "STRONGLY_TYPED": 1},
            11: {"STRONGLY_TYPED": 0},
        }[major],
        "BuilderFlag": {
            8: {"FP16": 0, "INT8": 1, "TF32": 7},
            10: {"FP16": 0, "INT8": 1, "TF32": 6},
            11: {"TF32": 6},
        }[major],
        "MemoryPoolType": {"WORKSPACE": 0},
        "TensorIOMode": {"INPUT": 1, "OUTPUT": 2},
        "DataType": {"FLOAT": 0, "HALF": 1, "INT32": 3, "BOOL": 4},
    }
    return {name: enum.IntEnum(name, values) for name, values in members.items()}


class Logger:
    ERROR = 1

    def __init__(self, min_severity):
        pass


class _Part:
    _gpu = _trt = None  # set by `module`


class INetworkDefinition(_Part):
    def __init__(self, flags):
        self._flags, self._data = flags, None


class ParserError(_Part):
    def desc(self):
        return "No importer registered for op"


class OnnxParser(_Part):
    def __init__(self, network, logger):
        self._network = network

    @property
    def num_errors(self):
        return int(self._network._data is None)

    def parse(self, model):
        self._network._data = None if self._gpu.fails("parse") else bytes(model)
        return not self.num_errors

    def get_error(self, index):
        return self._trt.ParserError()


class IOptimizationProfile(_Part):
    def __init__(self):
        self._shapes = {}

    def set_shape(self, input, min, opt, max):
        self._gpu.require(min == opt == max, "only fixed profiles are modelled")
        self._shapes[input] = tuple(opt)


class IBuilderConfig(_Part):
    def __init__(self):
        self._flags, self._limit, self._shapes = {"TF32"}, None, {}

    def set_flag(self, flag):
        self._flags.add(flag.name)

    def clear_flag(self, flag):
        self._flags.discard(flag.name)

    def set_memory_pool_limit(self, pool, pool_size):
        self._limit = pool_size

    def add_optimization_profile(self, profile):
        self._shapes = dict(profile._shapes)
        return -1 if self._gpu.fails("add_optimization_profile") else 0


class Builder(_Part):
    def __init__(self, logger):
        if self._gpu.fails("Builder"):
            raise TypeError("pybind11::init(): factory function returned nullptr")

    def create_network(self, flags):
        return None if self._gpu.fails("create_network") else self._trt.INetworkDefinition(flags)

    def create_builder_config(self):
        return self._trt.IBuilderConfig()

    def create_optimization_profile(self):
        return self._trt.IOptimizationProfile()

    def build_serialized_network(self, network, config):
        gpu, known = self._gpu, self._trt.NetworkDefinitionCreationFlag
        kinds = {flag.name for flag in known if network._flags >> flag & 1}
        gpu.require(network._flags == sum(1 << known[kind] for kind in kinds) > 0, "wrong network flags")
        gpu.require(
            not ("STRONGLY_TYPED" in kinds and config._flags - {"TF32"}), "a typed network takes no flags"
        )
        gpu.require(config._limit is not None and config._limit <= 1 << 30, "the build's memory has no cap")
        gpu.require(
            config._shapes.keys() == Model(network._data).dynamic, "the profile must name each dynamic input"
        )
        if gpu.fails("build_serialized_network"):
            return None
        gpu.builds.append({"inputs": set(config._shapes), "flags": config._flags})
        return memoryview(
            msgspec.msgpack.encode([self._trt.__version__, gpu.name, config._shapes, network._data])
        )


class Runtime(_Part):
    def __init__(self, logger):
        if self._gpu.fails("Runtime"):
            raise TypeError("pybind11::init(): factory function returned nullptr")

    def deserialize_cuda_engine(self, serialized_engine):
        version, gpu_name, shapes, data = msgspec.msgpack.decode(serialized_engine)  # a damaged one raises
        if self._gpu.fails("deserialize_cuda_engine") or (version, gpu_name) != (
            self._trt.__version__,
            self._gpu.name,
        ):
            return None
        return self._trt.ICudaEngine(Model(data), shapes)


class ICudaEngine(_Part):
    def __init__(self, model, profile):
        self._model, self._names = (
            model,
            random.Random(len(model.dtypes)).sample(list(model.dtypes), len(model.dtypes)),
        )
        self._shapes = model.shapes(profile)

    @property
    def num_io_tensors(self):
        return len(self._names)

    def get_tensor_name(self, index):
        return self._names[index]

    def get_tensor_mode(self, name):
        return self._trt.TensorIOMode["INPUT" if name in self._model.inputs else "OUTPUT"]

    def get_tensor_dtype(self, name):
        kind = {"float32": "FLOAT", "int32": "INT32", "bool": "BOOL"}[self._model.dtypes[name].name]
        return self._trt.DataType["HALF" if self._gpu.fails("get_tensor_dtype") else kind]

    def create_execution_context(self):
        return None if self._gpu.fails("create_execution_context") else self._trt.IExecutionContext(self)


class IExecutionContext(_Part):
    def __init__(self, engine):
        self._model, self._shapes = engine._model, engine._shapes
        self._unset, self._addresses = set(self._model.dynamic), {}
        self._has_run = self._captured = False

    def set_input_shape(self, name, shape):
        self._gpu.require(
            name in self._model.inputs and not self._captured, "not an input, or already captured"
        )
        self._unset.discard(name)
        return tuple(shape) == self._shapes[name] and not self._gpu.fails("set_input_shape")

    def get_tensor_shape(self, name):
        return (-1,) if self._unset else self._shapes[name]

    def set_tensor_address(self, name, memory):
        self._gpu.require(not self._captured, "an address moved after a capture")
        self._addresses[name] = memory
        return not self._gpu.fails("set_tensor_address")

    def execute_async_v3(self, stream_handle):
        gpu = self._gpu
        if self._unset or self._addresses.keys() != self._shapes.keys() or gpu.fails("execute_async_v3"):
            return False
        if gpu.recording is not None:
            gpu.require(self._has_run, "captured before its first run")
            if gpu.fails("capture"):
                gpu.spoilt = True
                return False
            self._captured = True
        self._has_run = True
        gpu.queue(stream_handle, partial(self._model.run, gpu, dict(self._addresses), self._shapes))
        return True


PARTS = tuple(_Part.__subclasses__())


def module(gpu, version):
    trt = module_from_spec(ModuleSpec("tensorrt", None))
    parts = {part.__name__: type(part.__name__, (part,), {"_gpu": gpu, "_trt": trt}) for part in PARTS}
    vars(trt).update(parts | _enums(int(version.split(".")[0])), Logger=Logger, __version__=version)
    return trt
