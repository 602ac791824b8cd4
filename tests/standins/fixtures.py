"""Fixtures of the GPU tests, each of whose modules lists this one in `pytest_plugins`."""

import functools
import random

import pytest

from toolkit.runtime import Question

from . import install
from .bundles import KINDS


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


def _questions(texts):
    rng, questions = random.Random(0), []
    for number in range(200):
        names = rng.sample(["Ann", "Bob", "Cy", "Di", "Ed", "Flo"], rng.randint(2, 4))
        answer = rng.choice(names)
        passage = tuple(f"{text[:40]} {answer}" for text in rng.sample(texts, rng.randint(1, 9)))
        questions.append(Question(passage, f"it is XXXXX {number}", tuple(names), answer))
    return questions


@pytest.fixture(scope="session")
def gpu_bundle(tmp_path_factory):
    pytest.importorskip("torch")
    from toolkit.data import generate_sample
    from toolkit.export import export
    from toolkit.training import train

    folder, sample = tmp_path_factory.mktemp("gpu"), generate_sample(300, 0)

    @functools.cache
    def run(kind):
        data = _questions(sample.texts) if kind == "cloze" else sample
        train(data, folder / kind, hidden=16, embedding=12, epochs=1, **KINDS[kind])
        return folder / kind

    @functools.cache
    def bundle(kind, precision):
        export(run(kind), folder / f"{kind}-{precision}", target="gpu", precision=precision)
        return folder / f"{kind}-{precision}"

    return lambda kind="guided", precision="fp32": bundle(kind, precision)
