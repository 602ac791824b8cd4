"""`doctor`, `build` and the sensors, on stand-ins for a desktop and for a Jetson."""

import json
import os
import sys
import time
from types import SimpleNamespace

import pytest
from standins.model import Model

from toolkit.cli import devices
from toolkit.profiling import sensors
from toolkit.profiling.doctor import doctor
from toolkit.runtime import BackendError
from toolkit.runtime.backends import BACKENDS, machine

pytest_plugins = ["standins.fixtures"]

ORIN_NANO = (
    "RAM 1/7620MB CPU [5%@729,off] GR3D_FREQ 9%@[305] gpu@55.1C VDD_IN 4915mW/4000mW VDD_SOC 1437mW/1437mW"
)


@pytest.fixture
def jetson(tmp_path, monkeypatch):
    """JetPack 6. Its tools record how they were called."""
    files = {
        "release": "# R36 (release), REVISION: 4.3, GCID: 38968081, BOARD: generic, EABI: aarch64",
        "bin/nvpmodel": f'#!/bin/sh\necho "$@" >> {tmp_path}/asked\necho "NV Power Mode: 15W"\necho 0',
        "bin/tegrastats": f"#!/bin/sh\necho '{ORIN_NANO}'\necho $$ > {tmp_path}/pid\nexec sleep 60",
        "class/devfreq/off/name": "",
    }
    for name, mhz in {"min": 306, "cur": 408, "max": 624}.items():
        files[f"class/devfreq/17000000.gpu/{name}_freq"] = f"{mhz}000000\n"
        files[f"devices/system/cpu/cpufreq/policy0/scaling_{name}_freq"] = f"{2 * mhz}000\n"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setattr(machine, "TEGRA_RELEASE", tmp_path / "release")
    monkeypatch.setattr(sensors, "SYSFS", tmp_path)
    return tmp_path


def working(report):
    return [backend.name for backend in report.backends if backend.works]


def test_doctor_starts_every_backend(standin, cli, engine_cache):
    report = json.loads(cli("doctor", "--json").stdout)
    assert [backend["name"] for backend in report["backends"] if backend["works"]] == list(BACKENDS)
    assert (report["gpu"]["gpu"], report["clashes"]) == (standin.name, [])
    assert len(standin.builds) == 4 and not engine_cache.exists()


def test_doctor_notices_a_backend_that_fails_or_computes_wrongly(standin, monkeypatch, capsys):
    standin.failing = {"Builder"}
    assert working(doctor()) == ["cpu", "cuda", "ort-tensorrt"]
    monkeypatch.setattr(Model.__wrapped__, "run", lambda *_: None)
    devices.doctor()
    assert (
        "cuda: does not work\n  The cuda backend starts, but gets a small product wrong"
        in capsys.readouterr().out
    )


def test_doctor_says_when_capture_fails(standin, cli):
    assert "capture" not in cli("doctor").stdout
    standin.failing = {"capture"}
    shown = cli("doctor").stdout
    assert (shown.count(": works"), shown.count("without capture")) == (4, 3)


def test_doctor_names_clashes(standin, monkeypatch, tmp_path):
    for name, version in {"onnxruntime": "1.32", "onnxruntime_gpu": "1.32", "tensorrt_cu13": "11.4"}.items():
        (folder := tmp_path / f"{name}-{version}.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    monkeypatch.syspath_prepend(tmp_path)
    both, eleven = doctor().clashes
    assert "both installed" in both and "pip uninstall -y onnxruntime onnxruntime-gpu" in both
    assert "needs TensorRT 10" in eleven


def test_doctor_on_a_jetson(standin, jetson, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    devices.doctor()
    shown = capsys.readouterr().out
    assert "JetPack 6 (L4T 36.4.3)" in shown and "--system-site-packages" in shown
    assert "Power mode 15W. Clocks in MHz: 17000000.gpu 408 (306 to 624), cpu0 816 (612 to 1248)." in shown
    assert (jetson / "asked").read_text() == "-q\n"


def test_build_fills_the_chosen_cache(standin, gpu_bundle, tmp_path, cli):
    for state, builds in (("built", 6), ("cached", 0)):
        done = cli(
            "build", gpu_bundle(), "--cache-dir", tmp_path / "mine", "--batch-size", 1, "--batch-size", 4
        )
        assert (done.stdout.count(f" {state} "), done.stderr.count("Building")) == (6, builds)
    assert len(list((tmp_path / "mine").iterdir())) == 6


def test_without_a_gpu_a_command_exits_2_and_answers_nothing(standin, gpu_bundle, cli):
    standin.failing = {"cudaGetDeviceCount"}
    done = cli("predict", gpu_bundle(), "a text")
    assert (done.returncode, done.stdout) == (2, "")
    assert "The cuda backend cannot start: CUDA finds no usable GPU" in done.stderr


@pytest.mark.parametrize(
    ("line", "watts"),
    [
        (ORIN_NANO, 4.915),
        ("GPU@41C POM_5V_IN 1289/1300 POM_5V_GPU 0/0", 1.289),
        ("gpu@46C/46C VDD_GPU 3000mW/1mW/9mW VIN_SYS_5V0 5000mW/1mW/9mW VIN 21000mW/1mW/9mW", 21),
        ("VDD_GPU_SOC 2000mW/1mW VDD_CPU_CV 400mW/1mW VIN_SYS_5V0 3000mW/1mW VDDQ_VDD2_1V8AO 500mW/1mW", 5.4),
        ("VDD_GPU 3000mW/1mW VDD_CPU_SOC_MSS 7000mW/1mW VIN_SYS_5V0 5000mW/1mW", 15),
        ("VDD_IN 7000mW", 7),
        ("RAM 1/7620MB VDD_SOC 1437mW/1437mW", None),
    ],
)
def test_the_modules_power_is_read_from_each_boards_rails(line, watts):
    assert sensors.board_watts(line) == watts


def test_energy_on_a_jetson_is_power_by_time_and_stops_its_sampler(jetson, monkeypatch):
    def work():
        while not (jetson / "pid").exists() or not (jetson / "pid").read_text():
            time.sleep(0.01)

    monkeypatch.setattr(sensors, "time", SimpleNamespace(perf_counter=iter((10, 12)).__next__))
    assert sensors.measure_energy(work, None).joules == pytest.approx(2 * 4.915)
    with pytest.raises(ProcessLookupError):
        os.kill(int((jetson / "pid").read_text()), 0)


def test_energy_on_a_desktop_is_nvmls_counter(standin):
    nvml = sys.modules["pynvml"]
    assert sensors.measure_energy(lambda: nvml.spend(2500), nvml.PCI_ADDRESS).joules == 2.5
    with pytest.raises(BackendError, match="NVML"):
        sensors.measure_energy(lambda: None, "00000000:01:00.0")
    assert nvml.users == 0
