"""Us and our peers, side by side: one process, one thread, the same raw texts, taken in turns.

    python benchmarks/compare.py DATA_FOLDER [--out DIR] [--set NAME]... [--plot FILE] [--no-timing]

Models and accuracies are kept in --out. Train with --no-timing, then call again on a quiet machine.
"""

import argparse
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import peers
import tuning
from common import arguments, default_bundle, markdown_table, read_split, remembered
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from toolkit.calib.timing import device_name
from toolkit.data import Dataset
from toolkit.data.examples import Examples
from toolkit.profiling.routing import RoutingAnalysis, analyse_routing
from toolkit.runtime import Classifier
from toolkit.training.report import ENGLISH_TEACHER

SETS = {"imdb": "IMDB", "sst2": "SST-2", "ag_news": "AG News", "clinc150": "CLINC150", "nsmc": "NSMC"}
BATCH = 256
ROUNDS = 7
MOST_BATCHES_A_ROUND = 3
SLOW_TEXTS = {"transformer": 16, "tfidf": 128}  # timed one by one in each round
DISTILBERT_ROWS = 2000
FASTTEXTS = {"strip": "fastText", "split": "fastText, punctuation kept", "syllables": "fastText, by syllable"}
NARROW = "fastText, 16 dimensions"
MINILM = "MiniLM, logistic regression, int8"
WITH_DISTILBERT = ("imdb", "sst2", "ag_news")
LONG_TEXTS = "imdb"  # the other sets' texts are read whole anyway


@dataclass
class Entry:
    name: str
    recipe: tuple[str, ...]  # for `peers.load`
    accuracy: float = 0.0
    single_us: list[float] = field(default_factory=list)
    batch_us: list[float] = field(default_factory=list)  # for one text, in each batch

    @property
    def size_mb(self) -> float:
        path = Path(self.recipe[1])
        return sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path])) / 1e6

    def given(self, texts: list[str]) -> list[str]:
        return [peers.strip_marks(text) for text in texts] if self.recipe[-1] == "none" else texts


def entries_for(options: argparse.Namespace, name: str, test: Examples) -> list[Entry]:
    folder, data = options.out / name, test.as_dataset()
    train, dev = (read_split(options.data, name, split).as_dataset() for split in ("train", "dev"))

    def scored(label: str, *recipe: object, rows: int | None = None) -> Entry:
        entry = Entry(label, tuple(map(str, recipe)))
        sample = Dataset(entry.given(data.texts[:rows]), data.labels[:rows])
        key = "-".join(Path(part).name for part in entry.recipe)
        entry.accuracy = remembered(
            folder / f"{key}.json", lambda: tuning.accuracy(peers.load(*entry.recipe), sample)
        )
        return entry

    clean_ups = [clean_up for clean_up in FASTTEXTS if clean_up != "syllables" or name == "nsmc"]
    models = {
        clean_up: tuning.tune_fasttext(folder, train, dev, clean_up, quantised=clean_up == "strip")
        for clean_up in clean_ups
    }
    others = [scored(FASTTEXTS[clean_up], "fasttext", model, clean_up) for clean_up, model in models.items()]
    others += [
        scored("fastText, text cleaned beforehand", "fasttext", models["strip"], "none"),
        scored("fastText, quantised", "fasttext", models["strip"].with_suffix(".ftz"), "strip"),
        scored("TF-IDF, logistic regression", "tfidf", tuning.tune_tfidf(folder, train, dev)),
    ]
    if name == "clinc150":  # a little less accurate than with 64, and quicker
        others.insert(
            1, scored(NARROW, "fasttext", tuning.tune_fasttext(folder, train, dev, "strip", 16), "strip")
        )
        encoder = tuning.tune_encoder(folder / "all-0", ENGLISH_TEACHER, train, dev)
        others.append(scored(MINILM, "transformer", encoder))
    if name in WITH_DISTILBERT:
        tuned = tuning.tune_distilbert(folder, train)
        others.append(scored("DistilBERT, int8", "transformer", tuned, rows=DISTILBERT_ROWS))
    if options.peers_only:
        return others
    bundle = default_bundle(options, name)
    ours = [scored("ours, default", "toolkit", bundle)]
    ours += [scored(f"ours, {stage} alone", "toolkit", bundle, stage) for stage in ("gate", "reader")]
    for precision in ("int8", "fp32") if name == LONG_TEXTS else ():
        full = default_bundle(options, name, "lstm", precision)
        ours.append(scored(f"ours, full read, {precision}", "toolkit", full, "reader"))
    return ours + others


def take_turns(entries: list[Entry], texts: list[str], warm_up: list[str]) -> None:
    """Each round has texts of its own. Every system warms up on dev texts just before its turn."""
    systems, clock = [peers.load(*entry.recipe) for entry in entries], time.perf_counter_ns
    size = BATCH * min(len(texts) // BATCH // ROUNDS, MOST_BATCHES_A_ROUND)
    for batched in (False, True):
        for start in range(0, size * ROUNDS, size):
            for entry, system in zip(entries, systems, strict=True):
                limit = (
                    None if batched and entry.recipe[0] != "transformer" else SLOW_TEXTS.get(entry.recipe[0])
                )
                timed, warm = (
                    entry.given(texts[start : start + size][:limit]),
                    entry.given(warm_up[: limit and 2]),
                )
                if batched:
                    system.many(warm)
                    for batch in (timed[at : at + BATCH] for at in range(0, len(timed), BATCH)):
                        began = clock()
                        system.many(batch)
                        entry.batch_us.append((clock() - began) / 1000 / len(batch))
                    continue
                for text in warm:
                    system.one(text)
                for text in timed:
                    began = clock()
                    system.one(text)
                    entry.single_us.append((clock() - began) / 1000)


def start_up(entry: Entry, texts: list[str]) -> tuple[float, float]:
    """Milliseconds from the start of a process to its first answer, and its memory in MB after a batch."""
    lines = "".join(" ".join(text.split()) + "\n" for text in texts[: SLOW_TEXTS.get(entry.recipe[0], BATCH)])
    results = []
    for _ in range(3):
        began = time.perf_counter()
        command = [sys.executable, peers.__file__, *entry.recipe]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
            print(lines.partition("\n")[0], file=child.stdin, flush=True)
            child.stdout.readline()
            results.append(((time.perf_counter() - began) * 1000, float(child.communicate(lines)[0])))
    return min(results)


def table(entries: list[Entry], texts: list[str]) -> str:
    rows = [
        [
            entry.name,
            f"{entry.accuracy * 100:.1f}",
            *(
                f"{us:,.1f}" if us < 100 else f"{us:,.0f}"
                for us in (np.mean(entry.single_us), *np.percentile(entry.single_us, (50, 99)))
            ),
            f"{1e6 / np.mean(entry.batch_us):,.0f}",
            f"{entry.size_mb:.1f}",
            *(f"{figure:,.0f}" for figure in start_up(entry, texts)),
        ]
        for entry in entries
    ]
    header = [
        "System",
        "Accuracy",
        "Mean µs",
        "p50",
        "p99",
        f"Texts/s, batch {BATCH}",
        "Disk MB",
        "First answer ms",
        "Memory MB",
    ]
    return markdown_table(header, rows)


def ratios(entries: list[Entry]) -> str:
    named = {entry.name: entry for entry in entries}
    pairs = [
        (ours, peer)
        for ours in ("ours, gate alone", "ours, default")
        for peer in (*FASTTEXTS.values(), NARROW)
    ]
    pairs += [("ours, default", "DistilBERT, int8"), ("ours, default", MINILM)]
    pairs += [
        (f"ours, {name}", "ours, full read, fp32") for name in ("full read, int8", "reader alone", "default")
    ]
    rows = [
        [
            fast,
            slow,
            *(
                f"{np.mean(getattr(named[slow], way)) / np.mean(getattr(named[fast], way)):.2f}"
                for way in ("single_us", "batch_us")
            ),
        ]
        for fast, slow in pairs
        if slow in named
    ]
    return markdown_table(["Speed of", "over", "Single texts", "Batches"], rows)


def draw(path: Path, results: dict[str, tuple[list[Entry], RoutingAnalysis]]) -> None:
    figure = Figure((2.9 * len(results) + 1, 3.8), dpi=110, layout="constrained")
    markers = {
        "ours, default": ("*", "#0072b2", 170),
        "ours, gate alone": ("o", "#56b4e9", 45),
        "fastText": ("s", "#d55e00", 40),
        "fastText, punctuation kept": ("D", "#e69f00", 35),
        "fastText, by syllable": ("v", "#cc79a7", 45),
        "TF-IDF, logistic regression": ("^", "#009e73", 45),
        "DistilBERT, int8": ("P", "#555555", 55),
        MINILM: ("X", "#555555", 55),
    }
    for axes, (name, (entries, routing)) in zip(
        figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True
    ):
        curve = np.array([(point.latency_ms * 1000, point.accuracy * 100) for point in routing.frontier])
        axes.plot(*curve.T, color="#0072b2", label="ours, every threshold")
        for entry in entries:
            if entry.name in markers:
                marker, colour, size = markers[entry.name]
                axes.scatter(
                    np.mean(entry.single_us),
                    entry.accuracy * 100,
                    size,
                    colour,
                    marker=marker,
                    label=entry.name,
                    zorder=3,
                )
        axes.set(title=SETS[name], xscale="log", xlabel="mean µs for one raw text")
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("test accuracy, %")
    shown = {
        label: mark
        for axes in figure.axes
        for mark, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(shown.values(), shown, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--set", action="append", choices=SETS)
    parser.add_argument("--plot", type=Path, help="the default is accuracy-latency.png in --out")
    parser.add_argument("--no-timing", action="store_true")
    parser.add_argument("--peers-only", action="store_true", help="train and score the peers, and stop")
    options = parser.parse_args()
    print(device_name())
    results = {}
    for name in options.set or SETS:
        test, dev = (read_split(options.data, name, split) for split in ("test", "dev"))
        entries = entries_for(options, name, test)
        if options.no_timing or options.peers_only:
            print(name, {entry.name: entry.accuracy for entry in entries}, flush=True)
            continue
        with threadpool_limits(1):
            take_turns(entries, test.items, dev.items[:BATCH])
        results[name] = entries, analyse_routing(Classifier.load(default_bundle(options, name)), test)
        print(f"\n### {SETS[name]}\n\n{table(entries, test.items)}\n\n{ratios(entries)}", flush=True)
    if results:
        draw(options.plot or options.out / "accuracy-latency.png", results)


if __name__ == "__main__":
    main()
