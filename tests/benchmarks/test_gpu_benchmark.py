"""`benchmarks/gpu.py`: what it compares, not how fast."""

import importlib
from pathlib import Path

import pytest
from standins.bundles import held_out

from toolkit.data.examples import Examples
from toolkit.runtime import Bundle, Classifier

pytest_plugins = ["standins.fixtures"]


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("gpu")


def test_the_baseline_reads_every_token_on_the_same_backend(standin, gpu_bundle, benchmark):
    with Classifier(
        benchmark.full_read(Bundle.load(gpu_bundle())), "tensorrt", batch_sizes=(8,)
    ) as classifier:
        predictions = classifier.predict_batch(held_out(gpu_bundle())[:8])
    assert all(p.tokens_read == p.tokens_total > 0 for p in predictions)


def test_the_speed_up_is_over_the_faster_baseline(gpu_bundle, benchmark, monkeypatch):
    def milliseconds(model, items, size, stage):
        model.predict_batch(items, stage)
        if isinstance(model, benchmark.TorchLstm):
            return 6
        return 2 if model.bundle.manifest.reader.head else 20

    monkeypatch.setattr(benchmark, "mean_ms", milliseconds)
    texts = Examples([text * 9 for text in held_out(gpu_bundle())[:8]], None)
    rows = benchmark.measure(benchmark.Case("", [], texts, benchmark.TARGETS), gpu_bundle(), "cpu", [4])
    assert [(row["stage"], row["speed_up"], row["target_met"]) for row in rows[:2]] == [
        ("reader", [3], True),
        ("cascade", [3], False),
    ]


def test_the_cpu_bundle_stands_in_the_same_table(standin, bundle_of, gpu_bundle, benchmark, tmp_path, capsys):
    (tmp_path / "texts.txt").write_text("my invoice is wrong\nit will not start\n")
    arguments = ["--bundle", gpu_bundle(), "--bundle", bundle_of(), "--data", tmp_path / "texts.txt"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.argv", ["gpu.py", *map(str, arguments), "--backend", "cuda", "--batch-size", "2"])
        assert benchmark.main() == 0
        shown = capsys.readouterr().out
        assert "| cascade | cuda, fp32 |" in shown and "| cascade | cpu, int8 |" in shown
        standin.failing = {"cudaGetDeviceCount"}
        assert benchmark.main() == 2
