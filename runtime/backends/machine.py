"""Whether this is a Jetson, and what makes each backend work here."""

import re
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from toolkit.runtime.errors import BackendError

TEGRA_RELEASE = Path("/etc/nv_tegra_release")
_JETPACK_OF_L4T = {35: 5, 36: 6, 38: 7, 39: 7}
_JETSON_INDEX = "https://pypi.jetson-ai-lab.io/jp6/cu126"
_ONNXRUNTIMES = ("onnxruntime", "onnxruntime-gpu")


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


def install_line(backend: str) -> str:
    """The commands, to run in the checkout, that install a backend's libraries on this machine."""
    if backend == "cpu":
        return "pip install '.[cpu]'"
    clean = f"pip uninstall -y {' '.join(_ONNXRUNTIMES)}"
    if l4t_release() is None:
        extras = "gpu" if backend == "cuda" else "gpu,tensorrt"
        return f"{clean} && pip install '.[{extras}]'"
    if backend == "tensorrt":
        venv = "python3 -m venv --system-site-packages .venv"
        return f"sudo apt install python3-libnvinfer && {venv} && .venv/bin/pip install '.[jetson,cpu]'"
    if backend == "ort-tensorrt" and jetpack() != 6:  # the Arm wheel has no such provider
        return "./build.sh --use_cuda --use_tensorrt --build_wheel in onnxruntime's source, or use --backend tensorrt"
    source = f" --no-deps --index-url {_JETSON_INDEX}" if jetpack() == 6 else ""
    return f"{clean} && pip install '.[jetson]' && pip install onnxruntime-gpu{source}"


def library(module: str, backend: str) -> Any:
    """Import one of a GPU backend's libraries, whose own libraries may be missing too."""
    try:
        return import_module(module)
    except (ImportError, OSError) as error:
        raise BackendError(f"{module} cannot be imported ({error}). Run: {install_line(backend)}") from error
