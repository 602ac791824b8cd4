"""`pytest -m gpu`: every backend that is installed, on a real device.

Without PyTorch, set SHUTTLE_TOOLKIT_TEST_BUNDLE to a `gpu` bundle that has its reference beside it.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from samples import KINDS
from standins.bundles import GPU_BACKENDS, TEACHER_TOLERANCE, held_out, parity, teacher_error

from toolkit.profiling.probe import check_arithmetic, probe_bundle
from toolkit.runtime import BackendError, Classifier
from toolkit.runtime.backends import open_backend
from toolkit.runtime.backends.device import Device
from toolkit.runtime.backends.providers import ProviderBackend

pytest_plugins = ["standins.fixtures"]
pytestmark = pytest.mark.gpu

GIVEN = os.environ.get("SHUTTLE_TOOLKIT_TEST_BUNDLE")
CASES = [(kind, "fp32") for kind in KINDS] + [("guided", "fp16"), ("guided", "int8")]
TOLERANCE = {"fp32": 1e-3, "fp16": 0.02, "int8": 0.02}  # in probability, for nine texts in ten


@pytest.fixture(params=GPU_BACKENDS)
def backend(request):
    """Skips what is not installed. What is installed must work."""
    try:
        Device(request.param)
    except BackendError as error:
        pytest.skip(str(error))
    if request.param != "cuda" and not find_spec("tensorrt"):
        pytest.skip("TensorRT is not installed")
    provider = {"cuda": "CUDAExecutionProvider", "ort-tensorrt": "TensorrtExecutionProvider"}.get(
        request.param
    )
    if provider and provider not in pytest.importorskip("onnxruntime").get_available_providers():
        pytest.skip(f"onnxruntime has no {provider}")
    return request.param


@pytest.fixture(params=[None] if GIVEN else CASES, ids=str)
def path(backend, request):
    return Path(GIVEN) if GIVEN else request.getfixturevalue("gpu_bundle")(*request.param)


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    return {"cache_dir": tmp_path_factory.mktemp("engines"), "batch_sizes": (1, 32)}


def test_parity(backend, path, options):
    assert parity(path, backend, **options).failures() == ""


def test_answers_match_the_cpus_in_any_batch_and_thread(backend, path, options):
    items = held_out(path)[:100]
    wanted = Classifier.load(path, "cpu").predict_batch(items, "reader")
    with Classifier.load(path, backend, **options) as classifier, ThreadPoolExecutor(4) as pool:
        classifier.warm_up()
        for size in (1, 7, 32, 100):
            parts = [items[row : row + size] for row in range(0, len(items), size)]
            found = [
                p
                for part in pool.map(lambda part: classifier.predict_batch(part, "reader"), parts)
                for p in part
            ]
            gaps = [
                max(abs(p.scores[x] - q.scores[x]) for x in p.scores)
                for p, q in zip(found, wanted, strict=True)
            ]
            assert np.quantile(gaps, 0.9) <= TOLERANCE[classifier.bundle.manifest.precision]
        assert classifier.backend.caveat is None


@pytest.mark.skipif(GIVEN, reason="it needs PyTorch")
@pytest.mark.parametrize("kind", ["bert", "distilbert", "xlm-roberta", "mpnet"])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_teacher_gives_pytorchs_scores(backend, three_stages, options, kind, precision):
    bundle, teacher = three_stages(precision, kind)
    with Classifier(bundle, backend, **options) as classifier:
        assert teacher_error(classifier, teacher) < TEACHER_TOLERANCE[precision]
        assert classifier.backend.caveat is None


def test_a_provider_whose_capture_fails_runs_without_capture(backend, options, monkeypatch):
    """The capture is spoilt by beginning another on the same stream."""
    if backend == "tensorrt":
        pytest.skip("it captures on its own stream, which the next test covers")
    bound = ProviderBackend._bound

    def spoilt(self, graph, frame, capture):
        program = bound(self, graph, frame, capture)

        def inside_another_capture():
            mode = self.device._cuda.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
            self.device._call("cudaStreamBeginCapture", self.device.stream, mode)
            program()

        return inside_another_capture if capture else program

    monkeypatch.setattr(ProviderBackend, "_bound", spoilt)
    with closing(open_backend(probe_bundle(), backend, **options | {"batch_sizes": (2,)})) as opened:
        check_arithmetic(opened)
        assert "failed for cell" in opened.caveat


def test_a_stream_works_after_its_capture_is_spoilt(backend):
    with closing(Device(backend)) as device:
        device.open()
        address = device.allocate(4)
        with pytest.raises(BackendError):
            device.capture(device.wait)
        device.abandon_capture()
        device.upload(address, np.arange(4, dtype=np.uint8))
        device.replay(device.capture(lambda: device.copy(address, address + 2, 2)))
        assert device.download([address], 4).tolist() == [[2, 3, 2, 3]]
