"""Fixtures of the GPU tests, each of whose modules lists this one in `pytest_plugins`."""

from functools import cache

import pytest
from tiny_teacher import tiny_encoder

from toolkit.runtime import Bundle

from . import install


@pytest.fixture
def engine_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHUTTLE_TOOLKIT_CACHE", str(tmp_path / "engines"))
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")  # so that whatever a backend sets is undone
    return tmp_path / "engines"


@pytest.fixture
def standin(monkeypatch, engine_cache, request):
    """The stand-in GPU. A test fails if it misused the GPU, or left anything on it."""
    gpu = install(monkeypatch, getattr(request, "param", "10.3.0"))
    yield gpu
    assert (gpu.faults, gpu.held) == ([], 0)


@pytest.fixture(scope="session")
def gpu_bundle(bundle_of):
    return lambda kind="guided", precision="fp32": bundle_of(kind, precision, "gpu")


@pytest.fixture(scope="session")
def three_stages(gpu_bundle, tmp_path_factory):
    """A bundle with a teacher of random weights, and that teacher in PyTorch."""

    @cache
    def made(precision, kind="bert", target="gpu"):
        pytest.importorskip("transformers")
        from toolkit.export.teacher import teacher_stage
        from toolkit.models.teacher import open_teacher

        bundle = Bundle.load(gpu_bundle("guided", precision))
        folder = tiny_encoder(tmp_path_factory.mktemp(kind), kind, longest=160)
        teacher = open_teacher(str(folder), bundle.manifest.labels)
        teacher.head.weight.data *= 20
        return teacher_stage(teacher, target, precision)(bundle), teacher

    return made
