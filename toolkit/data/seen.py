"""The list of training rows, which tells `eval` and `calibrate` the rows that a model has seen.

Whoever holds it can confirm a guessed text, so it stays in the run and the reference, and out of the bundle.
"""

import numpy as np

from toolkit.data.examples import Examples
from toolkit.runtime import Classifier
from toolkit.runtime.bundle.reference import read_beside

SEEN_FILE = "seen.bin"


def seen_bytes(keys: np.ndarray) -> bytes:
    """32 bits of each text's digest, sorted."""
    return np.unique(keys.astype("<u4")).tobytes()


def were_seen(examples: Examples, classifier: Classifier) -> np.ndarray | None:
    """Which rows the model was trained on, or None if there is no list. A format 2 bundle holds its own."""
    bundle = classifier.bundle
    files = (
        bundle.files if SEEN_FILE in bundle.files else read_beside(classifier.path, bundle.manifest.model_id)
    )
    if (seen := files.get(SEEN_FILE)) is None:
        return None
    return np.isin(examples.keys().astype(np.uint32), np.frombuffer(seen, "<u4", len(seen) // 4))
