"""The reference's index and place. It holds what must not ship with the bundle, and lies beside it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from toolkit.runtime.bundle import store
from toolkit.runtime.bundle.atomic import atomic_file


class ReferenceIndex(store.Index, frozen=True, kw_only=True):
    KIND = "reference"
    FILE = "reference.json"

    model_id: str


def reference_beside(bundle: Path) -> Path:
    bundle = bundle.resolve() if bundle.name in ("", "..") else bundle
    return bundle.with_name(f"{bundle.name.removesuffix('.zip')}.reference.zip")


def read_beside(bundle: Path | None, model_id: str) -> dict[str, bytes]:
    """The files of this model's reference, or none if it is not beside the bundle."""
    if bundle is None or not store.holds(reference_beside(bundle), ReferenceIndex):
        return {}
    index, files = store.read(reference_beside(bundle), ReferenceIndex)
    return files if index.model_id == model_id else {}


@contextmanager
def saving(path: Path, model_id: str, files: dict[str, bytes]) -> Iterator[None]:
    """Write a reference now, but put it in place only if the block, which writes its bundle, succeeds."""
    with atomic_file(path) as draft:
        store.write_archive(draft, ReferenceIndex(model_id=model_id), files)
        yield
