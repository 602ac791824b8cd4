"""The install lines, the packages' bounds, and a frozen app."""

import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement
from samples import ROOT, STORED, python

from toolkit import runtime
from toolkit.runtime import BackendError, Classifier
from toolkit.runtime.backends import BACKENDS, cores, machine

SYSTEMS = [
    ("Linux", "x86_64"),
    ("Linux", "aarch64"),
    ("Windows", "AMD64"),
    ("Windows", "ARM64"),
    ("Darwin", "arm64"),
]


def required(extras, processor, version):
    """By name, what these extras require on a machine."""
    setting = {"platform_machine": processor, "python_version": version}
    listed = map(Requirement, metadata.requires("shuttle-toolkit"))
    return {
        x.name: x
        for x in listed
        for extra in extras
        if x.marker and x.marker.evaluate(setting | {"extra": extra})
    }


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("minor", [10, 12])
@pytest.mark.parametrize(("system", "processor"), SYSTEMS)
def test_every_repair_line_leaves_one_onnxruntime(monkeypatch, system, processor, minor, backend):
    monkeypatch.setattr(
        machine, "platform", SimpleNamespace(system=lambda: system, machine=lambda: processor)
    )
    monkeypatch.setattr(machine, "sys", SimpleNamespace(version_info=(3, minor)))
    monkeypatch.setattr(machine, "l4t_release", lambda: None)
    (extras,) = re.findall(r'pip install "\.\[(.*?)\]"', machine.install_line(backend))
    names = required(extras.split(","), processor, f"3.{minor}").keys()
    assert len(names & {"onnxruntime", "onnxruntime-gpu"}) == 1
    assert system != "Darwin" or extras == "cpu"
    assert "tensorrt" not in extras or names & {"tensorrt-cu12", "tensorrt-cu13"}


@pytest.mark.parametrize("version", ["3.10", "3.12"])
def test_arm_gets_no_onnxruntime_that_aborts_and_jetpack_6_gets_numpy_1(version):
    found = required(["cpu", "jetson"], "aarch64", version)
    assert not list(found["onnxruntime"].specifier.filter(["1.19.2", "1.21.0", "1.23.2", "1.26.0"]))
    assert ("numpy" in found and "2.0" not in found["numpy"].specifier) == (version == "3.10")


def test_the_manual_gives_doctors_steps_for_jetpack():
    assert "".join(f"    {step}\n" for step in machine.JETPACK_STEPS) in (
        ROOT / "docs/deployment.md"
    ).read_text("utf-8")


@pytest.mark.parametrize(
    ("online", "version", "refused"),
    [("0-3", "1.23.2", True), ("0-7", "1.23.2", False), ("0-3", "1.27.0", False)],
)
def test_an_onnxruntime_that_would_abort_is_refused(tmp_path, monkeypatch, online, version, refused):
    (tmp_path / "online").write_text(online)
    (tmp_path / "present").write_text("0-7")
    monkeypatch.setattr(cores, "CPUS", tmp_path)
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(machine, "installed", lambda name: {name: version})
    if refused:
        with pytest.raises(BackendError, match=r"cores are offline.*pip install"):
            Classifier.load(STORED / "bundle")
    else:
        assert Classifier.load(STORED / "bundle").predict("my invoice", "reader").stage == "reader"


@pytest.mark.skipif(
    Path(runtime.__file__).parents[1] == ROOT, reason="PyInstaller cannot follow an editable install"
)
def test_pyinstaller_needs_no_option_and_leaves_out_pytorch(tmp_path):
    pytest.importorskip("PyInstaller")
    (tmp_path / "app.py").write_text(
        "import sys\nfrom toolkit.runtime import Classifier, core\n"
        "print(core.COMPILED, Classifier.load(sys.argv[1]).predict('my invoice', 'reader'))"
    )
    built = python("-m", "PyInstaller", "app.py", cwd=tmp_path)
    assert built.returncode == 0, built.stderr
    done = subprocess.run([tmp_path / "dist/app/app", STORED / "bundle"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (python("app.py", STORED / "bundle", cwd=tmp_path).stdout, "")
    assert done.stdout.startswith("True Prediction(")
    packed = (tmp_path / "build/app/PYZ-00.toc").read_text()
    assert not re.findall(r"'(torch|transformers|Cython|scipy|pandas)'", packed)
