"""TensorRT's own API, in versions 8.6, 10 and 11."""

from functools import cache, partial
from typing import Any

from toolkit.runtime.backends import machine
from toolkit.runtime.backends.engines import BUILD_MEMORY_BYTES, EngineCache, Recipe
from toolkit.runtime.backends.frame import Frame, Program
from toolkit.runtime.backends.gpu import GpuBackend
from toolkit.runtime.errors import BackendError

_OLDEST = (8, 6)
_TYPE_NAMES = {"float32": "FLOAT", "float16": "HALF", "int32": "INT32", "bool": "BOOL"}


@cache
def _logger(trt: Any) -> Any:
    """TensorRT keeps the first logger that it is given for the life of the process."""
    return trt.Logger(trt.Logger.ERROR)


def _checked(result: Any, action: str) -> Any:
    if result is None or result is False:
        raise BackendError(f"TensorRT could not {action}; its log on standard error says why.")
    return result


class _Execution:
    """An engine's context on a frame's tensors. It holds the engine and the runtime, which must outlive it."""

    def __init__(self, trt: Any, runtime: Any, plan: bytes, graph: str, frame: Frame, stream: int) -> None:
        engine = _checked(runtime.deserialize_cuda_engine(plan), f"load the {graph} engine")
        context = _checked(engine.create_execution_context(), f"make a context for {graph}")
        bindings = frame.bindings(graph)
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        if set(names) != bindings.keys():
            raise BackendError(f"the {graph} engine has the tensors {sorted(names)}, unlike the manifest.")
        for name in names:
            if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT:
                _checked(context.set_input_shape(name, bindings[name].shape), f"set the shape of {name}")
        for name, tensor in bindings.items():
            dtype = getattr(trt.DataType, _TYPE_NAMES[tensor.dtype.name])
            if (
                engine.get_tensor_dtype(name) != dtype
                or tuple(context.get_tensor_shape(name)) != tensor.shape
            ):
                raise BackendError(f"{name} in the {graph} engine is not {tensor.dtype} {tensor.shape}.")
            _checked(context.set_tensor_address(name, tensor.address), f"bind {name}")
        self._graph, self._stream = graph, stream
        self._context, self._engine, self._runtime = context, engine, runtime

    def __call__(self) -> None:
        _checked(self._context.execute_async_v3(self._stream), f"run {self._graph}")


class TensorRtBackend(GpuBackend):
    """The cell, the head and the copies between them replay as one CUDA graph."""

    name = "tensorrt"

    def start(self) -> None:
        trt = self._trt = machine.library("tensorrt", self.name)
        self.provider = f"TensorRT {trt.__version__}"
        self._version = tuple(int(part) for part in trt.__version__.split(".")[:2])
        if self._version < _OLDEST:
            raise BackendError(f"{self.provider} is older than 8.6. Upgrade it; on a Jetson, to JetPack 6.")
        self._runtime = self._create(trt.Runtime)
        self._captured: dict[tuple[int, tuple[str, ...]], Any] = {}
        self.cache = EngineCache(self, {"tensorrt": trt.__version__})

    def _create(self, factory: Any) -> Any:
        try:
            return factory(_logger(self._trt))
        except TypeError as error:  # how the bindings report a null pointer
            raise BackendError(
                f"{self.provider} cannot use this GPU or its driver. Run: {machine.install_line(self.name)}"
            ) from error

    def load(self, graph: str, frame: Frame) -> Program:
        def execution(_: Recipe, plan: bytes) -> Program:
            return _Execution(self._trt, self._runtime, plan, graph, frame, self.device.stream)

        return self.cache.open(graph, frame, self._build, execution)

    def _build(self, recipe: Recipe) -> bytes:
        trt, typed = self._trt, self._version >= (10, 0)  # a typed network takes its precision from the graph
        builder, flags = self._create(trt.Builder), trt.NetworkDefinitionCreationFlag
        flag = flags.STRONGLY_TYPED if typed else flags.EXPLICIT_BATCH
        network = _checked(builder.create_network(1 << int(flag)), "create a network")
        parser = trt.OnnxParser(network, _logger(trt))
        if not parser.parse(recipe.model):
            faults = "; ".join(parser.get_error(index).desc() for index in range(parser.num_errors))
            raise BackendError(f"{self.provider} cannot parse the graph: {faults}. Try --backend cuda.")
        config = _checked(builder.create_builder_config(), "configure a build")
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, BUILD_MEMORY_BYTES)
        config.clear_flag(trt.BuilderFlag.TF32)
        if not typed and recipe.precision != "fp32":
            config.set_flag(trt.BuilderFlag.FP16)
        if not typed and recipe.precision == "int8":
            config.set_flag(trt.BuilderFlag.INT8)
        profile = _checked(builder.create_optimization_profile(), "create a profile")
        for name, shape in recipe.shapes.items():
            profile.set_shape(name, shape, shape, shape)
        _checked(config.add_optimization_profile(profile) >= 0, "accept the profile")
        return bytes(_checked(builder.build_serialized_network(network, config), "build an engine"))

    def launch(self, frame: Frame, graphs: tuple[str, ...]) -> None:
        if captured := self._captured.get(key := (frame.address, graphs)):
            self.device.replay(captured)
            return
        frame.enqueue(graphs)  # a context must run once before it is captured
        if key not in self._captured:
            try:
                self._captured[key] = self.device.capture(partial(frame.enqueue, graphs))
            except BackendError as error:
                self.device.abandon_capture()
                self._captured[key] = None
                self.note_failed_capture(graphs, error)
