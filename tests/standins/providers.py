"""onnxruntime's GPU providers, with the traps that the real ones have."""

import threading
from functools import partial
from pathlib import Path

import numpy as np

from .model import HOST_SESSION, Model

_PROFILES = [f"trt_profile_{bound}_shapes" for bound in ("min", "opt", "max")]
_TRT_SWITCHES = [
    f"trt_{name}_enable" for name in ("fp16", "int8", "cuda_graph", "engine_cache", "timing_cache")
]
_TRT_PATHS = ["trt_engine_cache_path", "trt_timing_cache_path"]
OPTIONS = {
    "TensorrtExecutionProvider": {*_PROFILES, *_TRT_SWITCHES, *_TRT_PATHS, "trt_max_workspace_size"},
    "CUDAExecutionProvider": {"enable_cuda_graph", "use_tf32", "arena_extend_strategy"},
}
_RUNS_TO_CAPTURE = 3  # the first call runs the graph this many times


class RunOptions(dict):
    add_run_config_entry = dict.__setitem__


class Binding:
    def __init__(self):
        self.inputs, self.outputs = {}, {}

    def bind_input(self, name, device_type, device_id, element_type, shape, buffer_ptr):
        self.inputs[name] = (device_type, np.dtype(element_type), tuple(shape), buffer_ptr)

    def bind_output(self, name, device_type, device_id, element_type, shape, buffer_ptr):
        self.outputs[name] = (device_type, np.dtype(element_type), tuple(shape), buffer_ptr)


class Session:
    def __init__(self, gpu, data, options, provider, settings):
        self._gpu, self._provider, self._stream = gpu, provider, int(settings["user_compute_stream"])
        self._captured, self._falls_back, self._profile = None, True, {}
        gpu.require(
            settings.keys() - {"user_compute_stream"} <= OPTIONS[provider], "an unknown provider option"
        )
        gpu.require(
            options.get_session_config_entry("session.disable_cpu_ep_fallback") == "1", "may use the CPU"
        )
        if gpu.fails("InferenceSession"):
            raise RuntimeError("This session contains graph nodes that are assigned to the default CPU EP")
        if provider == "CUDAExecutionProvider":
            gpu.require(settings["use_tf32"] == "0", "TF32 is on")
            self._captures = {"0": False, "1": True}[settings["enable_cuda_graph"]]
        else:
            self._captures = settings["trt_cuda_graph_enable"] == "True"
            data = self._engine(data, settings)
        self._model = Model(data)

    def _engine(self, data, settings):
        """As in the real provider, the cached file's name does not depend on the weights."""
        gpu, file = (
            self._gpu,
            Path(settings["trt_engine_cache_path"], "TensorrtExecutionProvider_sm87.engine"),
        )
        gpu.require(all(settings[name] in ("True", "False") for name in _TRT_SWITCHES), "not True or False")
        gpu.require(len({settings[name] for name in _PROFILES}) == 1, "only fixed profiles are modelled")
        for name, _, sizes in (entry.partition(":") for entry in settings[_PROFILES[0]].split(",")):
            self._profile[name] = tuple(map(int, sizes.split("x")))
        gpu.require(self._profile.keys() == Model(data).dynamic, "the profile must name each dynamic input")
        if not file.exists():
            flags = {name.upper() for name in ("fp16", "int8") if settings[f"trt_{name}_enable"] == "True"}
            gpu.builds.append({"inputs": set(self._profile), "flags": flags})
            file.write_bytes(data)
        return file.read_bytes()

    def get_providers(self):
        return ["CPUExecutionProvider"] if self._gpu.fails("get_providers") else [self._provider]

    def disable_fallback(self):
        self._falls_back = False

    def io_binding(self):
        return Binding()

    def run_with_iobinding(self, iobinding, run_options):
        gpu, model, bound = self._gpu, self._model, iobinding.inputs | iobinding.outputs
        if gpu.fails("run_with_iobinding"):
            raise RuntimeError("CUDA failure 700")
        gpu.require(not self._falls_back and gpu.recording is None, "may fall back, or is inside a capture")
        gpu.require(run_options == {"disable_synchronize_execution_providers": "1"}, "waits for the device")
        gpu.require(iobinding.inputs.keys() == model.inputs.keys(), "an input is not bound")
        shapes = model.shapes({name: place[2] for name, place in iobinding.inputs.items()})
        wanted = {name: ("cuda", dtype, shapes[name]) for name, dtype in model.dtypes.items()}
        gpu.require({name: place[:3] for name, place in bound.items()} == wanted, "a wrong dtype or shape")
        gpu.require(self._profile.items() <= shapes.items(), "a shape outside the profile causes a rebuild")
        capturing = self._captures and not self._captured
        if capturing and gpu.fails("capture"):  # and it leaves the stream in the capture
            gpu.recording, gpu.spoilt, gpu.provider_error = [], True, True
            raise RuntimeError("CUDA failure 900: operation not permitted when stream is capturing")
        if gpu.provider_error:
            gpu.provider_error = False
            raise RuntimeError("CUDA error cudaErrorStreamCaptureUnsupported, left by an earlier run")
        gpu.calls["uncaptured run"] += not self._captures
        runs, call = _RUNS_TO_CAPTURE if capturing else 1, (bound, threading.get_ident())
        self._captured = self._captured or call
        gpu.require(self._captured == call, "a binding moved, or another thread ran a captured graph")
        for _ in range(runs):
            gpu.queue(
                self._stream, partial(model.run, gpu, {name: x[3] for name, x in bound.items()}, shapes)
            )


def session_factory(gpu):
    def session(data, options, providers, **keywords):
        if providers == ["CPUExecutionProvider"]:
            return HOST_SESSION(data, options, providers, **keywords)
        gpu.require(len(providers) == 1 and keywords == {"enable_fallback": False}, "may fall back")
        return Session(gpu, data, options, *providers[0])

    return session
