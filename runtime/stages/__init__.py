"""A bundle's stages, on one backend."""

import numpy as np

from toolkit.runtime.backends import Backend
from toolkit.runtime.bundle import Bundle
from toolkit.runtime.bundle.manifest import NO_READER
from toolkit.runtime.core.gate import NgramGate
from toolkit.runtime.errors import BundleError, InputError
from toolkit.runtime.question import Item
from toolkit.runtime.ragged import offsets_of
from toolkit.runtime.stages.base import Stage, nothing_strange
from toolkit.runtime.stages.gate import GATES
from toolkit.runtime.stages.reader import Reader
from toolkit.runtime.stages.teacher import TeacherStage


class Stages:
    """`composed=False` keeps the reader to the Python loop."""

    def __init__(self, bundle: Bundle, backend: Backend, *, composed: bool = True) -> None:
        spec, self.tokenizer = bundle.manifest.gate, bundle.tokenizer()
        try:
            self.gate = GATES[spec.kind](spec, bundle, self.tokenizer, backend) if spec else None
        except (KeyError, ValueError) as error:
            raise BundleError(f"The bundle's gate does not fit its manifest: {error}.") from error
        self.encoder = self.gate.encoder if self.gate else self.tokenizer
        self.by_name: dict[str, Stage] = {"gate": self.gate} if self.gate else {}
        if bundle.manifest.reader:
            self.by_name["reader"] = Reader(bundle.manifest, self.tokenizer, self.encoder, backend, composed)
        if "teacher" in bundle.manifest.graphs:
            self.by_name["teacher"] = TeacherStage(bundle, self.tokenizer, backend)

    def strangeness(self, items: list[Item]) -> np.ndarray:
        """By the n-gram gate's table, or else by the vocabulary."""
        if isinstance(self.encoder, NgramGate):
            return self.encoder.scorer.strangeness(items)
        found = nothing_strange(items)
        if self.tokenizer.shared_rows == 1:  # a cloze model is meant for names that it has never seen
            tokens = self.tokenizer.encode(items).tokens
            known = np.diff(offsets_of(self.tokenizer.rows_of(tokens.values) > 0)[tokens.offsets])
            found[:, 0], found[:, 1] = known == 0, 1 - known / np.maximum(tokens.lengths, 1)
        return found

    @property
    def reader(self) -> Reader:
        if not isinstance(reader := self.by_name.get("reader"), Reader):
            raise InputError(NO_READER)
        return reader
