"""`doctor`: which backends really work on this machine, and what would repair the others."""

import platform
import tempfile
from contextlib import closing
from dataclasses import dataclass

from toolkit.profiling.probe import check_arithmetic, probe_bundle
from toolkit.profiling.sensors import JetsonState, jetson_state
from toolkit.runtime.backends import BACKENDS, machine, open_backend
from toolkit.runtime.backends.gpu import GpuBackend
from toolkit.runtime.core import COMPILED
from toolkit.runtime.progress import Progress

_TENSORRTS = ("tensorrt", "tensorrt-cu12", "tensorrt-cu13")
_PACKAGES = (
    "shuttle-toolkit",
    "numpy",
    "onnxruntime",
    "onnxruntime-gpu",
    *_TENSORRTS,
    "cuda-bindings",
    "torch",
)


@dataclass(frozen=True)
class BackendHealth:
    name: str
    works: bool
    detail: str  # what ran, or why nothing did
    install: str


@dataclass(frozen=True)
class DoctorReport:
    system: str
    gpu: dict[str, str]
    jetpack: str | None
    jetson: JetsonState | None
    versions: dict[str, str]
    compiled: bool  # whether the core is
    clashes: list[str]
    backends: list[BackendHealth]


def _clashes(versions: dict[str, str]) -> list[str]:
    clashes = []
    if both := machine.onnxruntime_clash():
        clashes.append(f"{both}. Run: {machine.install_line('cuda')}")
    if versions.keys() >= {"tensorrt-cu12", "tensorrt-cu13"}:
        clashes.append(
            "tensorrt-cu12 and tensorrt-cu13 overwrite each other's files. Uninstall both; install one."
        )
    if "onnxruntime-gpu" in versions and any(versions.get(name, "").startswith("11.") for name in _TENSORRTS):
        clashes.append(
            "ort-tensorrt needs TensorRT 10, and 11 is installed. Use --backend tensorrt, which takes both."
        )
    return clashes


def doctor(progress: Progress | None = None) -> DoctorReport:
    """Start each backend on a tiny graph, building its engines afresh, and check what it computes."""
    backends, gpu = [], dict[str, str]()
    for name in (progress or Progress()).track(BACKENDS, "starting backends"):
        try:
            with (
                tempfile.TemporaryDirectory() as cache,
                closing(open_backend(probe_bundle(), name, cache_dir=cache, batch_sizes=(2,))) as backend,
            ):
                gpu |= backend.device.identity if isinstance(backend, GpuBackend) else {}
                check_arithmetic(backend)
            works, detail = True, ". ".join(filter(None, (backend.provider, backend.caveat)))
        except Exception as error:  # a half-removed library fails in any way
            works, detail = False, str(error)
        backends.append(BackendHealth(name, works, detail, machine.install_line(name)))
    versions, release = machine.installed(*_PACKAGES), machine.l4t_release()
    return DoctorReport(
        system=platform.platform(),
        gpu=gpu,
        jetpack=f"{machine.jetpack() or 'unknown'} (L4T {release[0]}.{release[1]})" if release else None,
        jetson=jetson_state(),
        versions={"python": platform.python_version()} | versions,
        compiled=COMPILED,
        clashes=_clashes(versions),
        backends=backends,
    )
