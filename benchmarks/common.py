"""What the benchmark scripts share: the data folder's layout, and output."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path

from toolkit.data.examples import Examples, read_examples
from toolkit.runtime.progress import Progress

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


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join("" if cell is None else str(cell) for cell in line) + " |" for line in lines
    )
