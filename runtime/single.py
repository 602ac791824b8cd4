"""The short cut for one text at a time, where the fixed cost of each array operation is nearly all the cost.

It serves the default kind of model, and the parity check holds it to the same reference as the batch path.
"""

from collections.abc import Sequence
from math import exp, sqrt

import numpy as np

from toolkit.runtime.hashing import ID_SPACE, hash_tokens
from toolkit.runtime.manifest import StageSpec
from toolkit.runtime.ngrams import NgramGate
from toolkit.runtime.passes import window_evidence
from toolkit.runtime.prediction import Prediction
from toolkit.runtime.ragged import Ragged
from toolkit.runtime.stages import Stages
from toolkit.runtime.tokenizer import opened_bytes


class ShortCut:
    """Follows one plan: the cascade, or a single stage."""

    def __init__(self, stages: Stages, gate: NgramGate, plan: Sequence[StageSpec]) -> None:
        by_name = {spec.name: spec for spec in plan}
        self._stages, self._gate, self._labels = stages, gate, stages.bundle.manifest.labels
        self._skim, self._read = by_name.get("gate"), by_name.get("reader")
        self._bias, self._scale = gate.spec.bias, gate.spec.scale

    @classmethod
    def of(cls, stages: Stages, plan: Sequence[StageSpec]) -> "ShortCut | None":
        gate, by_word = stages.ngram_gate, stages.tokenizer.unit == "word"
        return cls(stages, gate, plan) if gate and gate.spec.ngrams == 2 and by_word else None

    def predict(self, text: str) -> Prediction | None:
        """None if the text needs the batch path after all."""
        hashes, gate = hash_tokens(opened_bytes(text))[0], self._gate
        weights, length = gate.single_weights(hashes), len(hashes) - 1
        logits = self._gate_logits(gate.single_sums(weights, length), length)
        if skim := self._skim:
            answer = self._answer(logits, skim.mix[0], "gate", 0, length)
            if answer.confidence >= skim.threshold:
                return answer
        return self._read_on(hashes[1:] & (ID_SPACE - 1), weights, logits)

    def _gate_logits(self, sums: list[int], length: int) -> list[float]:
        bias, scale = self._bias, self._scale / sqrt(length or 1)
        if len(sums) == 1:
            return [bias[0], bias[1] + sums[0] * scale]
        return [start + total * scale for start, total in zip(bias, sums, strict=False)]

    def _read_on(self, ids: np.ndarray, weights: bytes, gate_logits: list[float]) -> Prediction | None:
        reader, spec = self._stages.reader, self._read
        if not (spec and reader.takes_whole(len(ids)) and len(reader.spec.passes) == 1):
            return None
        inputs = {"tokens_0": self._stages.tokenizer.rows_of(ids)}
        if reader.spec.head == "guided" and not reader.fits_one_window(len(ids)):
            evidence = Ragged.single(self._gate.single_evidence(weights))
            inputs["evidence_0"] = window_evidence(evidence, evidence.offsets, None, reader.spec.R)
            inputs["gate_logits_0"] = np.array([gate_logits], np.float32)
        own, starts, ends = reader.call_composed(inputs, len(ids))
        share = spec.mix[0] if self._skim else 0.0
        logits = [share * a + spec.mix[-1] * b for a, b in zip(gate_logits, own.tolist()[0], strict=True)]
        answer = self._answer(logits, 1.0, "reader", sum((ends - starts).ravel().tolist()), len(ids))
        return answer if answer.confidence >= spec.threshold else None

    def _answer(self, logits: list[float], weight: float, stage: str, read: int, total: int) -> Prediction:
        labels = self._labels
        if len(labels) == 2:  # the same softmax, without its loops
            lead = weight * (logits[1] - logits[0])
            odds = exp(-abs(lead))
            confidence = 1 / (1 + odds)
            probabilities = [odds * confidence, confidence] if lead > 0 else [confidence, odds * confidence]
            return Prediction(labels[lead > 0], confidence, stage, read, total, labels, probabilities)
        best = max(logits)
        every_odds = [exp(weight * (logit - best)) for logit in logits]
        confidence = 1 / sum(every_odds)
        probabilities = [odds * confidence for odds in every_odds]
        return Prediction(labels[logits.index(best)], confidence, stage, read, total, labels, probabilities)
