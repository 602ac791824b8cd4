"""Backends by name. Each imports its libraries only when it is asked for."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from toolkit.runtime.backends.base import Backend, Workspace
from toolkit.runtime.bundle import Bundle
from toolkit.runtime.errors import BackendError, InputError
from toolkit.runtime.progress import Progress

__all__ = ["BACKENDS", "Backend", "Options", "Workspace", "open_backend"]

_CLASSES = {
    "cpu": ("cpu", "CpuBackend"),
    "cuda": ("providers", "CudaBackend"),
    "ort-tensorrt": ("providers", "OrtTensorRtBackend"),
    "tensorrt": ("tensorrt", "TensorRtBackend"),
}
BACKENDS = tuple(_CLASSES)
MAX_BATCH_SIZE = 4096


class Options(NamedTuple):
    """The further keywords of `Classifier.load`. The `cpu` backend has no use for them."""

    cache_dir: str | Path | None = None  # where TensorRT's engines are kept
    progress: Progress | None = None  # told of each engine that is built
    batch_sizes: Sequence[int] = (
        1,
        32,
        256,
        1024,
    )  # a batch is padded to one of these, or cut by the largest


def _checked(options: dict[str, Any]) -> Options:
    if unknown := sorted(options.keys() - Options._fields):
        raise InputError(f"Unknown option {unknown[0]!r}. Choose from R, N, {', '.join(Options._fields)}.")
    checked = Options(**options)
    sizes = checked.batch_sizes
    listed = isinstance(sizes, Sequence) and len(sizes) > 0
    if not listed or not all(isinstance(size, int) and 1 <= size <= MAX_BATCH_SIZE for size in sizes):
        raise InputError(f"batch_sizes must list whole numbers from 1 to {MAX_BATCH_SIZE}, not {sizes!r}.")
    if not isinstance(checked.cache_dir, str | Path | None):
        raise InputError(f"cache_dir must be a path, not {checked.cache_dir!r}.")
    return checked


def open_backend(bundle: Bundle, name: str | None = None, threads: int = 1, **options: Any) -> Backend:
    """Start the named backend, or the one that follows from the bundle's target. Never another."""
    name = name or ("cpu" if bundle.manifest.target == "cpu" else "cuda")
    if name not in BACKENDS:
        raise InputError(f"Unknown backend {name!r}. Choose from {', '.join(BACKENDS)}.")
    checked = _checked(options)
    if name != "cpu" and bundle.manifest.target != "gpu":
        raise BackendError(
            f"The {name} backend cannot run a bundle that was exported for the CPU. "
            "Run: toolkit export RUN --out BUNDLE --target gpu"
        )
    module, kind = _CLASSES[name]
    backend = getattr(import_module(f"{__name__}.{module}"), kind)
    return backend(bundle, threads) if name == "cpu" else backend(bundle, threads, checked)
