"""The one rule for what `--output`, `--report` and `--plots` may replace."""

import contextlib
import os
import re
import stat
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from toolkit.data.json_formats import json_objects
from toolkit.data.source import DataFile, Place
from toolkit.runtime.bundle import atomic, store
from toolkit.runtime.errors import InputError

GENERATOR = "shuttle-toolkit"
GENERATOR_TAG = f'<meta name="generator" content="{GENERATOR}">'

_RESULT_COLUMNS = ("label", "confidence", "scores", "stage", "tokens_read", "tokens_total")
_LOOKED_AT_BYTES = 64_000_000
# As it stands at the top of a page, a PNG or an SVG, or near the end of a PDF.
_TAGGED = re.compile(
    rf"(?s)\A.{{0,1000}}({GENERATOR_TAG}|Software\0{GENERATOR}|<dc:title>{GENERATOR}<)|\A%PDF.*/Creator \({GENERATOR}\)"
)


def has_columns(wanted: Iterable[str]) -> Callable[[Path], bool]:
    """A test of whether a table's first line names all of these."""

    def has(path: Path) -> bool:
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            line = file.readline(_LOOKED_AT_BYTES)
        return set(wanted) <= set(json_objects([line])[0][0] or re.split("[,\t]", line.strip()))

    return has


has_results = has_columns(_RESULT_COLUMNS)  # of `predict`


def has_generator_tag(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_TAGGED.search(file.read(_LOOKED_AT_BYTES).decode("latin-1")))


def _is_read_from(path: Path, source: DataFile) -> bool:
    with contextlib.suppress(OSError, ValueError):  # a hub's name, or a stream that is no file
        found = os.fstat(sys.stdin.fileno()) if source.is_piped else Path(source.path).stat()
        return os.path.samestat(found, path.stat()) or (
            stat.S_ISDIR(found.st_mode)
            and any(map(path.samefile, filter(Path.is_file, Path(source.path).rglob("*"))))
        )
    return False


def check_output(
    path: str | Path, inputs: Iterable[Place | None], is_ours: Callable[[Path], bool], force: bool
) -> None:
    """Never an input or a file of a bundle, run or reference; an earlier output freely; another file with `force`.

    Files are compared, not names, so that links count. An input that is a folder stands for the files in it.
    """
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file to write.")
    if not path.exists():
        atomic.check_writable(path)
    if not path.is_file():
        return
    if kind := store.owner_of(path.resolve()):
        raise InputError(f"{path} belongs to a {kind}, and is never replaced. Name another file.")
    for source in map(DataFile.of, filter(None, inputs)):
        if _is_read_from(path, source):
            raise InputError(f"Writing {path} would replace the input ({source.name}). Name another file.")
    if path.stat().st_size and not force and not is_ours(path):
        raise InputError(
            f"{path} exists, and this toolkit did not write it. Name another file, or add --force."
        )
