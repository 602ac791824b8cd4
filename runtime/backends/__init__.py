"""Backends by name. Each imports its libraries only when it is asked for."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from toolkit.runtime.backends.base import Backend, Workspace
from toolkit.runtime.bundle import Bundle
from toolkit.runtime.errors import BackendError, InputError
from toolkit.runtime.progress import Progress

__all__ = ["BACKENDS", "Backend", "Options", "Workspace", "open_backend"]

BACKENDS = ("cpu", "cuda", "ort-tensorrt", "tensorrt")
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
    # Plain imports, so that an app bundler finds them. Each backend's own libraries load when it starts.
    if name == "cpu":
        from toolkit.runtime.backends.cpu import CpuBackend

        return CpuBackend(bundle, threads)
    from toolkit.runtime.backends.providers import CudaBackend, OrtTensorRtBackend
    from toolkit.runtime.backends.tensorrt import TensorRtBackend

    kinds = {kind.name: kind for kind in (CudaBackend, OrtTensorRtBackend, TensorRtBackend)}
    return kinds[name](bundle, threads, checked)
