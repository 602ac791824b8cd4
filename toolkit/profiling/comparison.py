"""`profile --backend all`: the backends that work here, side by side."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolkit.data.examples import Source
from toolkit.profiling.profile import ProfileReport, profile
from toolkit.runtime import BackendError, MissingExtraError
from toolkit.runtime.backends import BACKENDS


@dataclass(frozen=True)
class BackendComparison:
    profiles: dict[str, ProfileReport]
    unavailable: dict[str, str]  # and why
    recommended: dict[int, str]  # the fastest, by batch size


def compare_backends(bundle: str | Path, data: Source, **options: Any) -> BackendComparison:
    """`options` are those of `profile`."""
    profiles, unavailable = {}, {}
    for name in BACKENDS:
        try:
            profiles[name] = profile(bundle, data, backend=name, **options)
        except (BackendError, MissingExtraError) as error:
            unavailable[name] = str(error)
    if not profiles:
        raise BackendError(f"No backend works here. {' '.join(unavailable.values())}")
    fastest_last = sorted(
        (batch.texts_per_second, batch.batch_size, name)
        for name, timed in profiles.items()
        for batch in timed.batches
    )
    return BackendComparison(
        profiles, unavailable, dict(sorted({size: name for _, size, name in fastest_last}.items()))
    )
