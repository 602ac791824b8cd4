"""`profile` on the GPU backends, against the stand-ins."""

import json
import sys

import numpy as np
import pytest
from standins.bundles import reference_of

from toolkit.cli.profile import describe_profile
from toolkit.profiling import device
from toolkit.profiling.comparison import compare_backends
from toolkit.profiling.memory import Footprint
from toolkit.profiling.profile import profile

pytest_plugins = ["standins.fixtures"]


@pytest.fixture
def examples(standin, gpu_bundle, monkeypatch):
    # A new process would not have the stand-ins.
    monkeypatch.setattr("toolkit.profiling.profile.measure_footprint", lambda *_: Footprint(1, 1))
    monkeypatch.setattr(device, "ENERGY_SECONDS", 0)
    return reference_of(gpu_bundle()).examples.take(range(8))


def test_a_gpu_profile_has_the_split_the_calls_the_memory_and_the_energy(gpu_bundle, examples, standin):
    counter = iter((100, 140))
    sys.modules["pynvml"].nvmlDeviceGetTotalEnergyConsumption = lambda _: next(counter)
    report = profile(gpu_bundle(), examples, backend="tensorrt", stage="reader", batch_sizes=[4])
    (batch,) = report.batches
    assert list(batch.split_ms) == ["tokenising", "gate", "copy", "compute", "host"]
    assert [part for part, ms in batch.split_ms.items() if ms <= 0] == ["gate"]  # which this stage skips
    assert (
        2 <= batch.device_calls.launches == batch.device_calls.syncs <= 6
    )  # up to five windows, and the answer
    assert batch.energy.millijoules_per_text == pytest.approx(40 / 8)
    assert 80 < report.device_memory_mb < 100 and standin.name in report.device


def test_a_profile_says_when_capture_fails(gpu_bundle, examples, standin, capsys):
    standin.failing = {"capture"}
    describe_profile(profile(gpu_bundle(), examples, batch_sizes=[8]))
    assert "without capture" in capsys.readouterr().out


def test_a_missing_sensor_is_named_and_costs_no_timing(gpu_bundle, examples, monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", None)
    (batch,) = profile(gpu_bundle(), examples, batch_sizes=[8]).batches
    assert batch.energy.millijoules_per_text is None and "pynvml" in batch.energy.source


def test_all_compares_the_backends_that_work_and_recommends_the_fastest(
    gpu_bundle, examples, standin, monkeypatch
):
    def latencies(classifier, items, batch_size, stage):
        return np.array([1 if (classifier.backend.name, batch_size) in {("cpu", 1), ("cuda", 8)} else 2])

    monkeypatch.setattr("toolkit.profiling.profile.time_calls", latencies)
    standin.failing = {"Builder"}
    comparison = compare_backends(gpu_bundle(), examples, batch_sizes=[8, 1])
    assert (list(comparison.profiles), list(comparison.unavailable)) == (
        ["cpu", "cuda", "ort-tensorrt"],
        ["tensorrt"],
    )
    assert comparison.recommended == {1: "cpu", 8: "cuda"}


def test_the_command_shows_the_comparison(gpu_bundle, examples, cli, tmp_path):
    (tmp_path / "texts.txt").write_text("\n".join(examples.items))
    command = ("profile", gpu_bundle(), tmp_path / "texts.txt", "--backend", "all", "--batch-size", 4)
    shown = cli(*command, "--stage", "reader").stdout
    assert shown.count("host syncs") == 3
    assert shown.splitlines()[-2].split() == ["Batch", "cpu", "cuda", "ort-tensorrt", "tensorrt", "Use"]
    assert list(json.loads(cli(*command, "--json").stdout)["recommended"]) == ["4"]
