"""Several labels a text, and abstaining.

python benchmarks/decisions.py DATA_FOLDER [--out DIR] [--part emotions|tail|out_of_scope|precision]...
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import peers
import tuning
from common import default_bundle, markdown_table, microseconds, percent, read_split, run_parts, trained

from toolkit.calib.recalibrate import calibrate
from toolkit.data import Dataset, read_texts
from toolkit.data.examples import Examples
from toolkit.evaluation import evaluate
from toolkit.evaluation.metrics import class_figures, macro_f1, micro_f1
from toolkit.runtime import Classifier
from toolkit.runtime.errors import CheckFailedError
from toolkit.training.report import ENGLISH_TEACHER

SPLITS = 20
Labeller = Callable[[str, int, float], list[str]]  # a text, the most labels (-1 for any), and a threshold


def _labeller(model: Any) -> Labeller:
    def labels(text: str, most: int, threshold: float) -> list[str]:
        found = model.f.predict(peers.strip_marks(text) + "\n", most, threshold, "strict")
        return [label.removeprefix("__label__") for _, label in found]

    return labels


def _best_fasttext(
    train: Dataset, choices: list[dict[str, Any]], score: Callable[[Labeller], float]
) -> tuple[Any, dict]:
    best: tuple[float, Any, dict] = (-1.0, None, {})
    with tempfile.TemporaryDirectory() as folder:
        source = tuning.fasttext_file(Path(folder), train, "strip")
        for settings in choices:
            try:
                model = tuning.train_fasttext(source, settings)
            except RuntimeError:  # it diverged
                continue
            best = max(best, (score(_labeller(model)), model, settings), key=lambda trial: trial[0])
    return best[1:]


def _f1s(rows: Dataset, found: list[Any]) -> tuple[float, float]:
    return macro_f1(class_figures(sorted(rows.label_counts()), rows.labels, found)), micro_f1(
        rows.labels, found
    )


def emotions(options: argparse.Namespace) -> str:
    """fastText's settings and its one threshold are those with the best sum of macro and micro F1 on dev."""
    train, dev, test = (
        read_split(options.data, "goemotions", x).as_dataset() for x in ("train", "dev", "test")
    )

    def best_threshold(labels: Labeller) -> tuple[float, float]:
        return max(
            (sum(_f1s(dev, [labels(text, -1, t) for text in dev.texts])), t)
            for t in (0.1, 0.15, 0.2, 0.3, 0.4)
        )

    choices = [
        {"loss": "ova", "dim": dim, "wordNgrams": ngrams, "lr": rate, "epoch": epochs}
        for dim, ngrams, (rate, epochs) in product((32, 64), (1, 2), ((0.1, 5), (0.5, 5), (0.1, 15)))
    ]
    model, settings = _best_fasttext(train, choices, lambda labels: best_threshold(labels)[0])
    threshold, compiled = best_threshold(_labeller(model))[1], model.f.predict
    classifier = Classifier.load(default_bundle(options, "goemotions"))
    calls: list[Callable[[str], Any]] = [
        lambda text: compiled(peers.strip_marks(text) + "\n", -1, threshold, "strict")
    ]
    figures = {
        f"fastText {settings}": _f1s(test, [_labeller(model)(text, -1, threshold) for text in test.texts])
    }
    for stage in ("cascade", "gate", "reader"):
        report = evaluate(classifier, test, stage=stage)
        figures[f"{stage}, {report.stage_share['reader']:.1%} read"] = report.macro_f1, report.micro_f1
        calls.append(lambda text, stage=stage: classifier.predict(text, stage))
    times = microseconds(calls, test.texts)
    rows = [
        [name, *(f"{x:.3f}" for x in f1s), f"{us:.1f}", f"{times[0] / us:.1f}x"]
        for (name, f1s), us in zip(figures.items(), times, strict=True)
    ]
    return markdown_table(["System", "Macro F1", "Micro F1", "µs a text", "Over fastText"], rows)


def _long_tail(rows: int, seed: int) -> Examples:
    """700 labels with Zipf's frequencies, one to four a text. Each has 15 words, of which a text has about two."""
    world, rng = np.random.default_rng(0), np.random.default_rng(seed)
    words = [
        "".join(world.choice(list("abcdefghijklmnopqrstuvwxyz"), world.integers(4, 10)))
        for _ in range(20_000)
    ]
    own_words = world.integers(200, 8000, (700, 15))
    label_shares, word_shares, own_shares = (1 / np.arange(2, size + 2) for size in (700, len(words), 15))
    texts, labels = [], []
    for filler in rng.choice(len(words), (rows, 40), p=word_shares / word_shares.sum()):
        chosen = rng.choice(700, rng.integers(1, 5), replace=False, p=label_shares / label_shares.sum())
        hints = [
            rng.choice(own_words[label], rng.poisson(2), p=own_shares / own_shares.sum()) for label in chosen
        ]
        texts.append(" ".join(words[word] for word in rng.permutation(np.concatenate([filler, *hints]))))
        labels.append([f"tag{label}" for label in chosen])
    return Examples(texts, labels)


def tail(options: argparse.Namespace) -> str:
    train, dev, test = (_long_tail(rows, seed) for seed, rows in enumerate((12_000, 1000, 3000), 1))

    def at_one(rows: Examples, labels: Labeller) -> float:
        return float(
            np.mean([labels(text, 1, 0)[0] in own for text, own in zip(rows.items, rows.labels, strict=True)])
        )

    began = time.perf_counter()
    classifier = Classifier.load(trained(options.out / "long-tail" / "shuttle", {"train": train}.get))
    seconds = time.perf_counter() - began
    choices = [
        {"loss": loss, "dim": 100, "lr": 1.0, "epoch": epochs}
        for loss, epochs in product(("ova", "softmax"), (25, 75))
    ]
    model, settings = _best_fasttext(train.as_dataset(), choices, partial(at_one, dev))
    ours = at_one(test, lambda text, *_: [classifier.predict(text).label])
    rows = [
        [f"ours, trained and exported in {seconds:.0f} s", f"{ours:.3f}"],
        [f"fastText {settings}", f"{at_one(test, _labeller(model)):.3f}"],
    ]
    return markdown_table(["System", "Precision at 1"], rows)


def out_of_scope(options: argparse.Namespace) -> str:
    folder, rows = options.data / "clinc150", []
    taught = trained(
        options.out / "clinc150" / "all-0" / "taught",
        partial(read_split, options.data, "clinc150"),
        teacher=ENGLISH_TEACHER,
    )
    for name, bundle in (("default", default_bundle(options, "clinc150")), ("taught", taught)):
        for strays in (None, folder / "oos_dev.parquet"):
            out = bundle.with_name("abstaining")
            calibrate(
                bundle, folder / "dev.parquet", min_coverage=0.95, out_of_scope=strays, out=out, force=True
            )
            classifier = Classifier.load(out)
            report = evaluate(classifier, folder / "test.parquet")
            refused = np.mean(
                [not p.labels for p in classifier.predict_batch(read_texts(folder / "oos_test.parquet"))]
            )
            rows.append(
                [name, "yes" if strays else "no", *map(percent, (report.coverage, report.precision, refused))]
            )
    return markdown_table(
        ["Model", "`--out-of-scope`", "Answered, %", "Precision, %", "Out of scope refused, %"], rows
    )


def precision(options: argparse.Namespace) -> str:
    """On the official splits, and then on random halves of the test rows."""

    def checked(bundle: Path, fitted_on: Examples, checked_on: Examples) -> tuple[float, float]:
        try:
            calibrate(
                bundle, fitted_on, min_precision=0.97, out=(out := bundle.with_name("precise")), force=True
            )
        except CheckFailedError:
            return 0.0, 0.0
        report = evaluate(Classifier.load(out), checked_on)
        return report.precision, report.coverage

    rows = []
    for name in ("clinc150", "ag_news", "imdb"):
        bundle, dev, test = (
            default_bundle(options, name),
            *(read_split(options.data, name, x) for x in ("dev", "test")),
        )
        halves = (
            np.array_split(np.random.default_rng(seed).permutation(len(test))[:8000], 2)
            for seed in range(SPLITS)
        )
        found = np.array([checked(bundle, *map(test.take, pair)) for pair in halves])
        rows.append(
            [
                name,
                *map(percent, checked(bundle, dev, test)),
                f"{(found[:, 0] >= 0.97).sum()} of {SPLITS}",
                percent(found[:, 1].mean()),
            ]
        )
    return markdown_table(
        ["Set", "Precision", "Coverage", "Random splits that hold", "Their mean coverage"], rows
    )


if __name__ == "__main__":
    run_parts(__doc__, emotions, tail, out_of_scope, precision)
