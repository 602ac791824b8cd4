import importlib.util
import pickle

import pyarrow as pa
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


def test_the_ray_worker_keeps_the_users_columns():
    classifier = Classifier.load(BUNDLE)
    scorer = example("bulk_ray").Scorer(pickle.loads(pickle.dumps(classifier)), "body")
    scored = scorer(pa.table({"id": [1, 2], "body": [TEXTS[0], None]})).to_pydict()
    assert scored["id"] == [1, 2]
    assert scored["predicted_label"] == [p.label for p in classifier.predict_batch([TEXTS[0], ""])]
