"""`build`: makes a bundle's engines on this device, ahead of its first use."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolkit.runtime import Classifier
from toolkit.runtime.backends.engines import Engine


@dataclass(frozen=True)
class BuildReport:
    backend: str
    provider: str
    engines: list[Engine]  # none on `cpu` and `cuda`


def build(bundle: str | Path, backend: str = "tensorrt", **options: Any) -> BuildReport:
    """Fill the engine cache and run each engine once. `options` are those of `Classifier.load`."""
    with Classifier.load(bundle, backend, **options) as classifier:
        classifier.warm_up()
        cache = getattr(classifier.backend, "cache", None)
        return BuildReport(backend, classifier.backend.provider, cache.engines if cache else [])
