"""Folders whose JSON index holds a format version and a checksum for itself and every other file."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, ClassVar, TypeVar

import msgspec

from toolkit.runtime.bundle import archives, atomic
from toolkit.runtime.bundle.migration import upgraded
from toolkit.runtime.errors import BundleError

FileName = Annotated[str, msgspec.Meta(pattern=r"\A\w[\w.-]*\Z")]  # cannot name another folder

VERSION = 3
_KINDS = {"manifest.json": "bundle", "run.json": "run", "reference.json": "reference"}
_FIRST_RELEASED = 2  # format 1 hashed tokens in another way, and a hash cannot be converted


class Index(msgspec.Struct, frozen=True, kw_only=True):
    """What a bundle's manifest and a run's settings file have in common."""

    KIND: ClassVar[str]
    FILE: ClassVar[str]

    format: str = ""
    format_version: int = 0
    checksum: str = ""  # of the index itself, from format 3 on
    checksums: dict[FileName, str] = {}


IndexT = TypeVar("IndexT", bound=Index)


def _format_name(index_type: type[Index]) -> str:
    return f"shuttle-toolkit {index_type.KIND}"


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _own_checksum(index: bytes) -> str:
    """Of every other field, in order, however the JSON is spaced."""
    fields = msgspec.json.decode(index, type=dict)
    fields.pop("checksum", None)
    return _checksum(json.dumps(fields, separators=(",", ":")).encode())


def pack(index: IndexT, files: dict[str, bytes]) -> dict[str, bytes]:
    """The files, with the index that vouches for them."""
    stamped = msgspec.structs.replace(
        index,
        format=_format_name(type(index)),
        format_version=VERSION,
        checksums={name: _checksum(data) for name, data in sorted(files.items())},
    )
    stamped = msgspec.structs.replace(stamped, checksum=_own_checksum(msgspec.json.encode(stamped)))
    return {index.FILE: msgspec.json.format(msgspec.json.encode(stamped)) + b"\n", **files}


def write_archive(path: Path, index: Index, files: dict[str, bytes], replacing: Path | None = None) -> None:
    """Whatever a user added to the archive that it is `replacing` is kept, and so is its folder's name."""
    import zipfile

    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        packed, folder = pack(index, files), ""
        if replacing and (ours := holds(replacing, type(index))):
            try:
                folder = archives.copy_additions(replacing, archive, {*ours, *packed}, index.FILE)
            except ValueError as error:
                raise BundleError(
                    f"{replacing} is damaged, so what was added to it cannot be kept: {error}."
                ) from error
        for name, data in packed.items():
            archive.writestr(folder + name, data)


def write(path: Path, index: Index, files: dict[str, bytes]) -> None:
    """Write a folder, or one archive if `path` is a file or ends in `.zip`, whole or not at all."""
    if path.is_file() or (path.suffix.lower() == ".zip" and not path.is_dir()):
        with atomic.atomic_file(path) as draft:
            write_archive(draft, index, files, path)
    else:
        with atomic.atomic_folder(path) as draft:
            for name, data in pack(index, files).items():
                (draft / name).write_bytes(data)


def _read_member(path: Path, name: str, index_file: str) -> bytes:
    """One file of a folder or an archive."""
    if path.is_dir():
        if (path / name).resolve().parent != path.resolve():
            raise ValueError(f"{name} is a link to a file outside it")
        if not (path / name).is_file():
            raise FileNotFoundError(f"{name} is missing")
        return (path / name).read_bytes()
    return archives.read_member(path, name, index_file)


def _read_header(path: Path, index_type: type[Index]) -> tuple[Index, bytes]:
    data = _read_member(path, index_type.FILE, index_type.FILE)
    header = msgspec.json.decode(data, type=Index)
    if header.format != _format_name(index_type):
        raise ValueError(f"{index_type.FILE} is not in this toolkit's format")
    return header, data


def read(path: Path, index_type: type[IndexT]) -> tuple[IndexT, dict[str, bytes]]:
    """The index and the verified files, in today's format."""
    kind = index_type.KIND
    if not path.exists():
        raise BundleError(f"There is no {kind} at {path}.")
    try:
        header, data = _read_header(path, index_type)
        if header.format_version > VERSION:
            raise BundleError(
                f"{path} is in {kind} format {header.format_version}, and this release reads up to "
                f"{VERSION}. Upgrade shuttle-toolkit."
            )
        if header.format_version < _FIRST_RELEASED:
            raise BundleError(
                f"{path} is in {kind} format {header.format_version}, which no release reads. Train again."
            )
        if (header.checksum or header.format_version > 2) and header.checksum != _own_checksum(data):
            raise ValueError(
                f"{index_type.FILE} does not match its checksum, so it was changed after it was written"
            )
        index = msgspec.json.decode(data, type=index_type)
        files = {name: _read_member(path, name, index_type.FILE) for name in index.checksums}
        for name, checksum in index.checksums.items():
            if _checksum(files[name]) != checksum:
                raise ValueError(f"{name} does not match its checksum")
        return index, upgraded(files, header.format_version)
    except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
        raise BundleError(f"{path} is damaged or is not a {kind}: {error}.") from error


def holds(path: Path, index_type: type[Index]) -> set[str]:
    """The files that we wrote at `path` if it is of this kind, and none if it is not."""
    try:
        return {index_type.FILE, *_read_header(path, index_type)[0].checksums}
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        return set()


def check_replaceable(path: Path, index_type: type[Index], *, force: bool) -> None:
    atomic.check_replaceable(path, index_type.KIND, holds(path, index_type), force=force)


@contextmanager
def claiming(path: Path, index_type: type[Index], *, force: bool) -> Iterator[None]:
    """For a command that will write here: refuse now if it may not, and keep other commands out meanwhile."""
    with atomic.claimed(path):
        check_replaceable(path, index_type, force=force)
        yield


def owner_of(file: Path) -> str | None:
    """The kind of store that this file is, or is listed in."""
    for index_file, kind in _KINDS.items():
        for place in (file, file.parent):
            with suppress(OSError, ValueError, RecursionError, msgspec.DecodeError):
                header = msgspec.json.decode(_read_member(place, index_file, index_file), type=Index)
                if header.format == f"shuttle-toolkit {kind}" and (
                    place == file or file.name in (index_file, *header.checksums)
                ):
                    return kind
    return None
