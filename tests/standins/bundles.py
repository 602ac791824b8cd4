"""What the GPU tests ask of a bundle."""

from toolkit.evaluation.parity import compare
from toolkit.evaluation.reference import Reference
from toolkit.runtime import Classifier
from toolkit.runtime.bundle.reference import reference_beside

GPU_BACKENDS = ("cuda", "ort-tensorrt", "tensorrt")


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
