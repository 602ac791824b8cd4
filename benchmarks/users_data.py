"""Data as users bring it: few rows, skewed classes, many classes, little room and wrong labels.

python benchmarks/users_data.py DATA_FOLDER [--out DIR] [--part few|curve|skew|classes|small|noise]...
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import peers
import psutil
import tuning
from common import (
    default_bundle,
    markdown_table,
    microseconds,
    percent,
    read_split,
    remembered,
    run_parts,
    trained,
)
from matplotlib.figure import Figure

from toolkit.auditing import audit
from toolkit.data import Dataset, write_csv
from toolkit.data.examples import Examples
from toolkit.evaluation import evaluate
from toolkit.export import export
from toolkit.runtime import Classifier
from toolkit.training import train
from toolkit.training.report import ENGLISH_TEACHER, MULTILINGUAL_TEACHER

CURVE = (3, 10, 30, 100)
TIMED_TEXTS = 1000
# The set, its rows a class (None for all), the seed of the draw, and the teacher.
CASES = {
    "CLINC150, 10 a class": ("clinc150", 10, 0, ENGLISH_TEACHER),
    "CLINC150, all rows": ("clinc150", None, 0, ENGLISH_TEACHER),
    "AG News, 50 a class": ("ag_news", 50, 1, ENGLISH_TEACHER),
    "NSMC, 100 a class": ("nsmc", 100, 1, MULTILINGUAL_TEACHER),
    "NSMC, another 100 a class": ("nsmc", 100, 2, MULTILINGUAL_TEACHER),
    "Rotten Tomatoes, all rows": ("rotten_tomatoes", None, 0, MULTILINGUAL_TEACHER),
}


def _by_class(rows: Examples) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for row, label in enumerate(rows.labels):
        groups[label].append(row)
    return dict(sorted(groups.items()))


def _draw(data: Path, name: str, each: int | None, seed: int, split: str) -> Examples | None:
    """A few rows come with no dev rows, which a user would not have."""
    if each is None:
        return read_split(data, name, split)
    if split == "dev":
        return None
    if (name, each) == ("clinc150", 10):
        return read_split(data, name, "train_10")
    rows, rng = read_split(data, name, "train"), random.Random(seed)
    return rows.take(sorted(row for own in _by_class(rows).values() for row in rng.sample(own, each)))


def _systems(
    options: argparse.Namespace, name: str, each: int | None, seed: int, teacher: str
) -> dict[str, Path]:
    rows, folder = (
        partial(_draw, options.data, name, each, seed),
        options.out / name / f"{each or 'all'}-{seed}",
    )
    dev = read_split(options.data, name, "dev").as_dataset()
    return {
        "default": trained(folder / "default", rows) if each else default_bundle(options, name),
        "taught": trained(folder / "taught", rows, teacher=teacher),
        "encoder": tuning.tune_encoder(folder, teacher, rows("train").as_dataset(), dev),
    }


def _load(path: Path) -> peers.System:
    return peers.load("transformer" if (path / "model.onnx").exists() else "toolkit", str(path))


def _accuracy(path: Path, test: Dataset) -> float:
    return remembered(path.with_name(f"{path.name}.json"), lambda: tuning.accuracy(_load(path), test))


def few(options: argparse.Namespace) -> str:
    cases = {title: (case[0], _systems(options, *case)) for title, case in CASES.items()}
    name, systems = cases["CLINC150, 10 a class"]
    extra = {"teacher": ENGLISH_TEACHER, "unlabelled": options.data / name / "train.parquet"}
    taught = trained(
        systems["taught"].with_name("unlabelled"), partial(_draw, options.data, name, 10, 0), **extra
    )
    cases["CLINC150, 10 a class, and `--unlabelled`"] = name, systems | {"taught": taught}
    rows = []
    for title, (name, systems) in sorted(cases.items()):
        test = read_split(options.data, name, "test").as_dataset()
        ours, theirs = microseconds(
            [_load(systems[key]).one for key in ("taught", "encoder")], test.texts[:TIMED_TEXTS]
        )
        size = Classifier.load(systems["taught"]).bundle.size_bytes / 1e6
        accuracies = [percent(_accuracy(path, test)) for path in systems.values()]
        rows.append(
            [title, *accuracies, f"{ours:.1f}", f"{theirs:,.0f}", f"{theirs / ours:.0f}x", f"{size:.1f}"]
        )
    header = ["Data", "Default", "Taught", "Encoder", "Taught, µs", "Encoder, µs", "Speed-up", "Taught, MB"]
    return markdown_table(header, rows)


def curve(options: argparse.Namespace) -> str:
    test, dev = (read_split(options.data, "clinc150", split).as_dataset() for split in ("test", "dev"))
    names = {"default": "ours, default", "taught": "ours, taught", "encoder": "MiniLM, logistic regression"}
    lines = defaultdict(list)
    for each in (None if count == CURVE[-1] else count for count in CURVE):
        systems = _systems(options, "clinc150", each, 0, ENGLISH_TEACHER)
        for key, path in systems.items():
            lines[names[key]].append(_accuracy(path, test))
        rows = _draw(options.data, "clinc150", each, 0, "train").as_dataset()
        model = tuning.tune_fasttext(
            systems["taught"].parent if each else options.out / "clinc150", rows, dev, "strip"
        )
        lines["fastText"].append(tuning.accuracy(peers.fasttext_system(str(model), "strip"), test))
    figure = Figure((6, 3.8), dpi=110, layout="constrained")
    axes = figure.subplots()
    for (name, line), colour in zip(lines.items(), ("#56b4e9", "#0072b2", "#555555", "#d55e00"), strict=True):
        axes.plot(CURVE, np.array(line) * 100, "o-", color=colour, label=name)
    axes.set(title="CLINC150", xscale="log", xlabel="labelled examples a class", ylabel="test accuracy, %")
    axes.set_xticks(CURVE, map(str, CURVE))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(options.out / "few-examples.png")
    return markdown_table(
        ["Examples a class", *map(str, CURVE)], [[name, *map(percent, line)] for name, line in lines.items()]
    )


def skew(options: argparse.Namespace) -> str:
    whole, test = (read_split(options.data, "nsmc", split) for split in ("train", "test"))
    rows = []
    for rare, own in _by_class(whole).items():
        cut = {"train": whole.take(sorted(set(range(len(whole))) - set(own[180:])))}
        for weights in (None, "none", "balanced"):
            bundle = trained(
                options.out / "nsmc" / f"skew-{rare}-{weights or 'default'}", cut.get, class_weights=weights
            )
            report = evaluate(Classifier.load(bundle), test)
            recalls = [report.per_class[label].recall for label in sorted(report.per_class, key=rare.__ne__)]
            rows.append([rare, weights or "default", f"{report.macro_f1:.3f}", *map(percent, recalls)])
    return markdown_table(["Rare class", "`--class-weight`", "Macro F1", "Its recall", "The other's"], rows)


def _pairs_of_intents(rows: Examples, each: int) -> Dataset:
    """2,000 classes, each of texts that join requests of the same two intents."""
    groups, rng = _by_class(rows), random.Random(0)
    pairs = rng.sample(list(combinations(groups, 2)), 2000) * each
    texts = [" and ".join(rows.items[rng.choice(groups[intent])] for intent in pair) for pair in pairs]
    return Dataset(texts, list(map("+".join, pairs)))


def _watched(*arguments: Any) -> list[str]:
    """A command's seconds, and its peak memory in GB."""
    began, peak = time.perf_counter(), 0
    child = psutil.Popen(
        [sys.executable, "-m", "toolkit", *map(str, arguments), "--force"], stdout=subprocess.DEVNULL
    )
    while child.poll() is None:
        peak = max(peak, child.memory_info().rss)
        time.sleep(0.02)
    assert child.returncode == 0
    return [f"{time.perf_counter() - began:.0f}", f"{peak / 1e9:.2f}"]


def classes(options: argparse.Namespace) -> str:
    folder = options.out / "many-classes"
    folder.mkdir(parents=True, exist_ok=True)
    write_csv(_pairs_of_intents(read_split(options.data, "clinc150", "train"), 20), folder / "train.csv")
    costs = _watched("train", folder / "train.csv", "--out", folder / "run")
    costs += _watched("export", folder / "run", "--out", folder / "bundle")
    classifier, test = (
        Classifier.load(folder / "bundle"),
        _pairs_of_intents(read_split(options.data, "clinc150", "test"), 2),
    )
    figures = [percent(evaluate(classifier, test, stage=stage).accuracy) for stage in ("cascade", "gate")]
    header = ["Train, s", "GB", "Export, s", "GB", "Accuracy", "Gate alone", "Bundle, MB"]
    return markdown_table(header, [[*costs, *figures, f"{classifier.bundle.size_bytes / 1e6:.1f}"]])


def _training_seconds(options: argparse.Namespace) -> str:
    """From a file to a saved model, with each library already imported: the median of five turns."""
    splits = [read_split(options.data, "ag_news", split).as_dataset() for split in ("train", "dev", "test")]
    with tempfile.TemporaryDirectory() as folder:
        run, seconds = Path(folder, "run"), []
        source = tuning.fasttext_file(Path(folder), splits[0], "strip")
        schedule = tuning.best_schedule(tuning.tune_fasttext(options.out / "ag_news", *splits[:2], "strip"))
        for _ in range(5):
            began = time.perf_counter()
            tuning.train_fasttext(source, schedule).save_model(str(Path(folder, "fasttext.bin")))
            middle = time.perf_counter()
            train(options.data / "ag_news" / "train.parquet", run, reader="none", force=True)
            seconds.append((middle - began, time.perf_counter() - middle))
        export(run, Path(folder, "bundle"))
        accuracy = evaluate(Classifier.load(Path(folder, "bundle")), splits[2]).accuracy
    theirs, ours = np.median(seconds, axis=0)
    return f"`--reader none` on AG News: {ours:.1f} s, {accuracy:.1%}. fastText ({schedule}): {theirs:.1f} s."


def small(options: argparse.Namespace) -> str:
    rows = []
    for name in ("ag_news", "clinc150"):
        test, full = read_split(options.data, name, "test"), default_bundle(options, name)
        row = [name, percent(evaluate(Classifier.load(full), test).accuracy)]
        for limit in (1, 0.25):
            export(
                full.with_name("shuttle"), out := full.with_name(f"within-{limit}"), max_mb=limit, force=True
            )
            row.append(percent(evaluate(Classifier.load(out), test).accuracy))
        rows.append(row)
    return markdown_table(["Set", "Unpruned", "1 MB", "0.25 MB"], rows) + f"\n\n{_training_seconds(options)}"


def noise(options: argparse.Namespace) -> str:
    """How many of 300 randomly changed labels `audit` puts among its first 300 suspects."""
    data, rng = read_split(options.data, "clinc150", "train").as_dataset(), random.Random(0)
    labels, changed = list(data.labels), rng.sample(range(len(data)), 300)
    for row in changed:
        labels[row] = rng.choice(sorted(set(data.labels) - {labels[row]}))
    began = time.perf_counter()
    first = {suspect.row - 1 for suspect in audit(Dataset(data.texts, labels)).suspects[:300]}
    return f"{len(first.intersection(changed))} of 300, in {time.perf_counter() - began:.0f} s."


if __name__ == "__main__":
    run_parts(__doc__, few, curve, skew, classes, small, noise)
