"""A killed command or a full disk leaves the earlier output whole."""

import shutil
import signal
import sys
import zipfile
from pathlib import Path

import pytest
from samples import STORED, python

from toolkit.data import generate_sample, write_csv
from toolkit.runtime import Bundle
from toolkit.runtime.bundle import atomic

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")

KILL_ON_FLUSH = """
import os, signal
from toolkit.runtime.bundle import atomic
flush = atomic._flush
atomic._flush = lambda path: flush(path) if "checkpoint" in path.name else os.kill(os.getpid(), signal.SIGKILL)
"""
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))\n"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {
        path: path.read_bytes()
        for path in files
        if ".partial" not in str(path) and path.suffix not in (".checkpoint", ".lock")
    }


@pytest.mark.parametrize(
    ("fault", "status"),
    [(KILL_ON_FLUSH, -getattr(signal, "SIGKILL", 9)), (FULL_DISK, 2)],
    ids=["kill", "disk"],
)
@pytest.mark.parametrize(
    "command",
    [
        "train data.csv --out run --force --epochs 1 --hidden 4",
        "export run --out bundle --force --precision fp32",
        "calibrate bundle data.csv",
        "predict bundle --input data.csv --output results.csv --force",
    ],
    ids=lambda command: command.split()[0],
)
def test_the_earlier_output_stays_whole(tmp_path, command, fault, status):
    folder = shutil.copytree(STORED, tmp_path / "work")
    write_csv(generate_sample(120, seed=7), folder / "data.csv")
    (folder / "results.csv").write_text("earlier results")
    before = contents(folder)
    done = python("-B", "-c", f"{fault}from toolkit.cli import main; main()", *command.split(), cwd=folder)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    assert contents(folder) == before


def test_a_folder_is_replaced_where_folders_cannot_be_swapped(tmp_path, monkeypatch):
    monkeypatch.setattr(atomic, "_exchange", lambda first, second: False)
    for text in ("old", "new"):
        with atomic.atomic_folder(tmp_path / "out") as draft:
            (draft / text).touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "new"]


@pytest.mark.parametrize(
    "command",
    [
        "train data.csv --out out",
        "export run --out out.zip",
        "calibrate bundle data.csv --out out",
        "demo --out out",
    ],
)
def test_a_second_command_for_the_same_out_is_refused(cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "work"))
    write_csv(generate_sample(120, seed=7), "data.csv")
    before = sorted(Path().iterdir())
    with atomic.claimed(Path("out")):
        done = cli(*command.split())
    assert done.returncode == 2 and "Another command is writing out" in done.stderr
    assert sorted(Path().iterdir()) == before


def test_calibrating_in_place_keeps_permissions_and_what_a_user_added(cli, tmp_path):
    folder = shutil.copytree(STORED / "bundle", tmp_path / "model")
    write_csv(generate_sample(200, seed=7), tmp_path / "data.csv")
    archive = Path(shutil.make_archive(tmp_path / "theirs", "zip", tmp_path, "model"))
    with zipfile.ZipFile(archive, "a") as file:
        file.writestr("model/NOTICE.txt", "mine")
    modes = {archive: 0o600, folder: 0o750} | dict.fromkeys(folder.iterdir(), 0o640)
    for path, mode in modes.items():
        path.chmod(mode)
    for bundle in (folder, archive):
        assert cli("calibrate", bundle, tmp_path / "data.csv").returncode == 0
        assert Bundle.load(bundle).manifest.calibration.rows == 200
    assert {path: path.stat().st_mode & 0o777 for path in modes} == modes
    assert zipfile.Path(archive, "model/NOTICE.txt").read_text() == "mine"
