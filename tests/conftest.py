import os
import subprocess
import sys
from functools import cache

import pytest
from hypothesis import HealthCheck, settings
from samples import KINDS, STORED, examples_for

settings.register_profile(
    "quick",
    max_examples=30,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the models are tiny


@pytest.fixture(scope="session")
def run_of(tmp_path_factory):
    """The folder of a tiny run of one of KINDS, trained at its first use."""

    @cache
    def run(kind="guided"):
        if kind == "stored":
            return STORED / "run"
        pytest.importorskip("torch")
        from toolkit.training import train

        path = tmp_path_factory.mktemp(kind) / "run"
        train(
            examples_for(kind),
            path,
            **{"hidden": 16, "embedding": 12, "epochs": 2, "cross_validate": False} | KINDS[kind],
        )
        return path

    return run


@pytest.fixture(scope="session")
def bundle_of(run_of):
    """The folder of that run's bundle. The kind `stored` needs no PyTorch."""

    def bundle(kind="guided", precision="int8", target="cpu"):
        if kind == "stored":
            assert (precision, target) == ("int8", "cpu")
            return STORED / "bundle"
        path = run_of(kind).with_name(f"{target}-{precision}")
        if not path.exists():
            from toolkit.export import export

            export(run_of(kind), path, target=target, precision=precision)
        return path

    return bundle


@pytest.fixture
def cli(capfd, monkeypatch):
    """Runs a command in this process, and gives its status, standard output and standard error."""
    from toolkit.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["toolkit", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main()
        return subprocess.CompletedProcess(arguments, stopped.value.code or 0, *capfd.readouterr())

    return run
