"""The scores of each stage of a bundle, on one backend."""

from collections.abc import Sequence
from typing import cast

import msgspec
import numpy as np

from toolkit.runtime.backends import Backend
from toolkit.runtime.bundle import TOKENIZER_FILE, WEIGHTS_FILE, Bundle
from toolkit.runtime.cascade import StageScores
from toolkit.runtime.encoding import Encoded, Tokenizer
from toolkit.runtime.errors import BundleError
from toolkit.runtime.ngrams import NgramGate
from toolkit.runtime.question import Item
from toolkit.runtime.ragged import Ragged
from toolkit.runtime.reader import Reader, Reading
from toolkit.runtime.teacher import TEACHER_TOKENIZER_FILE, TeacherTokenizer
from toolkit.runtime.tokenizer import normal_form


class Stages:
    """Tokenises, and runs any one stage. `composed=False` keeps to the Python loop."""

    def __init__(self, bundle: Bundle, backend: Backend, *, composed: bool = True) -> None:
        manifest = bundle.manifest
        self.bundle, self.backend = bundle, backend
        try:
            self.tokenizer = msgspec.json.decode(bundle.files[TOKENIZER_FILE], type=Tokenizer)
            linear = manifest.gate if manifest.gate and manifest.gate.kind == "ngram" else None
            self.ngram_gate = linear and NgramGate(linear, bundle.files[WEIGHTS_FILE])
        except (ValueError, msgspec.DecodeError) as error:
            raise BundleError(f"The bundle's files do not fit its manifest: {error}.") from error
        taught = "teacher" in manifest.graphs
        self._teacher_tokenizer = (
            TeacherTokenizer(bundle.files.get(TEACHER_TOKENIZER_FILE, b"")) if taught else None
        )
        self.reader = Reader(manifest, self.tokenizer, backend, composed)

    def encode(self, items: Sequence[Item]) -> Encoded:
        return self.tokenizer.encode(items)

    def score(
        self, stage: str, items: Sequence[Item], batch: Encoded
    ) -> tuple[StageScores, np.ndarray | None]:
        """A stage's own scores and, from the reader, how many tokens it read. `batch` is `items`, encoded."""
        if stage == "reader":
            reading = self.read(batch)
            return StageScores(reading.logits), reading.windows.tokens_read
        return self.gate(batch.tokens) if stage == "gate" else self.teacher(items), None

    def gate(self, tokens: Ragged) -> StageScores:
        if self.ngram_gate:
            return StageScores(self.ngram_gate.logits(tokens))
        outputs = self.gate_graph(tokens)
        return StageScores(outputs["logits"], outputs.get("trust"))

    def gate_graph(self, tokens: Ragged) -> dict[str, np.ndarray]:
        """The outputs of `gate.onnx`, by name."""
        values = tokens.values.astype(np.int32) if self.ngram_gate else self.tokenizer.rows_of(tokens.values)
        outputs = self.backend.call("gate", {"tokens": values, "offsets": tokens.offsets.astype(np.int32)})
        return dict(zip(self.bundle.manifest.graphs["gate"].outputs, outputs, strict=True))

    def guide(self, batch: Encoded) -> Encoded:
        """The batch with the gate's guidance, if the reader has a move to make by it."""
        moves = not self.reader.fits_one_window(batch.units.lengths.max())
        guided = self.reader.spec.head == "guided"
        return self.ngram_gate.guide(batch) if self.ngram_gate and guided and moves else batch

    def read(self, batch: Encoded) -> Reading:
        batch = self.guide(batch)
        if self.reader.can_compose(batch):
            return self.reader.read_composed(batch)
        return self.reader.read(batch)

    def teacher(self, items: Sequence[Item]) -> StageScores:
        """One input a call: the teacher's int8 ranges would otherwise depend on the rest of the batch."""
        assert self._teacher_tokenizer is not None
        logits = []
        for text in cast("Sequence[str]", items):
            pieces = self._teacher_tokenizer.pieces(normal_form(text))
            parts = [self.backend.call("teacher", {"ids": np.array([ids], np.int64)})[0][0] for ids in pieces]
            logits.append(np.average(parts, axis=0, weights=[len(ids) for ids in pieces]))
        return StageScores(np.stack(logits))
