"""onnxruntime's CPU provider."""

import os
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from toolkit.runtime.backends.base import Backend, Workspace
from toolkit.runtime.bundle import Bundle
from toolkit.runtime.errors import BackendError, BundleError, needs_extra
from toolkit.runtime.passes import Arrays

with needs_extra("cpu"):
    import onnxruntime as ort


def _start(bundle: Bundle, graph: str, threads: int) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # it would keep a plan for every shape ever seen
    options.log_severity_level = 4  # failures arrive as exceptions
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Weights come from the verified bytes. Any file that a graph names is looked for where none can be.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
    weights = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in bundle.weights(graph).items()}
    if weights:
        options.add_external_initializers(list(weights), list(weights.values()))
    return ort.InferenceSession(bundle.graph_bytes(graph), options, [CpuBackend.provider])


class CpuBackend(Backend):
    """Sessions start at their first use, so an answer from the gate waits for none of them."""

    name = "cpu"
    provider = "CPUExecutionProvider"

    def __init__(self, bundle: Bundle, threads: int = 1) -> None:
        self.bundle = bundle
        self._threads = threads
        self._sessions: dict[str, tuple[ort.InferenceSession, list[str]]] = {}

    def _session(self, graph: str) -> tuple[ort.InferenceSession, list[str]]:
        if graph not in self._sessions:
            try:
                # Only the teacher is large enough to gain from threads inside one call.
                session = _start(self.bundle, graph, self._threads if graph == "teacher" else 1)
            except Exception as error:  # onnxruntime's errors share no narrower base
                raise BundleError(f"onnxruntime cannot load the bundle's {graph} graph: {error}") from error
            outputs = [output.name for output in session.get_outputs()]
            if outputs != list(self.bundle.manifest.graphs[graph].outputs):
                raise BundleError(
                    f"The bundle's {graph} graph does not have the outputs that its manifest lists."
                )
            self._sessions[graph] = (session, outputs)
        return self._sessions[graph]

    def call(self, graph: str, inputs: Arrays) -> list[np.ndarray]:
        session, outputs = self._session(graph)
        try:
            return session.run(outputs, inputs)
        except Exception as error:
            raise BackendError(f"onnxruntime failed to run the {graph} graph: {error}") from error

    def workspace(self) -> AbstractContextManager[Workspace]:
        return nullcontext(HostWorkspace(self))

    def warm_up(self) -> None:
        for graph in self.bundle.manifest.graphs:
            self._session(graph)

    def close(self) -> None:
        self._sessions.clear()


class HostWorkspace(Workspace):
    def __init__(self, backend: CpuBackend) -> None:
        self._backend = backend
        self._arrays: Arrays = {}
        self._live: np.ndarray | None = None

    def put(self, arrays: Arrays) -> None:
        self._arrays.update(arrays)

    def run(self, graph: str) -> None:
        spec, live = self._backend.bundle.manifest.graphs[graph], self._live
        feeds = {}
        for name, tensor in spec.inputs.items():
            array = self._tensor(name)
            if live is not None and tensor.shape[:1] == ("batch",):
                array = array.take(live, axis=0)
            feeds[name] = array.astype(tensor.dtype, copy=False)
        for output, array in zip(spec.outputs, self._backend.call(graph, feeds), strict=True):
            name = output.removeprefix("next_")
            if live is not None and name != output:
                array, update = self._tensor(name).copy(), array
                array[live] = update
            self._arrays[name] = array

    def _tensor(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            raise BundleError(f"The bundle's graphs do not fit its manifest: nothing gives them {name}.")
        return self._arrays[name]

    def get(self, *names: str) -> list[np.ndarray]:
        return [self._tensor(name) for name in names]

    def drop_rows(self, finished: np.ndarray) -> None:
        self._live = (~finished).nonzero()[0] if finished.any() else None
