"""A bundle in memory: its manifest and the bytes of its files."""

from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from toolkit.runtime import store
from toolkit.runtime.errors import BundleError
from toolkit.runtime.manifest import Manifest

TOKENIZER_FILE = "tokenizer.json"
WEIGHTS_FILE = "weights.bin"  # ONNX external data, shared by the graphs
SEEN_FILE = "seen.bin"  # 32 bits of each training text's digest, sorted


class Bundle(NamedTuple):
    manifest: Manifest
    files: dict[str, bytes]

    @classmethod
    def load(cls, path: str | Path) -> "Bundle":
        """Read a folder or a zip archive, checking its format version and checksums."""
        bundle = cls(*store.read(Path(path), Manifest))
        needed = {TOKENIZER_FILE, WEIGHTS_FILE, SEEN_FILE, *(g.file for g in bundle.manifest.graphs.values())}
        if missing := sorted(needed - bundle.files.keys()):
            raise BundleError(f"{path} is damaged: its manifest has no checksum for {missing[0]}.")
        return bundle

    def save(self, path: str | Path) -> None:
        store.write(Path(path), self.manifest, self.files)

    def changed(self, **fields: object) -> "Bundle":
        """The same files under a manifest with these fields replaced."""
        return Bundle(msgspec.structs.replace(self.manifest, **fields), self.files)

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

    def trained_on(self, text_keys: np.ndarray) -> np.ndarray:
        """Which of these digests (`toolkit.data.text_keys`) belong to training texts."""
        return np.isin(text_keys.astype(np.uint32), np.frombuffer(self.files[SEEN_FILE], "<u4"))

    @property
    def size_bytes(self) -> int:
        return sum(map(len, store.pack(self.manifest, self.files).values()))
