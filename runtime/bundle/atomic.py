"""Writes that happen whole or not at all, so a kill or a full disk leaves the earlier output as it was."""

import ctypes
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from toolkit.runtime.errors import InputError, needs_extra

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


def _draft_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def atomic_file(path: str | Path) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` if the block ends without an error."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file to write.")
    if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
        yield path
        return
    path = path.resolve()
    draft = _draft_beside(path)
    try:
        draft.touch()
        if path.exists():
            _take_permissions(draft, path)
        yield draft
        _flush(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: Path) -> None:
    if not (parent := next(folder for folder in (*path.resolve().parents, path) if folder.exists())).is_dir():
        raise InputError(f"Cannot write {path}: {parent} is a file.")
    if not os.access(parent, os.W_OK):
        raise InputError(f"Cannot write {path}: no permission to write in {parent}.")


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Keep other commands from writing here until the block ends. The claim of one that is killed lapses."""
    with needs_extra("tools"):
        import filelock

    check_writable(path)
    place = path.resolve()
    place.parent.mkdir(parents=True, exist_ok=True)
    file = place.with_name(f".{place.name.removesuffix('.zip')}.lock")  # NAME and NAME.zip share a reference
    try:
        held = filelock.FileLock(file, timeout=0).acquire()
    except filelock.Timeout:
        raise InputError(
            f"Another command is writing {path}. Wait for it, or choose another --out."
        ) from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows removes it on release
                file.unlink()


def _take_permissions(draft: Path, earlier: Path) -> None:
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(draft, -1, earlier.stat().st_gid)
    shutil.copymode(earlier, draft)


def check_replaceable(path: Path, kind: str, ours: set[str], *, force: bool) -> None:
    """Refuse to write over anything but nothing, an empty folder or, with `force`, one of our own.

    `ours` names the entries that we wrote into a folder or archive, and none if it is not a `kind`.
    """
    check_writable(path)
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if not ours:
        raise InputError(f"{path} exists and is not a {kind}, so it is left alone. Choose another --out.")
    entries = {entry.name for entry in path.iterdir()} if path.is_dir() else set()
    if strangers := sorted(entries - ours - {".DS_Store"}):
        raise InputError(f"{path} holds {strangers[0]}, which is no part of a {kind}. Move it out first.")
    if not force:
        raise InputError(f"{path} already holds a {kind}. Add --force to replace it.")


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, where the system and file system can (Linux's renameat2)."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if os.name == "posix" else None
    return rename is not None and not rename(
        _AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE
    )


def _keep_permissions(draft: Path, earlier: Path) -> None:
    """Each file gets those of the one that it replaces, and a new one those of the most private."""
    by_name = {file.name: file for file in earlier.iterdir() if file.is_file()}
    strictest = min(
        by_name.values(), key=lambda file: (file.stat().st_mode & 0o077).bit_count(), default=None
    )
    for file in draft.iterdir():
        if model := by_name.get(file.name, strictest):
            _take_permissions(file, model)
    _take_permissions(draft, earlier)


@contextmanager
def atomic_folder(path: str | Path) -> Iterator[Path]:
    """Yield an empty folder, which takes the place of `path` if the block ends without an error."""
    path = Path(path).resolve()
    draft = _draft_beside(path)
    draft.mkdir(0o700 if path.exists() else 0o777)
    try:
        yield draft
        for file in draft.rglob("*"):
            if file.is_file():
                _flush(file)
        if path.exists():
            _keep_permissions(draft, path)
        if not path.exists():
            draft.rename(path)
        elif not _exchange(draft, path):
            earlier = path.rename(draft.with_suffix(".earlier"))
            try:
                draft.rename(path)
            except BaseException:
                earlier.rename(path)
                raise
            shutil.rmtree(earlier)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
