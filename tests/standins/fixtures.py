"""Fixtures of the GPU tests, each of whose modules lists this one in `pytest_plugins`."""

import pytest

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
