"""onnxruntime's CUDA and TensorRT providers, bound to a frame's tensors."""

import contextlib
import io
import os
import tempfile
from abc import abstractmethod
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from toolkit.runtime.backends import Options, machine
from toolkit.runtime.backends.engines import BUILD_MEMORY_BYTES, EngineCache, Recipe
from toolkit.runtime.backends.frame import Frame, Program
from toolkit.runtime.backends.gpu import GpuBackend
from toolkit.runtime.bundle import Bundle
from toolkit.runtime.errors import BackendError


class ProviderBackend(GpuBackend):
    """One session for each graph and batch size, each of which captures one CUDA graph."""

    def __init__(self, bundle: Bundle, threads: int, options: Options) -> None:
        # onnxruntime keeps a captured graph for the thread that ran it, so one thread makes every run.
        self._runner = ThreadPoolExecutor(1, "toolkit-gpu")
        super().__init__(bundle, threads, options)

    def start(self) -> None:
        self._ort = machine.library("onnxruntime", self.name)
        # A module without this function is what is left when one of the two packages is uninstalled.
        if self.provider not in getattr(self._ort, "get_available_providers", list)():
            cause = machine.onnxruntime_clash() or f"this onnxruntime has no {self.provider}"
            raise BackendError(f"{cause}. Run: {machine.install_line(self.name)}")
        if machine.l4t_release() is None:  # a Jetson's CUDA libraries are the system's
            with contextlib.redirect_stdout(io.StringIO()):
                self._ort.preload_dlls()

    @abstractmethod
    def session_for(self, graph: str, frame: Frame, capture: bool) -> Any: ...

    def session(self, model: bytes, settings: dict[str, str], sizes: dict[str, int] | None) -> Any:
        """With `sizes`, the graph is optimised for them, which folds away the teacher's shape arithmetic."""
        options = self._ort.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # failures arrive as exceptions
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        for name, size in (sizes or {}).items():
            options.add_free_dimension_override_by_name(name, size)
        if sizes is None:
            options.graph_optimization_level = self._ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        providers = [(self.provider, settings | {"user_compute_stream": str(self.device.stream)})]
        try:
            session = self._ort.InferenceSession(model, options, providers, enable_fallback=False)
            if session.get_providers()[0] != self.provider:
                raise RuntimeError(f"it chose {session.get_providers()[0]}")
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise BackendError(
                f"onnxruntime did not put the whole graph on {self.provider}, most often because NVIDIA's "
                f"libraries are missing or of another version ({error}). Run: {machine.install_line(self.name)}"
            ) from error
        session.disable_fallback()
        return session

    def load(self, graph: str, frame: Frame) -> Program:
        return partial(self._first_run, graph, frame, self._bound(graph, frame, capture=True))

    def _first_run(self, graph: str, frame: Frame, program: Program) -> None:
        """This is the run that captures. If it fails, a session that does not capture gets a try."""
        try:
            program()
        except Exception as error:
            self.device.abandon_capture()
            program = self._bound(graph, frame, capture=False)
            # onnxruntime's own CUDA runtime still holds the capture's error, and only a run takes it away.
            with contextlib.suppress(Exception):
                program()
            program()
            self.note_failed_capture([graph], error)
        frame.programs[graph] = program

    def _bound(self, graph: str, frame: Frame, capture: bool) -> Program:
        session = self.session_for(graph, frame, capture)
        binding, inputs = session.io_binding(), self.bundle.manifest.graphs[graph].inputs
        for name, tensor in frame.bindings(graph).items():
            bind = binding.bind_input if name in inputs else binding.bind_output
            bind(name, "cuda", 0, tensor.dtype.type, tensor.shape, tensor.address)
        options = self._ort.RunOptions()
        options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        return partial(session.run_with_iobinding, binding, options)

    def launch(self, frame: Frame, graphs: tuple[str, ...]) -> None:
        run = self._runner.submit(frame.enqueue, graphs)
        try:
            run.result()
        except Exception as error:
            raise BackendError(f"onnxruntime failed to run {' and '.join(graphs)}: {error}") from error
        except BaseException:  # an interrupt: the next batch must not find this one still under way
            wait([run])
            raise

    def close(self) -> None:
        super().close()
        self._runner.shutdown()


class CudaBackend(ProviderBackend):
    name = "cuda"
    provider = "CUDAExecutionProvider"

    def session_for(self, graph: str, frame: Frame, capture: bool) -> Any:
        settings = {
            "enable_cuda_graph": str(int(capture)),
            "use_tf32": "0",
            "arena_extend_strategy": "kSameAsRequested",
        }
        return self.session(self.bundle.graph_bytes(graph), settings, frame.sizes)


class OrtTensorRtBackend(ProviderBackend):
    """The provider's own cache ignores the weights and is not written atomically.

    So it gets a private folder, whose files go into our cache and come back out of it.
    """

    name = "ort-tensorrt"
    provider = "TensorrtExecutionProvider"

    def __init__(self, bundle: Bundle, threads: int, options: Options) -> None:
        if bundle.manifest.precision == "fp32":  # the provider has no option for it
            os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
        self._scratch = tempfile.TemporaryDirectory(prefix="shuttle-toolkit-")
        super().__init__(bundle, threads, options)

    def start(self) -> None:
        tensorrt = machine.library("tensorrt", self.name)  # loads the libraries that the provider links to
        super().start()
        self.cache = EngineCache(
            self, {"tensorrt": tensorrt.__version__, "onnxruntime": self._ort.__version__}
        )

    def session_for(self, graph: str, frame: Frame, capture: bool) -> Any:
        return self.cache.open(graph, frame, self._build, partial(self._restore, capture))

    def _session_in(self, folder: str, recipe: Recipe, capture: bool) -> Any:
        shapes = ",".join(f"{name}:{'x'.join(map(str, shape))}" for name, shape in recipe.shapes.items())
        settings = {f"trt_profile_{bound}_shapes": shapes for bound in ("min", "opt", "max")} | {
            "trt_fp16_enable": str(recipe.precision != "fp32"),
            "trt_int8_enable": str(recipe.precision == "int8"),
            "trt_max_workspace_size": str(BUILD_MEMORY_BYTES),
            "trt_cuda_graph_enable": str(capture),
            "trt_engine_cache_enable": "True",
            "trt_engine_cache_path": folder,
            "trt_timing_cache_enable": "True",
            "trt_timing_cache_path": self._scratch.name,
        }
        return self.session(recipe.model, settings, sizes=None)  # TensorRT must see Q/DQ as written

    def _build(self, recipe: Recipe) -> bytes:
        with tempfile.TemporaryDirectory(dir=self._scratch.name) as folder:
            self._session_in(folder, recipe, capture=False)
            return msgspec.msgpack.encode({file.name: file.read_bytes() for file in Path(folder).iterdir()})

    def _restore(self, capture: bool, recipe: Recipe, packed: bytes) -> Any:
        folder = tempfile.mkdtemp(dir=self._scratch.name)
        for name, data in msgspec.msgpack.decode(packed, type=dict[str, bytes]).items():
            Path(folder, Path(name).name).write_bytes(data)
        return self._session_in(folder, recipe, capture)

    def close(self) -> None:
        super().close()
        self._scratch.cleanup()
