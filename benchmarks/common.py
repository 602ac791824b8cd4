"""What the benchmark scripts share: the data folder's layout, models that are trained once, and output."""

import argparse
import json
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from toolkit.data.examples import Examples, read_examples
from toolkit.runtime.bundle.manifest import Target
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.runtime.progress import Progress
from toolkit.runtime.question import Item

_BOOKS = {"train": "books_train.txt.xz", "dev": "books_dev.txt.xz", "test": "cbt_test.txt.xz"}


class Notes(Progress):
    def __init__(self) -> None:
        self._began = time.perf_counter()

    def note(self, line: str) -> None:
        print(f"[{time.perf_counter() - self._began:5.0f} s] {line}", file=sys.stderr, flush=True)


def read_split(data: Path, name: str, split: str) -> Examples:
    """`data/name/split.parquet`. SST-2 trains on its phrases, and cloze questions come from books."""
    if name == "cbt_ne":
        from cbt_questions import generate

        return Examples.of(generate(data / name / _BOOKS[split], seed=0))
    file = "train_phrases" if (name, split) == ("sst2", "train") else split
    return read_examples(data / name / f"{file}.parquet", "classify")


def percent(share: float) -> str:
    return f"{share * 100:.1f}"


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join("" if cell is None else str(cell) for cell in line) + " |" for line in lines
    )


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "data", type=Path, help="a folder with NAME/train.parquet, dev.parquet and test.parquet"
    )
    parser.add_argument(
        "--out", type=Path, default=Path("benchmarks/out"), help="models and results are kept here"
    )
    return parser


def run_parts(description: str | None, *parts: Callable[[argparse.Namespace], str]) -> None:
    """A script whose parts, all of them or those named by --part, each print a table."""
    named, parser = {part.__name__: part for part in parts}, arguments(description)
    parser.add_argument("--part", action="append", choices=named)
    options = parser.parse_args()
    for name in options.part or named:
        print(f"\n### {name}\n\n{named[name](options)}", flush=True)


def remembered(path: Path, compute: Callable[[], Any]) -> Any:
    """A result that is worked out once and then read back, so that a script can resume."""
    if not path.exists():
        result = json.dumps(compute())
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(result)
    return json.loads(path.read_text())


def trained(
    run: Path,
    rows: Callable[[str], Examples | None],
    precision: str = "int8",
    with_teacher: bool = False,
    target: Target = "cpu",
    **options: Any,
) -> Path:
    """The bundle of the model at `run`, which is first trained on `rows("train")` if it is not there."""
    bundle = run.with_name(f"{run.name}-{precision}" + "-gpu" * (target == "gpu") + "-teacher" * with_teacher)
    if bundle.exists():  # so that a device needs no PyTorch
        return bundle
    from toolkit.export import export
    from toolkit.training import train

    if not run.exists():
        print(f"Training {run}", file=sys.stderr, flush=True)
        report = train(rows("train"), run, dev=rows("dev"), progress=Notes(), **options)
        print(f"Trained in {report.seconds:.0f} s.", *report.notes, file=sys.stderr, flush=True)
    export(run, bundle, target=target, precision=precision, with_teacher=with_teacher)
    return bundle


def default_bundle(
    options: argparse.Namespace, name: str, reader: str = "shuttle", precision: str = "int8"
) -> Path:
    return trained(
        options.out / name / reader,
        lambda split: read_split(options.data, name, split),
        precision,
        reader=reader,
    )


def microseconds(calls: Sequence[Callable[[str], Any]], texts: list[str]) -> list[float]:
    """The mean of each call for one text. They take turns on a sixth of the texts at a time, the first to warm up."""
    parts, seconds = [texts[start::6] for start in range(6)], np.zeros((6, len(calls)))
    for turn, part in enumerate(parts):
        for place, call in enumerate(calls):
            began = time.perf_counter()
            for text in part:
                call(text)
            seconds[turn, place] = (time.perf_counter() - began) / len(part)
    return (seconds[1:].mean(axis=0) * 1e6).tolist()


def token_cap(lengths: np.ndarray, tokens: float) -> int:
    """The cap on each text's tokens at which this many are read in all."""
    return min(range(1, lengths.max() + 1), key=lambda cap: abs(np.minimum(lengths, cap).sum() - tokens))


def shortened(examples: Examples, tokenizer: Tokenizer, cap: int, head_share: float) -> Examples:
    """Each item with only its first and last tokens, `cap` in all."""
    head = round(cap * head_share)

    def cut(item: Item) -> Item:
        text, spans = tokenizer.locate(item)
        if len(spans) > cap:
            text = text[: spans[head][0]] + (text[spans[head - cap][0] :] if head < cap else "")
        return text if isinstance(item, str) else replace(item, passage=tuple(text.split("\n")))

    return replace(examples, items=[cut(item) for item in examples.items])
