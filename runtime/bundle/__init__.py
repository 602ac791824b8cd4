"""A bundle in memory: its manifest and the bytes of its files."""

from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from toolkit.runtime.bundle import store
from toolkit.runtime.bundle.manifest import Manifest, ReaderSpec
from toolkit.runtime.bundle.migration import TOKENIZER_FILE
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.runtime.errors import BundleError, InputError

WEIGHTS_FILE = "weights.bin"  # the gate's arrays, then ONNX external data that the graphs share


class Bundle(NamedTuple):
    manifest: Manifest
    files: dict[str, bytes]

    @classmethod
    def load(cls, path: str | Path) -> "Bundle":
        """Read a folder or a zip archive, checking its format version and checksums."""
        bundle = cls(*store.read(Path(path), Manifest))
        needed = {TOKENIZER_FILE, WEIGHTS_FILE, *(g.file for g in bundle.manifest.graphs.values())}
        if missing := sorted(needed - bundle.files.keys()):
            raise BundleError(f"{path} is damaged: its manifest has no checksum for {missing[0]}.")
        return bundle

    def save(self, path: str | Path) -> None:
        store.write(Path(path), self.manifest, self.files)

    def changed(self, **fields: object) -> "Bundle":
        """The same files under a manifest with these fields replaced."""
        return Bundle(msgspec.structs.replace(self.manifest, **fields), self.files)

    def with_limits(self, **limits: int | None) -> "Bundle":
        """The same model with another `R` or `N`."""
        given = {name: value for name, value in limits.items() if value is not None}
        if not given:
            return self
        if self.manifest.required_reader().head is None:
            raise InputError("R and N do not apply: this bundle's reader reads everything.")
        try:
            reader = msgspec.convert(msgspec.to_builtins(self.manifest.reader) | given, ReaderSpec)
        except msgspec.ValidationError as error:
            raise InputError(f"Bad R or N: {error}.") from None
        return self.changed(reader=reader)

    def tokenizer(self) -> Tokenizer:
        try:
            return msgspec.json.decode(self.files[TOKENIZER_FILE], type=Tokenizer)
        except msgspec.DecodeError as error:
            raise BundleError(f"The bundle's {TOKENIZER_FILE} is damaged: {error}.") from error

    def graph_bytes(self, graph: str) -> bytes:
        return self.files[self.manifest.graphs[graph].file]

    def weights(self, graph: str) -> dict[str, np.ndarray]:
        """The graph's initializers that lie in `weights.bin`, as views of it; but R and N are the manifest's."""
        data, reader = self.files[WEIGHTS_FILE], self.manifest.reader
        return {
            name: np.array([getattr(reader, name)], np.int32)
            if name in ("R", "N")
            else np.ndarray(place.shape, place.dtype, data, place.offset)
            for name, place in self.manifest.graphs[graph].weights.items()
        }

    @property
    def size_bytes(self) -> int:
        return sum(map(len, store.pack(self.manifest, self.files).values()))
