"""The first stage, in its two kinds."""

import numpy as np

from toolkit.runtime.backends import Backend
from toolkit.runtime.bundle import WEIGHTS_FILE, Bundle
from toolkit.runtime.core.gate import GateSpec, NgramGate
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.runtime.question import Item
from toolkit.runtime.ragged import Arrays
from toolkit.runtime.stages.base import Scored


class GateStage:
    """Runs `gate.onnx`, as the MLP gate does."""

    def __init__(self, spec: GateSpec, bundle: Bundle, tokenizer: Tokenizer, backend: Backend) -> None:
        self._graph, self._tokenizer, self._backend = bundle.manifest.graphs["gate"], tokenizer, backend
        self.encoder: Tokenizer | NgramGate = tokenizer  # what the reader's tokens come from

    def graph_inputs(self, items: list[Item]) -> Arrays:
        tokens = self._tokenizer.encode(items).tokens
        return {"tokens": self._tokenizer.rows_of(tokens.values), "offsets": tokens.offsets}

    def run_graph(self, inputs: Arrays) -> Arrays:
        """The outputs of `gate.onnx`, by name."""
        wanted = self._graph.inputs
        typed = {name: array.astype(wanted[name].dtype) for name, array in inputs.items() if name in wanted}
        return dict(zip(self._graph.outputs, self._backend.call("gate", typed), strict=True))

    def score(self, items: list[Item]) -> Scored:
        inputs = self.graph_inputs(items)
        outputs = self.run_graph(inputs)
        return Scored(outputs["logits"], np.diff(inputs["offsets"]).tolist(), None, outputs.get("trust"))


class NgramStage(GateStage):
    """Runs in the core. `gate.onnx` is the same function of the same bytes, for parity and for other tools."""

    encoder: NgramGate

    def __init__(self, spec: GateSpec, bundle: Bundle, tokenizer: Tokenizer, backend: Backend) -> None:
        super().__init__(spec, bundle, tokenizer, backend)
        self.encoder = NgramGate(spec, spec.arrays_in(bundle.files[WEIGHTS_FILE]), tokenizer)
        self.scorer = self.encoder.scorer

    def graph_inputs(self, items: list[Item]) -> Arrays:
        arrays = (*self.encoder.encode(items).tokens, *self.encoder.pieces(items))
        return dict(zip(("tokens", "offsets", "pieces", "piece_offsets"), arrays, strict=True))

    def score(self, items: list[Item]) -> Scored:
        return Scored(*self.scorer.score(items))


GATES = {"ngram": NgramStage, "mlp": GateStage}
