"""What the GPU tests ask of a bundle."""

import numpy as np
from samples import text_of

from toolkit.evaluation.parity import compare
from toolkit.evaluation.reference import Reference
from toolkit.runtime import Classifier
from toolkit.runtime.bundle.reference import reference_beside

GPU_BACKENDS = ("cuda", "ort-tensorrt", "tensorrt")
TEACHER_TOLERANCE = {"fp32": 1e-4, "fp16": 0.02, "int8": 0.02}  # in logits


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


def teacher_error(classifier, teacher):
    """The largest gap between a backend's logits and PyTorch's unpadded ones, in a batch and one by one."""
    texts = [text_of(length, seed=length) for length in (*range(41), 100, 126, 127, 158, 159, 400)]
    stage = classifier.stages.by_name["teacher"]
    found = [stage.score(texts).logits, np.vstack([stage.score([text]).logits for text in texts])]
    return np.abs(found - teacher.outputs(texts)).max()
