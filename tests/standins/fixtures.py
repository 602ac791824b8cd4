"""Fixtures of the GPU tests, each of whose modules lists this one in `pytest_plugins`."""

import functools
import random

import pytest

from toolkit.evaluation.parity import compare
from toolkit.evaluation.reference import Reference, reference_beside
from toolkit.runtime import Classifier, Question

from . import install

GPU_BACKENDS = ("cuda", "ort-tensorrt", "tensorrt")
KINDS = {
    "guided": {"R": 8, "N": 3},
    "paper": {"head": "paper", "layers": 2, "R": 5, "N": 3},
    "lstm": {"reader": "lstm", "gate": "mlp"},
    "bijump": {"reader": "bijump", "R": 4, "N": 2},
    "sentence": {"unit": "sentence"},
    "cloze": {"preset": "cbt-ne", "reader": "bijump", "layers": 1},
}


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
def gpu_bundle(tmp_path_factory):
    pytest.importorskip("torch")
    from toolkit.data import generate_sample
    from toolkit.export import export
    from toolkit.training import train

    folder, sample, r = tmp_path_factory.mktemp("gpu"), generate_sample(300, 0), random.Random(0)

    @functools.cache
    def run(kind):
        Q = []
        for i in range(200):
            c = r.sample(["Ann", "Bob", "Cy", "Di", "Ed", "Flo"], r.randint(2, 4))
            Q.append(
                Question(
                    tuple(r.choice(sample.texts)[:40] + " " + c[0] for _ in range(r.randint(1, 9))),
                    f"it is XXXXX {i}",
                    tuple(r.sample(c, len(c))),
                    c[0],
                )
            )
        train(
            Q if kind == "cloze" else sample, folder / kind, hidden=16, embedding=12, epochs=1, **KINDS[kind]
        )
        return folder / kind

    @functools.cache
    def bundle(kind, precision):
        export(run(kind), folder / f"{kind}-{precision}", target="gpu", precision=precision)
        return folder / f"{kind}-{precision}"

    return lambda kind="guided", precision="fp32": bundle(kind, precision)


def reference_of(bundle):
    return Reference.load(reference_beside(bundle))


def held_out(bundle):
    return list(reference_of(bundle).examples.items)


def parity(bundle, backend, **options):
    with Classifier.load(bundle, backend, **options) as classifier:
        return compare(reference_of(bundle), classifier)


def scores(classifier, items):
    """The reader's probabilities, end to end."""
    return [score for p in classifier.predict_batch(items, "reader") for score in p.scores.values()]
