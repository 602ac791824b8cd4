"""Each GPU backend's own code, against the stand-ins."""

import gc
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from samples import KINDS
from standins.bundles import GPU_BACKENDS, held_out, parity, scores

from toolkit.profiling.probe import check_arithmetic, probe_bundle
from toolkit.runtime import BackendError, BundleError, Classifier, InputError
from toolkit.runtime.backends import device, frame, open_backend
from toolkit.runtime.bundle.manifest import TensorSpec

pytest_plugins = ["standins.fixtures"]

each_backend = pytest.mark.parametrize("backend", GPU_BACKENDS)
SIZES = {"batch_sizes": (1, 16)}


def on_cpu(path, items, **limits):
    return pytest.approx(scores(Classifier.load(path, "cpu", **limits), items), abs=1e-5)


@each_backend
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_reader_passes_parity(standin, gpu_bundle, backend, kind):
    report = parity(gpu_bundle(kind), backend, **SIZES)
    assert (report.failures(), report.backend) == ("", backend)
    assert standin.moved["cudaMemcpyDeviceToHost"]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize(
    ("backend", "standin", "typed"),
    [
        ("tensorrt", "8.6.1", False),
        ("tensorrt", "10.3.0", True),
        ("tensorrt", "11.4.0.106", True),
        ("ort-tensorrt", "10.3.0", False),
    ],
    indirect=["standin"],
)
def test_only_the_cell_is_built_below_fp32_and_tf32_is_off(standin, gpu_bundle, backend, typed, precision):
    path = gpu_bundle("guided", precision)
    with Classifier.load(path, backend, batch_sizes=(8,)) as classifier:
        assert scores(classifier, held_out(path)[:8]) == on_cpu(path, held_out(path)[:8])
    lower = set() if typed else {"fp32": set(), "fp16": {"FP16"}, "int8": {"FP16", "INT8"}}[precision]
    assert [build["flags"] for build in standin.builds] == [set(), lower, set()]  # head, cell, answer
    assert (os.environ["NVIDIA_TF32_OVERRIDE"] == "0") == ((backend, precision) == ("ort-tensorrt", "fp32"))


@each_backend
def test_no_batch_or_text_builds_anything_or_changes_an_answer(standin, gpu_bundle, backend):
    path = gpu_bundle()
    texts = ["", *held_out(path)[:31], " ".join(held_out(path)) * 30, "?"]
    with Classifier.load(path, backend, **SIZES) as classifier:
        classifier.warm_up()
        builds, captures, held = len(standin.builds), standin.calls["cudaStreamBeginCapture"], standin.held
        for rows in (34, 1, 16, 17, 2, 32):
            assert scores(classifier, texts[:rows]) == on_cpu(path, texts[:rows])
        assert (len(standin.builds), standin.calls["cudaStreamBeginCapture"], standin.held) == (
            builds,
            captures,
            held,
        )
        assert (classifier.backend.caveat, standin.calls["uncaptured run"]) == (None, 0)


@pytest.mark.parametrize(
    ("backend", "call"), [*((name, "capture") for name in GPU_BACKENDS), ("tensorrt", "cudaGraphInstantiate")]
)
def test_graphs_that_cannot_be_captured_still_run_on_the_gpu(standin, gpu_bundle, backend, call, caplog):
    standin.failing, path = {call}, gpu_bundle()
    with Classifier.load(path, backend, **SIZES) as classifier:
        assert scores(classifier, held_out(path)) == on_cpu(path, held_out(path))
        tries, builds = standin.calls[call], len(standin.builds)
        assert scores(classifier, held_out(path)) == on_cpu(path, held_out(path))
        assert (standin.calls[call], builds) == (tries, 0 if backend == "cuda" else 6)
        assert standin.moved["cudaMemcpyDeviceToHost"] and "without capture" in classifier.backend.caveat
    assert caplog.text.count("without capture") == 1


def test_a_view_and_its_parent_close_apart(standin, gpu_bundle):
    with Classifier.load(gpu_bundle(), threads=2, **SIZES) as parent:
        first, second = (parent.with_stages(parent.bundle.manifest.stages) for _ in range(2))
        first.close()
        texts = held_out(gpu_bundle())
        assert scores(parent, texts) == scores(second, texts) == on_cpu(gpu_bundle(), texts)
        with pytest.raises(InputError, match="closed"):
            first.predict("a text")
    with pytest.raises(InputError, match="closed"):
        second.predict("a text")


@pytest.mark.parametrize("limits", [{"R": 3, "N": 7}, {"R": 19, "N": 1}, {"N": 0}])
def test_r_and_n_can_be_changed_at_load(standin, gpu_bundle, limits):
    path = gpu_bundle()
    with Classifier.load(path, "tensorrt", **limits, **SIZES) as classifier:
        assert scores(classifier, held_out(path)) == on_cpu(path, held_out(path), **limits)


def test_transfers_larger_than_the_pinned_buffer_arrive_whole(standin, gpu_bundle, monkeypatch):
    monkeypatch.setattr(device, "_STAGING_BYTES", 600)
    assert parity(gpu_bundle("bijump"), "tensorrt", **SIZES).failures() == ""


@pytest.mark.parametrize(
    ("backend", "launches", "copies"), [("cuda", 2, 3), ("ort-tensorrt", 2, 3), ("tensorrt", 1, 1)]
)
def test_what_one_more_window_costs(standin, gpu_bundle, backend, launches, copies):
    texts, costs = [" ".join(held_out(gpu_bundle())[row:]) for row in range(16)], []
    for shuttles in (2, 3):
        with Classifier.load(gpu_bundle(), backend, N=shuttles, **SIZES) as classifier:
            classifier.warm_up()
            meter = classifier.backend.device.meter = device.Meter()
            standin.moved.clear()
            read = max(p.tokens_read for p in classifier.predict_batch(texts, "reader"))
            costs.append(
                [read, meter.launches, meter.copies, meter.syncs, standin.moved["cudaMemcpyDeviceToHost"]]
            )
    assert np.subtract(*costs[::-1]).tolist() == [
        8,
        launches,
        copies,
        1,
        2 * 256,
    ]  # only `start` and `end` come back


def test_a_text_that_the_gate_answers_never_reaches_the_gpu(standin, gpu_bundle):
    with Classifier.load(gpu_bundle("decision"), **SIZES) as classifier:
        before = standin.calls.copy()
        assert classifier.predict_batch(["one", "two"], "gate")[0].stage == "gate"
        assert (classifier.backend.name, standin.calls) == ("cuda", before)


@each_backend
def test_threads_can_share_a_classifier(standin, gpu_bundle, backend):
    path = gpu_bundle()
    parts = [held_out(path)[row : 2 * row + 1] for row in range(20)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with Classifier.load(path, backend, **SIZES) as classifier, ThreadPoolExecutor(4) as pool:
            found = list(pool.map(lambda part: scores(classifier, part), parts))
    finally:
        sys.setswitchinterval(interval)
    assert found == [on_cpu(path, part) for part in parts]


def test_a_pickled_classifier_keeps_its_backend_and_options(standin, gpu_bundle):
    with (
        Classifier.load(gpu_bundle(), "tensorrt", batch_sizes=(3,)) as first,
        pickle.loads(pickle.dumps(first)) as second,
    ):
        assert (second.backend.name, [frame.rows for frame in second.backend.frames]) == ("tensorrt", [3])


def test_bad_ids_and_oversized_texts_are_refused_on_the_host(standin, gpu_bundle):
    with Classifier.load(gpu_bundle(), **SIZES) as classifier, classifier.backend.workspace() as space:
        rows = classifier.stages.tokenizer.embedding_rows
        space.put({"tokens": np.array([0, rows - 1], np.int32)})
        for bad in (-1, rows):
            with pytest.raises(InputError, match="out of range"):
                space.put({"tokens": np.array([0, bad], np.int32)})
        with pytest.raises(InputError, match="too many"):
            space.put({"tokens": np.zeros(frame.FLAT_CAPACITY + 1, np.int32)})


def start(backend):
    return open_backend(probe_bundle(), backend, batch_sizes=(2,))


_TENSORRT_CALLS = (
    "Runtime Builder create_network parse add_optimization_profile build_serialized_network deserialize_cuda_engine "
    "create_execution_context set_input_shape get_tensor_dtype set_tensor_address"
)


@pytest.mark.parametrize(
    ("backend", "call"),
    [("tensorrt", call) for call in _TENSORRT_CALLS.split()]
    + [(backend, call) for backend in GPU_BACKENDS[:2] for call in ("InferenceSession", "get_providers")]
    + [("cuda", call) for call in ("cudaGetDeviceCount", "cudaMallocHost", "cudaMalloc", "cudaMemsetAsync")],
)
def test_a_backend_that_cannot_start_says_so_and_frees_everything(standin, backend, call):
    standin.failing = {call}
    with pytest.raises(BackendError, match=f"The {backend} backend cannot start"):
        start(backend)


@pytest.mark.parametrize(
    ("backend", "call"),
    [("tensorrt", call) for call in ("execute_async_v3", "cudaGraphLaunch")]
    + [("cuda", call) for call in ("run_with_iobinding", "cudaMemcpyAsync", "cudaStreamSynchronize")],
)
def test_a_failure_while_running_is_reported_and_spoils_no_later_call(standin, backend, call):
    opened = start(backend)
    standin.failing = {call}
    with pytest.raises(BackendError, match=r"fail|could not"):
        check_arithmetic(opened)
    standin.failing = set()
    check_arithmetic(opened)
    opened.close()


@pytest.mark.parametrize(("backend", "module"), [("cuda", "cuda.bindings.runtime"), ("tensorrt", "tensorrt")])
def test_a_missing_library_gets_its_install_line(standin, monkeypatch, backend, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(BackendError, match=f"{module} cannot be imported.*pip install"):
        start(backend)


def test_an_onnxruntime_without_the_provider_is_refused(standin, monkeypatch):
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(BackendError, match=r"has no CUDAExecutionProvider.*pip install"):
        start("cuda")


@pytest.mark.parametrize("standin", ["8.5.2"], indirect=True)
def test_an_old_tensorrt_is_refused(standin):
    with pytest.raises(BackendError, match=r"older than 8\.6"):
        start("tensorrt")


def test_a_manifest_with_an_unknown_size_is_refused(standin):
    bundle = probe_bundle()
    bundle.manifest.graphs["cell"].inputs["extra"] = TensorSpec(dtype="int32", shape=("steps",))
    with pytest.raises(BundleError, match="steps"):
        open_backend(bundle, "cuda")


@each_backend
def test_a_cpu_bundle_gets_the_export_line(backend):
    with pytest.raises(BackendError, match=r"toolkit export .* --target gpu"):
        open_backend(probe_bundle().changed(target="cpu"), backend)


@pytest.mark.parametrize(
    "options",
    [{"cache": "x"}, {"cache_dir": 3}, {"batch_sizes": ()}, {"batch_sizes": 8}, {"batch_sizes": [0]}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        open_backend(probe_bundle(), "cpu", **options)


def test_a_closed_or_forked_backend_refuses_work(standin, monkeypatch):
    opened = start("tensorrt")
    with monkeypatch.context() as child, pytest.raises(BackendError, match="fork"):
        child.setattr(os, "getpid", lambda: -1)
        check_arithmetic(opened)
    opened.close()
    with pytest.raises(BackendError, match="closed"):
        check_arithmetic(opened)


def test_a_backend_that_was_never_closed_is_freed_by_the_next(standin):
    check_arithmetic(start("tensorrt"))
    gc.collect()
    assert standin.held
    start("tensorrt").close()
    assert not standin.held
