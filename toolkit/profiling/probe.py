"""The smallest bundle that a backend can start on. Its ONNX is encoded here, since a device has no `onnx`."""

import msgspec
import numpy as np

from toolkit.runtime import BackendError, Bundle
from toolkit.runtime.backends import Backend
from toolkit.runtime.bundle import TOKENIZER_FILE, WEIGHTS_FILE
from toolkit.runtime.bundle.manifest import GraphSpec, Manifest, PassSpec, ReaderSpec, StageSpec, TensorSpec
from toolkit.runtime.core.tokenizer import Tokenizer

_OUTPUTS = {"cell": "next_state", "answer": "logits"}
_STATE = np.array([[1, 2], [3, 4]], np.float32)


def _field(number: int, value: int | str | bytes) -> bytes:
    """A protobuf field whose value or length is below 128. The numbers are those of onnx.proto."""
    if isinstance(value, int):
        return bytes([number << 3, value])
    data = value.encode() if isinstance(value, str) else value
    return bytes([number << 3 | 2, len(data)]) + data


def _tensor(name: str) -> bytes:
    shape = _field(1, _field(2, "batch")) + _field(1, _field(1, 2))
    return _field(1, name) + _field(2, _field(1, _field(1, 1) + _field(2, shape)))


def _squaring(output: str) -> bytes:
    """A model that multiplies a 2 x 2 `state` by itself, which takes the matrix library."""
    node = _field(1, "state") * 2 + _field(2, output) + _field(4, "MatMul")
    graph = _field(1, node) + _field(2, "probe") + _field(11, _tensor("state")) + _field(12, _tensor(output))
    return _field(1, 8) + _field(7, graph) + _field(8, _field(2, 17))


def probe_bundle() -> Bundle:
    """It takes batches of 2 only."""
    tensor = TensorSpec(dtype="float32", shape=("batch", 2))
    graphs = {
        name: GraphSpec(file=f"{name}.onnx", inputs={"state": tensor}, outputs={output: tensor})
        for name, output in _OUTPUTS.items()
    }
    manifest = Manifest(
        model_id="probe",
        task="classify",
        labels=("no", "yes"),
        text_columns=(),
        label_column=None,
        target="gpu",
        precision="fp32",
        gate=None,
        reader=ReaderSpec(passes=(PassSpec(cell="cell"),), head=None, R=1, K=1, N=0, layers=1, hidden=1),
        stages=(StageSpec(name="reader"),),
        graphs=graphs,
    )
    files = {graphs[name].file: _squaring(output) for name, output in _OUTPUTS.items()}
    return Bundle(
        manifest, files | {TOKENIZER_FILE: msgspec.json.encode(Tokenizer(unit="word")), WEIGHTS_FILE: b"\0"}
    )


def check_arithmetic(backend: Backend) -> None:
    """Run the probe bundle on new values twice, so that a captured graph is replayed too."""
    for state in (_STATE, _STATE.T.copy()):
        with backend.workspace() as space:
            space.put({"state": state})
            space.run("cell")
            space.run("answer")
            if not np.array_equal(space.get("logits")[0], np.linalg.matrix_power(state, 4)):
                raise BackendError(f"The {backend.name} backend starts, but gets a small product wrong.")
