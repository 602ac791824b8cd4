"""Energy, and a Jetson's power mode and clocks. Everything here only reads."""

import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from toolkit.runtime import BackendError
from toolkit.runtime.backends import machine

SYSFS = Path("/sys")
_RAIL = re.compile(r"\b((?:VDD|VIN|POM)\w*) (\d+)")  # the first figure is the present one, in milliwatts
# Rails whose sum is the whole module's power. The first set that a board has is used.
_MODULE_RAILS = (
    ("VDD_IN",),  # Orin Nano and Orin NX
    ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"),  # AGX Orin, whose DDR rail is part of the last
    ("VIN",),  # Thor, on a carrier board that measures its input; that includes the carrier's own draw
    ("VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"),  # Thor
    ("POM_5V_IN",),  # Nano
)


@dataclass(frozen=True)
class Clock:
    """In MHz. `jetson_clocks` raises the lowest to the highest."""

    lowest: int
    now: int
    highest: int


@dataclass(frozen=True)
class JetsonState:
    power_mode: str | None
    clocks: dict[str, Clock]


class Energy(NamedTuple):
    joules: float
    source: str


def jetson_state() -> JetsonState | None:
    if machine.l4t_release() is None:
        return None
    answer = (
        shutil.which("nvpmodel") and subprocess.run(["nvpmodel", "-q"], capture_output=True, text=True).stdout
    )
    mode = re.search(r"NV Power Mode: *(\S+)", answer or "")
    clocks = {}
    for pattern, prefix, per_mhz in (
        ("class/devfreq/*", "", 1_000_000),
        ("devices/system/cpu/cpufreq/policy*", "scaling_", 1000),
    ):
        for folder in sorted(SYSFS.glob(pattern)):
            try:
                values = [
                    int((folder / f"{prefix}{name}_freq").read_text()) for name in ("min", "cur", "max")
                ]
            except OSError:  # a unit that is switched off
                continue
            clocks[folder.name.replace("policy", "cpu")] = Clock(*(value // per_mhz for value in values))
    return JetsonState(mode[1] if mode else None, clocks)


def board_watts(line: str) -> float | None:
    """The whole module's power in one line of `tegrastats`."""
    rails = {name: int(milliwatts) for name, milliwatts in _RAIL.findall(line)}
    for names in _MODULE_RAILS:
        if rails.keys() >= set(names):
            return sum(rails[name] for name in names) / 1000
    return None


def _from_tegrastats(work: Callable[[], None]) -> Energy:
    if not shutil.which("tegrastats"):
        raise BackendError("tegrastats is not on the PATH")
    with tempfile.TemporaryFile("w+") as log:
        # Without stdbuf, the lines that it has buffered are lost when it is stopped.
        with subprocess.Popen(["stdbuf", "-oL", "tegrastats", "--interval", "100"], stdout=log) as sampler:
            began = time.perf_counter()
            try:
                work()
            finally:
                seconds = time.perf_counter() - began
                sampler.terminate()
        log.seek(0)
        watts = [power for line in log if line.endswith("\n") and (power := board_watts(line))]
    if not watts:
        raise BackendError("tegrastats shows no power rail that covers the module")
    return Energy(fmean(watts) * seconds, "tegrastats, whole module")


def _from_nvml(work: Callable[[], None], pci_address: str) -> Energy:
    nvml = machine.library("pynvml", "cuda")
    try:
        nvml.nvmlInit()
        try:
            gpu = nvml.nvmlDeviceGetHandleByPciBusId(pci_address)  # its indices are not CUDA's
            before = nvml.nvmlDeviceGetTotalEnergyConsumption(gpu)
            work()
            return Energy((nvml.nvmlDeviceGetTotalEnergyConsumption(gpu) - before) / 1000, "NVML, GPU only")
        finally:
            nvml.nvmlShutdown()
    except nvml.NVMLError as error:
        raise BackendError(f"NVML: {error}") from error


def measure_energy(work: Callable[[], None], pci_address: str | None) -> Energy | None:
    """The energy drawn while `work` runs, idle draw included. None where there is neither a Jetson nor a GPU.

    The sensors update about ten times a second, so `work` should take seconds.
    """
    if machine.l4t_release():
        return _from_tegrastats(work)
    return _from_nvml(work, pci_address) if pci_address else None
