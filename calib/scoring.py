"""A bundle's scores for many texts, stage by stage."""

from collections.abc import Sequence

from toolkit.runtime import Classifier
from toolkit.runtime.progress import Progress
from toolkit.runtime.question import Item
from toolkit.runtime.stages.base import StageScores


def score_every_stage(
    classifier: Classifier, items: Sequence[Item], progress: Progress | None = None
) -> list[StageScores]:
    """Each stage's own scores for every item."""
    stages = [classifier.stages.by_name[spec.name] for spec in classifier.bundle.manifest.stages]
    parts = (progress or Progress()).track(classifier.batches(items), "scoring")
    scores = [[stage.score(part).scores for stage in stages] for part in parts]
    return [StageScores.join(own) for own in zip(*scores, strict=True)]
