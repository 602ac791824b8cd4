"""The engine cache."""

import multiprocessing
import sys
from contextlib import closing

import pytest
from standins import tensorrt

from toolkit.build import build
from toolkit.profiling.probe import check_arithmetic, probe_bundle
from toolkit.runtime import BackendError
from toolkit.runtime.backends import open_backend
from toolkit.runtime.progress import Progress

pytest_plugins = ["standins.fixtures"]

each_backend = pytest.mark.parametrize("backend", ["tensorrt", "ort-tensorrt"])


def built(backend, bundle=None, batch_sizes=(2,), **options):
    """The graphs whose engines a load builds."""
    with closing(
        open_backend(bundle or probe_bundle(), backend, batch_sizes=batch_sizes, **options)
    ) as opened:
        check_arithmetic(opened)
        return [engine.graph for engine in opened.cache.engines if engine.built]


@each_backend
def test_engines_are_built_once_with_progress_in_the_chosen_folder(standin, backend, tmp_path, engine_cache):
    progress, notes = Progress(), []
    progress.note = notes.append
    for wanted in (["cell", "answer"], []):
        assert built(backend, cache_dir=tmp_path / "mine", progress=progress) == wanted
        assert len(standin.builds) == len(notes) == len(list((tmp_path / "mine").iterdir())) == 2
    assert not engine_cache.exists()


def test_a_build_that_nobody_watches_is_logged(standin, caplog):
    built("tensorrt")
    assert "Building the cell engine" in caplog.text


@each_backend
def test_the_key_covers_the_graph_precision_shapes_library_and_gpu(standin, backend, monkeypatch):
    bundle = probe_bundle()
    built(backend)
    other = bundle._replace(
        files=bundle.files | {"cell.onnx": bundle.files["cell.onnx"].replace(b"probe", b"other")}
    )
    assert built(backend, other) == built(backend, bundle.changed(precision="fp16")) == ["cell"]
    assert built(backend, batch_sizes=(2, 3)) == ["cell", "answer"]
    monkeypatch.setitem(sys.modules, "tensorrt", tensorrt.module(standin, "10.4.0"))
    assert built(backend) == ["cell", "answer"]
    standin.name = "Another GPU"
    assert built(backend) == ["cell", "answer"]


@each_backend
@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: b"", lambda data: data[:-9] + bytes(9)]
)
def test_a_damaged_engine_is_rebuilt(standin, backend, engine_cache, damage):
    built(backend)
    (file,) = engine_cache.glob("cell-*")
    file.write_bytes(damage(file.read_bytes()))
    assert (built(backend), built(backend)) == (["cell"], [])


def test_an_engine_that_tensorrt_refuses_is_rebuilt(standin):
    built("tensorrt")
    sys.modules["tensorrt"].ICudaEngine.create_execution_context = lambda engine: (
        tensorrt.ICudaEngine.create_execution_context(engine) if len(standin.builds) > 2 else None
    )
    assert built("tensorrt") == ["cell"]


@each_backend
@pytest.mark.filterwarnings("ignore:.*fork")
def test_two_processes_can_build_at_once(standin, backend, engine_cache):
    context = multiprocessing.get_context("fork")
    both_building = context.Barrier(2, timeout=30)

    class InStep(list):
        def append(self, _):
            both_building.wait()

    standin.builds = InStep()
    workers = [context.Process(target=built, args=(backend,)) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0]
    assert (built(backend), len(list(engine_cache.iterdir()))) == ([], 2)


def test_nothing_is_written_to_the_bundle_or_to_a_full_cache(standin, gpu_bundle, engine_cache):
    def entries(folder):
        return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}

    bundle = entries(gpu_bundle())
    assert all(engine.built for engine in build(gpu_bundle(), batch_sizes=(1,)).engines)
    cache = entries(engine_cache)
    assert [engine.built for engine in build(gpu_bundle(), batch_sizes=(1,)).engines] == [False] * 3
    assert (entries(gpu_bundle()), entries(engine_cache)) == (bundle, cache)


def test_a_cache_that_cannot_be_written_is_named_before_any_build(standin, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(BackendError, match=r"cannot be written.*cache_dir"):
        built("tensorrt", cache_dir=tmp_path / "file" / "engines")
    assert standin.builds == []
