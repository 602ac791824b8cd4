import importlib.util
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from fastapi.testclient import TestClient
from samples import ROOT, STORED, python

from toolkit.data import generate_sample
from toolkit.runtime import Classifier

BUNDLE = STORED / "bundle"
TEXTS = generate_sample(24, seed=5).texts


def example(name):
    spec = importlib.util.spec_from_file_location(name, ROOT / "examples" / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_the_app_routes_clear_tickets_and_leaves_the_rest_to_a_person():
    done = python(
        ROOT / "examples" / "app.py", BUNDLE, "I need help with the invoice as soon as possible.", " "
    )
    assert [
        "'billing'" in done.stdout.splitlines()[0],
        "a person (empty)" in done.stdout.splitlines()[1],
    ] == [
        True,
        True,
    ]
    assert (
        "Cannot route tickets: There is no bundle"
        in python(ROOT / "examples" / "app.py", "missing", "x").stderr
    )


def test_the_service_batches_waiting_requests_and_answers_each_its_own(monkeypatch):
    service, classifier, sizes = example("service"), Classifier.load(BUNDLE), []
    wanted, predict_batch = classifier.predict_batch(TEXTS), classifier.predict_batch
    arrived, all_waiting, predict = [], threading.Event(), service.Batcher.predict

    async def counted(self, text):
        arrived.append(text)
        if len(arrived) == len(TEXTS):
            all_waiting.set()
        return await predict(self, text)

    def held_up(texts):
        all_waiting.wait(30)
        sizes.append(len(texts))
        return predict_batch(texts)

    monkeypatch.setattr(service.Batcher, "predict", counted)
    monkeypatch.setattr(classifier, "predict_batch", held_up)
    with TestClient(service.create_app(classifier)) as client, ThreadPoolExecutor(len(TEXTS)) as pool:
        found = list(pool.map(lambda text: client.post("/predict", json={"text": text}).json(), TEXTS))
        assert client.post("/predict", json={"text": 7}).status_code == 422
    assert [answer["confidence"] for answer in found] == pytest.approx(
        [p.confidence for p in wanted], abs=1e-5
    )
    assert sum(sizes) == len(TEXTS) and len(sizes) <= 3


def test_the_ray_worker_keeps_the_users_columns():
    classifier = Classifier.load(BUNDLE)
    scorer = example("bulk_ray").Scorer(pickle.loads(pickle.dumps(classifier)), "body")
    scored = scorer(pa.table({"id": [1, 2], "body": [TEXTS[0], None]})).to_pydict()
    assert scored["id"] == [1, 2]
    assert scored["predicted_label"] == [p.label for p in classifier.predict_batch([TEXTS[0], ""])]
