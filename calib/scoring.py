"""A bundle's scores for many texts, stage by stage."""

from collections.abc import Sequence

import numpy as np

from toolkit.runtime import Classifier
from toolkit.runtime.cascade import StageScores, stack_logits
from toolkit.runtime.progress import Progress
from toolkit.runtime.question import Item


def score_every_stage(
    classifier: Classifier, items: Sequence[Item], progress: Progress | None = None
) -> list[StageScores]:
    """Each stage's own scores for every item."""
    stages, names = classifier.stages, [spec.name for spec in classifier.bundle.manifest.stages]
    parts = []
    for part in (progress or Progress()).track(classifier.batches(items), "scoring"):
        batch = stages.encode(part)
        parts.append([stages.score(name, part, batch)[0] for name in names])
    return [
        StageScores(
            stack_logits([scores.logits for scores in stage]),
            None if stage[0].trust is None else np.concatenate([scores.trust for scores in stage]),
        )
        for stage in zip(*parts, strict=True)
    ]
