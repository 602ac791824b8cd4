"""Backends by name. Each imports its libraries only when it is asked for."""

from toolkit.runtime.backends.base import Backend, Workspace
from toolkit.runtime.bundle import Bundle
from toolkit.runtime.errors import InputError

__all__ = ["BACKENDS", "Backend", "Workspace", "open_backend"]

BACKENDS = ("cpu",)


def open_backend(bundle: Bundle, name: str | None = None, threads: int = 1) -> Backend:
    """Start the named backend, or the one that follows from the bundle's target. Never another."""
    name = name or ("cpu" if bundle.manifest.target == "cpu" else "cuda")
    if name not in BACKENDS:
        raise InputError(f"Unknown backend {name!r}. Choose from {', '.join(BACKENDS)}.")
    from toolkit.runtime.backends.cpu import CpuBackend

    return CpuBackend(bundle, threads)
