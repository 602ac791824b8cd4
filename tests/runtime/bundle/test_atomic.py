"""A killed command or a full disk leaves the earlier output whole."""

import shutil
import signal
import sys

import pytest
from samples import STORED, python

from toolkit.data import generate_sample, write_csv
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
        if ".partial" not in str(path) and path.suffix != ".checkpoint"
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
        "predict bundle --input data.csv --output results.csv",
    ],
    ids=lambda command: command.split()[0],
)
def test_the_earlier_output_stays_whole(tmp_path, command, fault, status):
    folder = shutil.copytree(STORED, tmp_path / "work")
    write_csv(generate_sample(80, seed=7), folder / "data.csv")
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
