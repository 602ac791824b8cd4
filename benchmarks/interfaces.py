"""Speed through each interface: start-up, the command line, threads, and how every command grows with its input.

python benchmarks/interfaces.py DATA_FOLDER [--out DIR] [--part start|stream|threads|soak|scaling]...
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from common import default_bundle, markdown_table, read_split, run_parts

from toolkit.data import Dataset, write_csv
from toolkit.runtime import Classifier

TOOLKIT = (sys.executable, "-m", "toolkit")
MILLION = 1_000_000


def run(*command: object, watch_memory: bool = False) -> tuple[float, float]:
    """A command's seconds and, if asked, its peak memory in MB."""
    began, peak = time.perf_counter(), 0
    child = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while watch_memory and child.poll() is None:
        peak = max(peak, child.memory_info().rss)
        time.sleep(0.02)
    if child.wait():
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - began, peak / 1e6


def distinct_lines(options: argparse.Namespace, name: str, count: int) -> list[str]:
    texts = [" ".join(text.split()) for text in read_split(options.data, name, "test").items]
    return [f"{text} {number}" for number, text in zip(range(count), itertools.cycle(texts))]


def start(options: argparse.Namespace) -> str:
    bundle = default_bundle(options, "imdb")
    answer = f"from toolkit.runtime import Classifier; Classifier.load({str(bundle)!r}).predict('A fine film.', %r)"
    commands = {
        "import numpy, onnxruntime": (sys.executable, "-c", "import numpy, onnxruntime"),
        "first answer, from the gate": (sys.executable, "-c", answer % "gate"),
        "first answer, from the reader": (sys.executable, "-c", answer % "reader"),
        "toolkit predict BUNDLE TEXT": (*TOOLKIT, "predict", bundle, "A fine film."),
        "toolkit --help": (*TOOLKIT, "--help"),
    }
    medians = np.median([[run(*command)[0] for command in commands.values()] for _ in range(15)], axis=0)
    rows = [
        [name, f"{s * 1000:.0f}", f"{s / medians[0]:.2f}"] for name, s in zip(commands, medians, strict=True)
    ]
    return markdown_table(["New process", "ms", "Ratio"], rows)


def stream(options: argparse.Namespace) -> str:
    rows = []
    for name in ("sst2", "ag_news", "clinc150"):
        bundle, lines = default_bundle(options, name), distinct_lines(options, name, MILLION)
        classifier, turns = Classifier.load(bundle), []
        with tempfile.TemporaryDirectory() as folder:
            command = (
                *TOOLKIT,
                "predict",
                bundle,
                "--input",
                f"{folder}/in.txt",
                "--output",
                f"{folder}/out.jsonl",
            )
            peaks = []
            for count in (MILLION // 10, MILLION):
                Path(folder, "in.txt").write_text("\n".join(lines[:count]), "utf-8")
                peaks.append(run(*command, watch_memory=True)[1])
            for _ in range(5):
                began = time.perf_counter()
                for at in range(0, MILLION, 256):
                    classifier.predict_batch(lines[at : at + 256])
                turns.append((time.perf_counter() - began, run(*command)[0]))
        api, seconds = np.median(turns, axis=0)
        rows.append(
            [
                name,
                f"{MILLION / api:,.0f}",
                f"{MILLION / seconds:,.0f}",
                f"{api / seconds:.0%}",
                *(f"{mb:.0f}" for mb in peaks),
            ]
        )
    return markdown_table(
        ["Set", "API, texts/s", "Command, texts/s", "Share", "MB, 100,000 lines", "MB, a million"], rows
    )


def _gain_from_two(pair: list[Classifier], lines: list[str], size: int, stage: str) -> str:
    seconds = np.zeros((7, 2))
    for turn, (place, classifier) in itertools.product(range(len(seconds)), enumerate(pair)):
        began = time.perf_counter()
        for at in range(0, len(lines), size):
            classifier.predict_batch(lines[at : at + size], stage)
        seconds[turn, place] = time.perf_counter() - began
    return f"{np.median(seconds[:, 0] / seconds[:, 1]):.2f}"


def threads(options: argparse.Namespace) -> str:
    rows, cases = [], list(itertools.product(("cascade", "reader"), (256, 1024)))
    for name, count in (
        ("imdb", 16_384),
        ("sst2", 32_768),
        ("ag_news", 65_536),
        ("clinc150", 32_768),
        ("nsmc", 65_536),
    ):
        lines = distinct_lines(options, name, count)
        pair = [Classifier.load(default_bundle(options, name), threads=n) for n in (1, 2)]
        gains = [
            _gain_from_two(pair, lines if stage == "cascade" else lines[: count // 4], size, stage)
            for stage, size in cases
        ]
        began = time.process_time()
        time.sleep(1)
        rows.append([name, *gains, f"{time.process_time() - began:.1%}"])
    return markdown_table(
        ["Two threads over one", *(f"{stage}, batch {size:,}" for stage, size in cases), "CPU when idle"],
        rows,
    )


def soak(options: argparse.Namespace) -> str:
    classifier, sizes = Classifier.load(default_bundle(options, "ag_news")), []
    for number, line in enumerate(distinct_lines(options, "ag_news", MILLION), 1):
        classifier.predict(line)
        if number in (MILLION // 10, MILLION):
            sizes.append(psutil.Process().memory_info().rss)
    return f"From call 100,000 to call 1,000,000, resident memory changed by {(sizes[1] - sizes[0]) / 1e6:+.1f} MB."


def _resized(news: Dataset, rows: int, joined: int, classes: int) -> Dataset:
    """Rows of `joined` stories each. More classes come from splitting each topic by the text's length."""
    texts = [
        " ".join(news.texts[(row + step * 1009) % len(news)] for step in range(joined)) for row in range(rows)
    ]
    return Dataset(
        texts,
        [f"{label} {len(text) % (classes // 4)}" for text, label in zip(texts, news.labels, strict=False)],
    )


def scaling(options: argparse.Namespace) -> str:
    news, columns = read_split(options.data, "ag_news", "train").as_dataset(), {}
    shapes = {
        "3,000 rows": (3000, 1, 4),
        "10x rows": (30_000, 1, 4),
        "10x length": (3000, 10, 4),
        "10x classes": (3000, 1, 40),
    }
    for title, shape in shapes.items():
        with tempfile.TemporaryDirectory() as folder:
            data, fresh, model, bundle = (
                Path(folder, name) for name in ("data.csv", "fresh.csv", "run", "bundle")
            )
            rows = _resized(news, *shape)
            write_csv(rows, data)
            write_csv(Dataset([f"{text} again" for text in rows.texts], rows.labels), fresh)
            commands = {
                "train --epochs 1": ("train", data, "--out", model, "--epochs", 1),
                "export": ("export", model, "--out", bundle),
                "parity": ("parity", model, bundle, fresh),
                "calibrate": ("calibrate", bundle, fresh),
                "eval": ("eval", bundle, fresh),
                "eval --report --errors": (
                    "eval",
                    bundle,
                    fresh,
                    "--report",
                    f"{folder}/eval.html",
                    "--errors",
                    f"{folder}/errors.csv",
                ),
                "compare": ("compare", bundle, bundle, fresh),
                "audit": ("audit", fresh),
                "predict --input": ("predict", bundle, "--input", fresh),
                "sweep": ("sweep", bundle, fresh),
                "explain": ("explain", bundle, rows.texts[0]),
                "profile --report": ("profile", bundle, fresh, "--report", f"{folder}/report.html"),
                "analyse": ("analyse", bundle, fresh),
            }
            columns[title] = [f"{run(*TOOLKIT, *command)[0]:.1f}" for command in commands.values()]
    return markdown_table(["Seconds", *columns], list(zip(commands, *columns.values(), strict=True)))


if __name__ == "__main__":
    run_parts(__doc__, start, stream, threads, soak, scaling)
