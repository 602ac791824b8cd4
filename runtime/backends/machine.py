"""Whether this is a Jetson, and what makes each backend work here."""

import platform
import re
import sys
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from toolkit.runtime.errors import BackendError

TEGRA_RELEASE = Path("/etc/nv_tegra_release")
_JETPACK_OF_L4T = {35: 5, 36: 6, 38: 7, 39: 7}
_JETSON_INDEX = "https://pypi.jetson-ai-lab.io/jp6/cu126"
_ONNXRUNTIMES = ("onnxruntime", "onnxruntime-gpu")
JETPACK_STEPS = (
    "sudo apt install gcc python3-dev python3-venv python3-libnvinfer",
    "python3 -m venv --system-site-packages .venv",
    ". .venv/bin/activate",
    "pip install --upgrade pip",  # JetPack 6's lets the system's old setuptools into the build
    'pip install ".[jetson,cpu,tools]"',
)


def l4t_release() -> tuple[int, str] | None:
    """A Jetson's release of Linux for Tegra and its revision, such as `(36, "4.3")`."""
    text = TEGRA_RELEASE.read_text() if TEGRA_RELEASE.exists() else ""
    found = re.search(r"R(\d+) \(release\), REVISION: ([\d.]+)", text)
    return (int(found[1]), found[2]) if found else None


def jetpack() -> int | None:
    """JetPack's major version, on a Jetson whose release is known."""
    release = l4t_release()
    return _JETPACK_OF_L4T.get(release[0]) if release else None


def installed(*distributions: str) -> dict[str, str]:
    """The versions of those that are installed."""
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in distributions}
    return {name: distribution.version for name, distribution in found.items() if distribution}


def onnxruntime_clash() -> str | None:
    if len(installed(*_ONNXRUNTIMES)) < 2:
        return None
    return "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other's files"


def _has_gpu_wheels(backend: str) -> bool:
    """Whether the `gpu` and `tensorrt` extras have this backend's libraries for this machine."""
    kind = platform.system(), platform.machine()
    arm_server = kind == ("Linux", "aarch64") and backend == "cuda" and sys.version_info >= (3, 11)
    return arm_server or kind in (("Linux", "x86_64"), ("Windows", "AMD64"))


def install_line(backend: str) -> str:
    """The commands, to run in the checkout, that install a backend's libraries on this machine.

    Each line leaves exactly one onnxruntime installed. Double quotes work in every shell, Windows' included.
    """
    clean = f"pip uninstall -y {' '.join(_ONNXRUNTIMES)}"
    for_cpu = f'{clean} && pip install ".[cpu]"'
    if backend == "cpu":
        return for_cpu
    if l4t_release() is None:
        if not _has_gpu_wheels(backend):
            return f"{for_cpu}, and use --backend cpu; {backend} has no packages for this system"
        return f'{clean} && pip install ".[{"gpu" if backend == "cuda" else "gpu,tensorrt"}]"'
    if backend == "tensorrt":
        return " && ".join(JETPACK_STEPS)
    if backend == "ort-tensorrt" and jetpack() != 6:  # the Arm wheel has no such provider
        return "./build.sh --use_cuda --use_tensorrt --build_wheel in onnxruntime's source, or use --backend tensorrt"
    source = f" --no-deps --index-url {_JETSON_INDEX}" if jetpack() == 6 else ""
    return f'pip install ".[jetson,cpu]" && {clean} && pip install onnxruntime-gpu{source}'


def library(module: str, backend: str) -> Any:
    """Import one of a GPU backend's libraries, whose own libraries may be missing too."""
    try:
        return import_module(module)
    except (ImportError, OSError) as error:
        raise BackendError(f"{module} cannot be imported ({error}). Run: {install_line(backend)}") from error
