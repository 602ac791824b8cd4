"""The cache of TensorRT engines, which are built on the device that runs them."""

import hashlib
import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from toolkit.runtime.backends.frame import Frame
from toolkit.runtime.backends.gpu import GpuBackend
from toolkit.runtime.bundle.atomic import atomic_file
from toolkit.runtime.bundle.manifest import Precision
from toolkit.runtime.cache import cache_home
from toolkit.runtime.errors import BackendError

T = TypeVar("T")

CACHE_VARIABLE = "SHUTTLE_TOOLKIT_CACHE"
BUILD_MEMORY_BYTES = 512 << 20  # TensorRT's default is all of the memory, which a Jetson's CPU shares
_DIGEST_BYTES = hashlib.sha256().digest_size


class Recipe(NamedTuple):
    """All that an engine is built from."""

    model: bytes
    precision: Precision
    shapes: dict[str, tuple[int, ...]]  # of the inputs with a size that the graph leaves open


@dataclass(frozen=True)
class Engine:
    graph: str
    batch_size: int
    file: str
    built: bool  # rather than found in the cache
    seconds: float


def default_folder() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or cache_home())


class EngineCache:
    """One file for each engine: its checksum, then its bytes. Files are replaced whole, so there is no lock."""

    def __init__(self, backend: GpuBackend, versions: dict[str, str]) -> None:
        self.folder = Path(backend.options.cache_dir or default_folder()).expanduser()
        self.engines: list[Engine] = []
        self._bundle, progress = backend.bundle, backend.options.progress
        # A build can take minutes, so it is never silent.
        self._note = progress.note if progress else logging.getLogger(__name__).warning
        tf32 = os.environ.get("NVIDIA_TF32_OVERRIDE")  # TensorRT holds an engine to its value at the build
        self._setting = [backend.name, backend.device.identity, versions, tf32, BUILD_MEMORY_BYTES]

    def recipe(self, graph: str, frame: Frame) -> Recipe:
        manifest = self._bundle.manifest
        # Positions overflow fp16, so a head is never allowed less than fp32.
        precisions = dict.fromkeys((walk.cell for walk in manifest.passes), manifest.precision)
        precisions["teacher"] = "fp32" if manifest.precision == "fp32" else "fp16"
        shapes = {
            name: frame.tensors[name].shape
            for name, spec in manifest.graphs[graph].inputs.items()
            if any(isinstance(size, str) for size in spec.shape)
        }
        return Recipe(self._bundle.graph_bytes(graph), precisions.get(graph, "fp32"), shapes)

    def open(
        self, graph: str, frame: Frame, build: Callable[[Recipe], bytes], load: Callable[[Recipe, bytes], T]
    ) -> T:
        """Load an engine, building it first if it is missing, damaged, or refused by `load`."""
        recipe, began = self.recipe(graph, frame), time.perf_counter()
        key = hashlib.sha256(msgspec.msgpack.encode([recipe, self._setting], order="sorted")).hexdigest()
        path, loaded = self.folder / f"{graph}-{frame.rows}-{key[:32]}.engine", None
        with suppress(OSError, BackendError):
            stored = path.read_bytes()
            if hashlib.sha256(stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
                loaded = load(recipe, stored[_DIGEST_BYTES:])
        built = loaded is None
        if loaded is None:
            self._note(f"Building the {graph} engine for batches of {frame.rows}. This is done once.")
            loaded = load(recipe, self._store(path, lambda: build(recipe)))
        self.engines.append(Engine(graph, frame.rows, str(path), built, time.perf_counter() - began))
        return loaded

    def _store(self, path: Path, build: Callable[[], bytes]) -> bytes:
        try:
            with atomic_file(path) as draft:  # first, so that a folder that cannot be written wastes no build
                engine = build()
                draft.write_bytes(hashlib.sha256(engine).digest() + engine)
        except OSError as error:
            raise BackendError(
                f"the engine cache {self.folder} cannot be written ({error.strerror}). "
                f"Name another folder with cache_dir or {CACHE_VARIABLE}."
            ) from error
        return engine
