"""Runs the papers' experiments with the presets, and prints our figures beside the published ones.

    python benchmarks/reproduce.py DATA_FOLDER [--out DIR] [--task NAME]... [--embeddings SOURCE]

Finished runs, bundles and scores are kept in --out, so a second call resumes. Times are taken anew in each
call: train with --no-timing while the machine is busy, and call again when it is quiet.
"""

import argparse
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import arguments, markdown_table, percent, read_split, remembered, shortened, token_cap, trained

from toolkit.calib.timing import mean_ms
from toolkit.data.examples import Examples
from toolkit.evaluation import evaluate
from toolkit.evaluation.shuttles import analyse_shuttles, signed_moves
from toolkit.models.model import by_length
from toolkit.profiling.routing import analyse_routing
from toolkit.runtime import Classifier
from toolkit.runtime.bundle.manifest import ReaderSpec
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.runtime.question import Item, Question
from toolkit.training.config import PRESETS
from toolkit.training.run import Run

TIMED_TEXTS = 500
MOVED_TEXTS = 2000  # on which backward ratios are taken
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
    ),
}
FIXED_READERS = {"first": 1.0, "ends": 1 / 3}  # the share of the token budget that goes to the start


# Changes to the preset that might teach the head to go back.
TRIALS: dict[str, dict[str, Any]] = {
    "The preset": {},
    "No favoured first move": {"first_move": 0},
    "The same, with an entropy bonus of 0.02": {"first_move": 0, "entropy_bonus": 0.02},
    "No favoured move, 4 rollouts, and the policy trains the cell": {
        "first_move": 0,
        "rollouts": 4,
        "policy_trains_cell": True,
    },
}


def sampled_backward_ratio(run: Path, items: Sequence[Item], spec: ReaderSpec) -> float:
    """Of moves that are drawn from the policy, as in training. A bundle always takes the best one."""
    model = Run.load(run).model
    reader = model.required_reader()
    reader.spec, reader.training = spec, True  # its dropout layers stay off
    torch.manual_seed(0)
    batch, moves = model.tokenizer.encode(items), []
    with torch.no_grad():
        for part in map(batch.take, by_length(batch)):
            moves += signed_moves(reader(part).windows, part, reverse=False)
    return sum(int((own <= 0).sum()) for own in moves) / max(sum(map(len, moves)), 1)


def commonest_candidate(question: Question, spare_query: bool) -> str:
    """The one that the passage has most often. With `spare_query`, names that the query lacks come first."""
    counts, query = Counter(" ".join(question.passage).split()), question.query.split()
    return max(
        question.candidates,
        key=lambda word: (spare_query and word.istitle() and word not in query, counts[word]),
    )


class Experiment:
    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.name, self.task, self.options = name, TASKS[name], options
        self.out = options.out / "papers" / name
        self.rows = cache(self._rows)

    def _rows(self, split: str, reader: str = "lstm") -> Examples:
        if reader in FIXED_READERS:
            cap = remembered(self.out / "cap.json", self._cap)
            return shortened(
                self.rows(split), Tokenizer(unit=PRESETS[self.name]["unit"]), cap, FIXED_READERS[reader]
            )
        if reader != "lstm":
            return self.rows(split)
        examples = read_split(self.options.data, self.task.folder, split)
        limit = CLOZE_TEST_ROWS if (self.name, split) == ("cbt-ne", "test") else None
        return examples.take(np.random.default_rng(0).permutation(len(examples))[:limit])

    def _cap(self) -> int:
        """The fixed readers get as many tokens as the shuttle reads on the dev split."""
        seen = Classifier.load(self.bundle("shuttle")).predict_batch(self.rows("dev").items)
        return token_cap(np.array([p.tokens_total for p in seen]), sum(p.tokens_read for p in seen))

    def bundle(self, reader: str, name: str | None = None, **changes: Any) -> Path:
        """Where a preset first trains a full read, that is the LSTM's run, so the other readers share it."""
        if shares := reader != "lstm" and PRESETS[self.name]["full_read_first"]:
            self.bundle("lstm")
        return trained(
            self.out / (name or reader),
            lambda split: self.rows(split, reader),
            "fp32",
            preset=self.name,
            reader="lstm" if reader in FIXED_READERS else reader,
            gate="none",
            embeddings=None if shares or self.name == "ag" else self.options.embeddings,
            warm_start=self.out / "lstm" if shares else None,
            **changes,
        )

    def _load(self, row: Row) -> Classifier:
        return Classifier.load(self.bundle(row.reader), R=row.R, N=row.N)

    def _backward(self, classifier: Classifier, run: str, items: Sequence[Item]) -> str:
        items, spec = items[:MOVED_TEXTS], classifier.stages.reader.spec
        greedy = analyse_shuttles(classifier, items).backward_ratio
        return f"{greedy:.2f}, {sampled_backward_ratio(self.out / run, items, spec):.2f}"

    def _score(self, row: Row) -> list[str]:
        classifier, test = self._load(row), self.rows("test", row.reader)
        report, whole = evaluate(classifier, test), self.rows("test").items
        kept, tokens = (
            sum(len(classifier.stages.tokenizer.encode(p).tokens.values) for p in classifier.batches(x))
            for x in (test.items, whole)
        )
        backward = self._backward(classifier, "shuttle", whole) if row.reader == "shuttle" else ""
        return [percent(report.accuracy), f"{report.read_fraction * kept / tokens:.0%}", backward]

    def _latency_ms(self, row: Row) -> float:
        return mean_ms(self._load(row), self.rows("test", row.reader).items[:TIMED_TEXTS])

    def _counting_rows(self) -> Iterator[list[object]]:
        asked = [item for item in self.rows("test").items if isinstance(item, Question)]
        for name, spare_query in (("commonest candidate", False), ("commonest name not in the query", True)):
            if right := [commonest_candidate(question, spare_query) == question.answer for question in asked]:
                yield [name, "", percent(np.mean(right)), "", "100%", *[""] * 4]

    def table(self) -> str:
        lines, full_read_ms = [], None
        for row in [*self.task.rows, *map(Row, FIXED_READERS)]:
            scored = self.out / f"{row.reader}-{row.R}-{row.N}.json"
            accuracy, read, backward = remembered(scored, partial(self._score, row))
            latency = None if self.options.no_timing else self._latency_ms(row)
            full_read_ms = full_read_ms or latency
            speed_up, sizes = (
                latency and f"{full_read_ms / latency:.2f}",
                f"{row.R}, {row.N}" if row.R else "",
            )
            lines.append(
                [
                    row.reader,
                    sizes,
                    accuracy,
                    row.accuracy,
                    read,
                    backward,
                    row.backward,
                    speed_up,
                    row.speed_up,
                ]
            )
        head = ["Reader", "R, N", "Accuracy", "published", "Read", "Backward", "published", "Speed-up"]
        return markdown_table([*head, "published"], [*lines, *self._counting_rows()])

    def going_back(self) -> str:
        """One epoch of each trial, scored on the dev split."""
        lines, dev = [], self.rows("dev")
        for number, (title, changes) in enumerate(TRIALS.items()):
            classifier = Classifier.load(
                self.bundle("shuttle", name := f"trial-{number}", epochs=1, **changes)
            )
            report, backward = evaluate(classifier, dev), self._backward(classifier, name, dev.items)
            lines.append([title, percent(report.accuracy), f"{report.read_fraction:.0%}", backward])
        return markdown_table(["Trial", "Accuracy", "Read", "Backward"], lines)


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
    others = {"sst2": skim_or_read, "going-back": lambda options: Experiment("imdb", options).going_back()}
    parser = arguments(__doc__)
    parser.add_argument("--task", action="append", choices=[*TASKS, *others])
    parser.add_argument("--embeddings", help="a word2vec or GloVe file, or a Hugging Face model")
    parser.add_argument("--no-timing", action="store_true")
    options = parser.parse_args()
    for name in options.task or [*TASKS, *others]:
        table = others[name](options) if name in others else Experiment(name, options).table()
        print(f"\n### {name}\n\n{table}", flush=True)


if __name__ == "__main__":
    main()
