"""onnxruntime's CPU provider."""

import os
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from toolkit.runtime.backends.base import Backend, Workspace
from toolkit.runtime.backends.cores import check_offline_cores
from toolkit.runtime.bundle import Bundle
from toolkit.runtime.errors import BackendError, BundleError, ToolkitError, needs_extra
from toolkit.runtime.ragged import Arrays, budget_slices

if TYPE_CHECKING:
    import onnxruntime as ort

_GROUP_TOKENS = 512  # a call is padded to its longest row, so rows of like length go together


def _start(bundle: Bundle, graph: str, threads: int) -> "ort.InferenceSession":
    check_offline_cores()
    with needs_extra("cpu"):
        import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # it would keep a plan for every shape ever seen
    options.enable_cpu_mem_arena = False  # the system's allocator is quicker for tensors this small
    options.log_severity_level = 4  # failures arrive as exceptions
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Weights come from the verified bytes. Any file that a graph names is looked for where none can be.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
    weights = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in bundle.weights(graph).items()}
    if weights:
        options.add_external_initializers(list(weights), list(weights.values()))
    session = ort.InferenceSession(bundle.graph_bytes(graph), options, [CpuBackend.provider])
    session.weights = weights  # kept alive, in case it uses them in place
    return session


class CpuBackend(Backend):
    """onnxruntime is imported, and each session started, at first use. An answer from the gate waits for neither."""

    name = "cpu"
    provider = "CPUExecutionProvider"

    def __init__(self, bundle: Bundle, threads: int = 1) -> None:
        if bundle.manifest.runs_graphs:  # fail now, not at the first hard text
            with needs_extra("cpu"):
                if find_spec("onnxruntime") is None:
                    raise ModuleNotFoundError(name="onnxruntime")
            check_offline_cores()
        self.bundle = bundle
        self._threads = threads
        self._sessions: dict[str, tuple[ort.InferenceSession, list[str]]] = {}

    def _session(self, graph: str) -> "tuple[ort.InferenceSession, list[str]]":
        if graph not in self._sessions:
            try:
                # Only the teacher is large enough to gain from threads inside one call.
                session = _start(self.bundle, graph, self._threads if graph == "teacher" else 1)
            except ToolkitError:
                raise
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
        self._groups: list[np.ndarray] | None = None

    def put(self, arrays: Arrays) -> None:
        self._arrays.update(arrays)

    def run(self, graph: str) -> None:
        spec = self._backend.bundle.manifest.graphs[graph]
        inputs = {
            name: self._tensor(name).astype(tensor.dtype, copy=False) for name, tensor in spec.inputs.items()
        }
        names = [output.removeprefix("next_") for output in spec.outputs]
        if self._groups is None:
            self._arrays.update(zip(names, self._backend.call(graph, inputs), strict=True))
            return
        by_row = [name for name, tensor in spec.inputs.items() if tensor.shape[:1] == ("batch",)]
        updated = {name: inputs[name].copy() for name in names if name in inputs}
        for rows in self._groups:
            outputs = self._backend.call(
                graph, inputs | {name: inputs[name].take(rows, axis=0) for name in by_row}
            )
            for name, array in zip(names, outputs, strict=True):
                if name in updated:
                    updated[name][rows] = array
        self._arrays.update(updated)

    def _tensor(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            raise BundleError(f"The bundle's graphs do not fit its manifest: nothing gives them {name}.")
        return self._arrays[name]

    def get(self, *names: str) -> list[np.ndarray]:
        return [self._tensor(name) for name in names]

    def plan_rows(self, work: np.ndarray | None) -> None:
        if work is None or (work.all() and work.sum() <= _GROUP_TOKENS):
            self._groups = None
            return
        order = work.argsort()[len(work) - np.count_nonzero(work) :]
        self._groups = [order[part] for part in budget_slices(work[order], _GROUP_TOKENS)]
