"""How accurate the defaults are: on six public sets, on awkward variations of them, and with a teacher.

python benchmarks/accuracy.py DATA_FOLDER [--out DIR] [--part defaults|unknown|reader|awkward|teacher]...
"""

import argparse
import lzma
import random
import re
import string
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import peers
import tuning
from common import (
    default_bundle,
    markdown_table,
    percent,
    read_split,
    run_parts,
    shortened,
    token_cap,
    trained,
)
from sklearn.metrics import f1_score

from toolkit.calib.recalibrate import calibrate
from toolkit.calib.timing import mean_ms
from toolkit.data import Dataset
from toolkit.data import split as split_rows
from toolkit.data.examples import Examples
from toolkit.evaluation import evaluate
from toolkit.runtime import Classifier

Splits = dict[str, Examples]


def defaults(options: argparse.Namespace) -> str:
    rows = []
    for name in ("imdb", "sst2", "ag_news", "clinc150", "nsmc", "rotten_tomatoes"):
        classifier, test = (
            Classifier.load(default_bundle(options, name)),
            read_split(options.data, name, "test"),
        )
        gate, reader, cascade = (
            evaluate(classifier, test, stage=stage) for stage in ("gate", "reader", "cascade")
        )
        rows.append(
            [
                name,
                *(percent(report.accuracy) for report in (cascade, gate, reader)),
                percent(cascade.stage_share["reader"]),
                " / ".join(f"{report.calibration_error:.3f}" for report in (cascade, gate, reader)),
                f"{classifier.bundle.size_bytes / 1e6:.1f}",
            ]
        )
    return markdown_table(
        ["Set", "Cascade", "Gate", "Reader", "Passed on, %", "Calibration error of each", "MB"], rows
    )


def _misspelt(text: str, slips: tuple[str, ...], rng: random.Random) -> str:
    """With one of these slips in every third word."""
    words = text.split()
    for place in range(rng.randrange(3), len(words), 3):
        if len(word := words[place]) > 1:
            slip, letter = rng.choice(slips), rng.choice(string.ascii_lowercase)
            at = rng.randrange(len(word) - (slip == "swapped"))
            head, own, tail = word[:at], word[at], word[at + 1 :]
            changed = {"swapped": tail[:1] + own + tail[1:], "dropped": tail, "doubled": own * 2 + tail}
            changed |= {"wrong": letter + tail, "stray": letter + own + tail}
            words[place] = head + changed[slip]
    return " ".join(words)


def _made_up(known: set[str], rng: random.Random) -> list[str]:
    """Numbers, random letters and pronounceable words, a third each."""
    makers = (
        lambda: str(rng.randrange(10**3, 10**9)),
        lambda: "".join(rng.choices(string.ascii_lowercase, k=rng.randint(4, 10))),
        lambda: "".join(
            rng.choice("bcdfghjklmnprstvwz") + rng.choice("aeiou") for _ in range(rng.randint(2, 5))
        ),
    )
    return [word for word in (makers[turn % 3]() for turn in range(6000)) if word not in known][:5000]


def unknown(options: argparse.Namespace) -> str:
    """CLINC150 with typing slips, and words that training never saw."""
    classifier, rng = Classifier.load(default_bundle(options, "clinc150")), random.Random(0)
    train, test = (read_split(options.data, "clinc150", split).as_dataset() for split in ("train", "test"))
    cases = {"clean": test}
    for slips in (("swapped", "dropped", "doubled"), ("wrong", "stray")):
        cases[" or ".join(slips)] = Dataset([_misspelt(text, slips, rng) for text in test.texts], test.labels)
    stages = ("cascade", "gate")
    rows = [
        [
            f"accuracy, {name}",
            *(percent(evaluate(classifier, data, stage=stage).accuracy) for stage in stages),
        ]
        for name, data in cases.items()
    ]
    words = _made_up(
        {word for text in train.texts for word in classifier.stages.tokenizer.words_of(text)}, rng
    )
    for times in (1, 10):
        found = [classifier.predict_batch([f"{word} " * times for word in words], stage) for stage in stages]
        counts = (sum(answer.confidence >= 0.8 for answer in answers) for answers in found)
        rows.append([f"of {len(words):,} made-up words x {times}, those at 0.8 or more", *counts])
    return markdown_table(["CLINC150", *stages], rows)


def _never_stopping(path: Path) -> Classifier:
    """The gate then only says where to look."""
    from toolkit.export.bundling import build_bundle
    from toolkit.models.heads import NEVER
    from toolkit.training.run import Run

    run = Run.load(path)
    run.model.reader.head(0).sure_enough.fill_(NEVER)
    return Classifier(build_bundle(run, "cpu", "int8"))


def reader(options: argparse.Namespace) -> str:
    """The guided reader on IMDB, against reading everything and against head plus tail at its budget."""
    split = cache(lambda name: read_split(options.data, "imdb", name))
    guided, full = (Classifier.load(default_bundle(options, "imdb", kind)) for kind in ("shuttle", "lstm"))
    seen = guided.predict_batch(split("dev").items, "reader")
    cap = token_cap(np.array([p.tokens_total for p in seen]), sum(p.tokens_read for p in seen))
    cut = cache(lambda name: shortened(split(name), guided.stages.tokenizer, cap, 1 / 3))
    ends = Classifier.load(trained(options.out / "imdb" / "ends", cut, reader="lstm", gate="none"))
    lengths = np.array([p.tokens_total for p in guided.predict_batch(split("test").items, "gate")])
    groups, rows = (np.ones(len(lengths), bool), lengths > np.percentile(lengths, 90)), []
    for name, classifier, test in (
        ("guided shuttle", guided, split),
        ("the same, with no early stop", _never_stopping(options.out / "imdb" / "shuttle"), split),
        ("full read", full, split),
        ("head plus tail", ends, cut),
    ):
        found = classifier.predict_batch(test("test").items, "reader")
        right, read = (
            np.array([p.label for p in found]) == split("test").labels,
            np.array([p.tokens_read for p in found]),
        )
        rows.append(
            [name, *(percent(x) for g in groups for x in (right[g].mean(), read[g].sum() / lengths[g].sum()))]
        )
    return markdown_table(["Reader", "Accuracy", "Read, %", "Longest tenth: accuracy", "Read, %"], rows)


def _news(options: argparse.Namespace, change: Callable[[Examples, str], Examples]) -> Splits:
    return {split: change(read_split(options.data, "ag_news", split), split) for split in ("train", "test")}


def _skewed(rows: Examples, split: str) -> Examples:
    kept = {"World": 1, "Sports": 0.2, "Business": 0.05, "Sci/Tech": 0.02}
    luck = np.random.default_rng(0).random(len(rows))
    return rows.take(row for row, label in enumerate(rows.labels) if luck[row] < kept[label])


def _without_spaces(rows: Examples, split: str) -> Examples:
    rows = rows.take(range(4000 if split == "train" else len(rows)))
    return Examples(["".join(text.split()) for text in rows.items], rows.labels)


def _book_parts(options: argparse.Namespace) -> Splits:
    """Which hundredth of a shelf of books is this paragraph from?"""
    shelf = lzma.decompress((options.data / "cbt_ne" / "books_train.txt.xz").read_bytes()).decode()
    texts = [" ".join(part.split()) for part in re.split(r"\n\s*\n", shelf) if 20 <= len(part.split()) <= 80]
    rows = Examples(texts, [f"part-{row * 100 // len(texts)}" for row in range(len(texts))])
    order = np.random.default_rng(0).permutation(len(rows))
    return {"train": rows.take(order[3000:13000]), "test": rows.take(order[:3000])}


def awkward(options: argparse.Namespace) -> str:
    """We get one file and split it ourselves. fastText is tuned on a tenth of it."""
    cases: dict[str, Callable[[], Splits]] = {
        "3,000 rows": lambda: _news(
            options, lambda rows, split: rows.take(range(3000 if split == "train" else len(rows)))
        ),
        "100 classes": lambda: _book_parts(options),
        "skewed 50 to 1": lambda: _news(options, _skewed),
        "no spaces": lambda: _news(options, _without_spaces),
    }
    rows = []
    for name, make in cases.items():
        splits, folder = make(), options.out / "awkward" / re.sub(r"\W+", "-", name)
        classifier, test = (
            Classifier.load(trained(folder / "shuttle", splits.get)),
            splits["test"].as_dataset(),
        )
        sides = split_rows(splits["train"].as_dataset(), 0.1, 0)
        train, dev = sides.train, sides.held_out
        clean_up = "characters" if name == "no spaces" else "strip"
        peer = peers.fasttext_system(str(tuning.tune_fasttext(folder, train, dev, clean_up)), clean_up)
        answers = [p.label for p in classifier.predict_batch(test.texts)], peer.labels(peer.many(test.texts))
        scores = [
            percent(f1_score(test.labels, found, average=kind))
            for kind in ("micro", "macro")
            for found in answers
        ]
        rows.append([name, *scores, f"{classifier.bundle.size_bytes / 1e6:.1f}"])
    return markdown_table(["Data", "Accuracy", "fastText", "Macro F1", "fastText", "MB"], rows)


def teacher(options: argparse.Namespace) -> str:
    settings = {
        "teacher": peers.DISTILBERT,
        "unlabelled": options.data / "imdb" / "train.parquet",
        "with_teacher": True,
    }
    bundle = trained(
        options.out / "sst2" / "taught", lambda split: read_split(options.data, "sst2", split), **settings
    )
    quicker, dev = bundle.with_name("taught-on-a-budget"), options.data / "sst2" / "dev.parquet"
    budget_ms = (
        mean_ms(Classifier.load(bundle), read_split(options.data, "sst2", "dev").items, stage="teacher") / 5
    )
    calibrate(bundle, dev, budget_ms=budget_ms, out=quicker, force=True)
    cases = {stage: (bundle, stage) for stage in ("gate", "reader", "teacher", "cascade")}
    test, rows = read_split(options.data, "sst2", "test"), []
    for name, (path, stage) in (cases | {"cascade, on a budget": (quicker, "cascade")}).items():
        classifier = Classifier.load(path)
        report = evaluate(classifier, test, stage=stage)
        shares = " / ".join(map(percent, report.stage_share.values())) if stage == "cascade" else ""
        rows.append(
            [
                name,
                percent(report.accuracy),
                f"{mean_ms(classifier, test.items, stage=stage) * 1000:,.0f}",
                shares,
            ]
        )
    return markdown_table(["Stage", "Accuracy", "µs a text", "Answered by each, %"], rows)


if __name__ == "__main__":
    run_parts(__doc__, defaults, unknown, reader, awkward, teacher)
