"""Zip archives of a bundle or reference, ours or made by hand. `zipfile` is imported only if there is one."""

import copy
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import zipfile

# An archive may unpack to this, plus so many times its own size. A sparse format 2 table can shrink a thousandfold.
_UNPACKED_BYTES, _UNPACKED_RATIO = 256_000_000, 20


@contextmanager
def _opened(path: Path) -> Iterator["zipfile.ZipFile"]:
    """Raises `ValueError` for an archive that is damaged or too large, before anything is unpacked."""
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
            if size > (limit := _UNPACKED_BYTES + _UNPACKED_RATIO * path.stat().st_size):
                raise ValueError(
                    f"it would unpack to {size / 1e6:,.0f} MB, and its limit is {limit / 1e6:,.0f} MB"
                )
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"it is neither a folder nor a sound zip archive ({error})") from error


def _folder_in(archive: "zipfile.ZipFile", index_file: str) -> str:
    """An archive made by hand usually holds the folder, not just its files."""
    found = (re.fullmatch(rf"([^/]+/)?{re.escape(index_file)}", entry) for entry in archive.namelist())
    return next((match[1] or "" for match in found if match), "")


def copy_additions(path: Path, archive: "zipfile.ZipFile", ours: set[str], index_file: str) -> str:
    """Copy the members that are not ours, and give the folder that ours are in."""
    with _opened(path) as earlier:
        folder = _folder_in(earlier, index_file)
        names = {folder + name for name in ours}
        for entry in earlier.infolist():
            if entry.filename not in names:
                with earlier.open(entry) as source, archive.open(copy.copy(entry), "w") as target:
                    shutil.copyfileobj(source, target)
    return folder


def read_member(path: Path, name: str, index_file: str) -> bytes:
    with _opened(path) as archive:
        try:
            entry = archive.getinfo(_folder_in(archive, index_file) + name)
        except KeyError:
            raise FileNotFoundError(f"{name} is missing") from None
        with archive.open(entry) as member:
            return member.read(entry.file_size)  # and no more, whatever it really holds
