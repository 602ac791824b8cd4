"""Runs the papers' experiments with the presets, and prints our figures beside the published ones.

    python benchmarks/reproduce.py DATA_FOLDER [--out DIR] [--task NAME]... [--embeddings SOURCE] [--full]

Finished runs, bundles and scores are kept in --out, so a second call resumes. Times are taken anew in each
call: train with --no-timing while the machine is busy, and call again when it is quiet.
"""

import argparse
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from common import arguments, markdown_table, read_split, remembered, shortened, token_cap, trained

from toolkit.calib.timing import mean_ms
from toolkit.data.examples import Examples
from toolkit.evaluation import evaluate
from toolkit.evaluation.shuttles import analyse_shuttles
from toolkit.profiling.routing import analyse_routing
from toolkit.runtime import Classifier

TIMED_TEXTS = 500
FULL_EPOCHS = 20
CLOZE_TEST_ROWS = 2500  # as many as CBT-NE has


@dataclass(frozen=True)
class Row:
    """A line of a published table. Without R and N, the reader runs as it was trained."""

    reader: str
    R: int | None = None
    N: int | None = None
    accuracy: float | None = None
    speed_up: float | None = None
    backward: float | None = None


@dataclass(frozen=True)
class Task:
    folder: str
    rows: list[Row]
    lstm_epochs: int  # this and the rest are what two cores allow; --full lifts them
    epochs: int
    rollouts: int
    train_rows: int | None = None
    batch_size: int = 50


# Tables 2 to 5 of Fu and Ma, but for the rows with a larger K, which need models of their own.
TASKS = {
    "imdb": Task(
        "imdb",
        [
            Row("lstm", accuracy=89.1, speed_up=1),
            Row("jump", 20, 5),
            Row("jump", 80, 8, 89.4, 1.64),
            Row("jump", 100, 1, 88.0, 2.54),
            Row("bijump", 20, 5),
            Row("bijump", 80, 8, 89.6, 1.12),
            Row("bijump", 100, 1, 88.4, 2.33),
            Row("shuttle", 20, 5, 88.9, 2.43, 0.23),
            Row("shuttle", 60, 6, 89.9, 2.08, 0.26),
            Row("shuttle", 80, 8, 89.7, 1.49, 0.27),
            Row("shuttle", 100, 1, 88.6, 2.46, 0.12),
        ],
        lstm_epochs=3,
        epochs=1,
        rollouts=4,
    ),
    "rotten-tomatoes": Task(
        "rotten_tomatoes",
        [
            Row("lstm", accuracy=79.1, speed_up=1),
            Row("jump", 7, 4, 79.3, 1.56),
            Row("jump", 9, 2, 78.3, 1.94),
            Row("bijump", 7, 4, 79.4, 1.32),
            Row("bijump", 9, 2, 78.9, 1.54),
            Row("shuttle", 7, 4, 79.5, 1.52, 0.41),
            Row("shuttle", 8, 3, 79.5, 1.55, 0.41),
            Row("shuttle", 9, 2, 79.3, 1.89, 0.45),
        ],
        lstm_epochs=2,
        epochs=1,
        rollouts=4,
    ),
    "ag": Task(
        "ag_news",
        [
            Row("lstm", accuracy=88.1, speed_up=1),
            Row("jump", 30, 5, 88.5, 1.24),
            Row("jump", 40, 6, 87.4, 0.83),
            Row("bijump", 30, 5, 89.5, 1.08),
            Row("bijump", 40, 6, 88.4, 0.81),
            Row("shuttle", 20, 5, 90.1, 1.34, 0.27),
            Row("shuttle", 30, 5, 88.9, 1.16, 0.30),
            Row("shuttle", 40, 6, 88.4, 0.82, 0.34),
        ],
        lstm_epochs=16,
        epochs=2,
        rollouts=2,
        batch_size=32,
    ),
    "cbt-ne": Task(
        "cbt_ne",
        [
            Row("lstm", accuracy=45.3, speed_up=1),
            Row("jump", 1, 5, 46.8, 3.05),
            Row("jump", 1, 1, 45.2, 6.28),
            Row("bijump", 1, 5, 47.0, 2.64),
            Row("bijump", 1, 1, 45.3, 6.19),
            Row("shuttle", 1, 5, 47.2, 2.98, 0.31),
            Row("shuttle", 1, 1, 46.0, 6.16, 0.18),
        ],
        lstm_epochs=1,
        epochs=1,
        rollouts=2,
        train_rows=4000,
        batch_size=16,
    ),
}
FIXED_READERS = {"first": 1.0, "ends": 1 / 3}  # the share of the token budget that goes to the start


class Experiment:
    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.name, self.task, self.options = name, TASKS[name], options
        self.out = options.out / "papers" / name
        self.rows = cache(self._rows)

    def _rows(self, split: str, reader: str = "lstm") -> Examples:
        if reader in FIXED_READERS:
            cap = remembered(self.out / "cap.json", self._cap)
            return shortened(
                self.rows(split), self.load("shuttle").stages.tokenizer, cap, FIXED_READERS[reader]
            )
        if reader != "lstm":
            return self.rows(split)
        examples, cloze = read_split(self.options.data, self.task.folder, split), self.name == "cbt-ne"
        limits = {} if self.options.full else {"train": self.task.train_rows, "dev": 500 if cloze else 2000}
        limit = limits.get(split, CLOZE_TEST_ROWS if cloze and split == "test" else None)
        return examples.take(np.random.default_rng(0).permutation(len(examples))[:limit])

    def _cap(self) -> int:
        """The fixed readers get as many tokens as the shuttle reads on the dev split."""
        seen = self.load("shuttle").predict_batch(self.rows("dev").items)
        return token_cap(np.array([p.tokens_total for p in seen]), sum(p.tokens_read for p in seen))

    def load(self, reader: str, R: int | None = None, N: int | None = None) -> Classifier:
        task, full, first = self.task, self.options.full, reader == "lstm"
        bundle = trained(
            self.out / reader,
            lambda split: self.rows(split, reader),
            "fp32",
            preset=self.name,
            reader="lstm" if reader in FIXED_READERS else reader,
            gate="none",
            epochs=FULL_EPOCHS if full else task.lstm_epochs if first else task.epochs,
            batch_size=task.batch_size,
            rollouts=None if full else task.rollouts,
            every_window=first,  # the full reader learns several times faster this way
            embeddings=self.options.embeddings if first and self.name != "ag" else None,
            warm_start=None if first else self.out / "lstm",
        )
        return Classifier.load(bundle, R=R, N=N)

    def _score(self, row: Row) -> dict[str, float]:
        classifier, test = self.load(row.reader, row.R, row.N), self.rows("test", row.reader)
        report, whole = evaluate(classifier, test), self.rows("test").items
        tokens = [
            sum(len(classifier.stages.tokenizer.encode(p).tokens.values) for p in classifier.batches(x))
            for x in (test.items, whole)
        ]
        backward = analyse_shuttles(classifier, test.items[:2000]).backward_ratio
        return {
            "accuracy": report.accuracy,
            "read": report.read_fraction * tokens[0] / tokens[1],
            "backward": backward,
        }

    def _latency_ms(self, row: Row) -> float:
        return mean_ms(self.load(row.reader, row.R, row.N), self.rows("test", row.reader).items[:TIMED_TEXTS])

    def table(self) -> str:
        lines, full_read_ms = [], None
        for row in [*self.task.rows, *map(Row, FIXED_READERS)]:
            ours = remembered(self.out / f"{row.reader}-{row.R}-{row.N}.json", partial(self._score, row))
            latency = None if self.options.no_timing else self._latency_ms(row)
            full_read_ms = full_read_ms or latency
            lines.append(
                [
                    row.reader,
                    f"{row.R}, {row.N}" if row.R else "",
                    f"{ours['accuracy'] * 100:.1f}",
                    row.accuracy,
                    f"{ours['read']:.0%}",
                    f"{ours['backward']:.2f}" if row.reader == "shuttle" else "",
                    row.backward,
                    latency and f"{full_read_ms / latency:.2f}",
                    row.speed_up,
                ]
            )
        head = [
            "Reader",
            "R, N",
            "Accuracy",
            "published",
            "Read",
            "Backward",
            "published",
            "Speed-up",
            "published",
        ]
        return markdown_table(head, lines)


def skim_or_read(options: argparse.Namespace) -> str:
    """The post's SST-2 cascade. Its figures are on the dev split, so both splits are given."""
    rows = cache(partial(read_split, options.data, "sst2"))
    settings = {"preset": "sst2", "strategy": "decision", "embeddings": options.embeddings}
    bundle = trained(options.out / "papers" / "sst2" / "cascade", rows, "fp32", **settings)
    if options.no_timing:
        return ""
    found = [
        analyse_routing(Classifier.load(bundle), rows(split), batch_size=64) for split in ("dev", "test")
    ]
    lines = [
        [f"{name} accuracy", *(f"{a.accuracy[name] * 100:.1f}" for a in found), published]
        for name, published in (("gate", 82), ("reader", 88))
    ]
    lines += [
        [f"{name}, ms for 64 texts", *(f"{a.cost_ms[name] * 64:.2f}" for a in found), ms]
        for name, ms in (("gate", 10), ("reader", 87))
    ]
    lines += [
        [f"SUC, {name}", *(f"{a.strategies[name].suc * 100:.1f}" for a in found), None]
        for name in found[0].strategies
    ]
    return markdown_table(["", "Dev", "Test", "published"], lines)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--task", action="append", choices=[*TASKS, "sst2"])
    parser.add_argument("--embeddings", help="a word2vec or GloVe file, or a Hugging Face model")
    parser.add_argument(
        "--full", action="store_true", help=f"every row, {FULL_EPOCHS} epochs and the presets' rollouts"
    )
    parser.add_argument("--no-timing", action="store_true")
    options = parser.parse_args()
    for name in options.task or [*TASKS, "sst2"]:
        table = skim_or_read(options) if name == "sst2" else Experiment(name, options).table()
        print(f"\n### {name}\n\n{table}", flush=True)


if __name__ == "__main__":
    main()
