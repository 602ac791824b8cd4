"""The kinds of bundle that the GPU tests cover, and what they ask of one."""

from toolkit.evaluation.parity import compare
from toolkit.evaluation.reference import Reference, reference_beside
from toolkit.runtime import Classifier

GPU_BACKENDS = ("cuda", "ort-tensorrt", "tensorrt")
KINDS = {
    "guided": {"R": 8, "N": 3},
    "paper": {"head": "paper", "layers": 2, "R": 5, "N": 3},
    "lstm": {"reader": "lstm", "gate": "mlp"},
    "bijump": {"reader": "bijump", "R": 4, "N": 2},
    "sentence": {"unit": "sentence"},
    "cloze": {"preset": "cbt-ne", "reader": "bijump", "layers": 1},
}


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
