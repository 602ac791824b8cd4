"""A fault of onnxruntime on Arm, which would end the whole process."""

import platform
from pathlib import Path

from toolkit.runtime.errors import BackendError

CPUS = Path("/sys/devices/system/cpu")
_FAULTY = range(19, 27)  # minor versions. See issues 24092 and 24221 of microsoft/onnxruntime


def check_offline_cores() -> None:
    """Some releases abort at import if a core is offline, as a Jetson's lower power modes leave them."""
    lists = [CPUS / "online", CPUS / "present"]
    if platform.machine() != "aarch64" or len({path.read_text() for path in lists if path.exists()}) < 2:
        return
    from toolkit.runtime.backends import machine  # which is slow to import

    version = machine.installed("onnxruntime").get("onnxruntime", "1.0")
    if version.startswith("1.") and int(version.split(".")[1]) in _FAULTY:
        raise BackendError(
            f"onnxruntime {version} aborts on Arm when some cores are offline, as they are here. "
            f"Choose a power mode that uses every core, or run: {machine.install_line('cpu')}"
        )
