"""The short cut for one text at a time, where the fixed cost of each array operation is nearly all the cost.

It serves the default kind of model, and the parity check holds it to the same reference as the batch path.
"""

from collections.abc import Sequence
from math import exp
from operator import add

import numpy as np

from toolkit.runtime.manifest import StageSpec
from toolkit.runtime.ngrams import NgramGate, evidence_in
from toolkit.runtime.passes import window_evidence
from toolkit.runtime.prediction import Prediction
from toolkit.runtime.ragged import Ragged
from toolkit.runtime.stages import Stages
from toolkit.runtime.tokenizer import word_ids


class ShortCut:
    """Follows one plan: the cascade, or a single stage."""

    def __init__(self, stages: Stages, gate: NgramGate, plan: Sequence[StageSpec]) -> None:
        by_name = {spec.name: spec for spec in plan}
        self._stages, self._gate, self._labels = stages, gate, stages.bundle.manifest.labels
        self._skim, self._read = by_name.get("gate"), by_name.get("reader")

    @classmethod
    def of(cls, stages: Stages, plan: Sequence[StageSpec]) -> "ShortCut | None":
        usual = stages.tokenizer.unit == "word" and plan[0].name != "teacher"
        return cls(stages, stages.ngram_gate, plan) if usual and stages.ngram_gate else None

    def predict(self, text: str) -> Prediction | None:
        """None if the text needs the batch path after all."""
        ids, skim, gate = word_ids(text), self._skim, self._gate
        contributions = None
        if skim:
            if type(ids) is list:
                logits = gate.short_logits(ids)
            else:
                contributions = gate.contributions(Ragged.single(np.asarray(ids)))
                logits = gate.single_logits(np.add.reduce(contributions, 0, np.int64).tolist(), len(ids))
            answer = self._answer(logits, skim.mix[0], "gate", 0, len(ids))
            if answer.confidence >= skim.threshold:
                return answer

        reader, spec = self._stages.reader, self._read
        if not (spec and reader.takes_whole(len(ids)) and len(reader.spec.passes) == 1):
            return None
        tokens = Ragged.single(np.asarray(ids))
        inputs = {"tokens_0": self._stages.tokenizer.rows_of(tokens.values)}
        if reader.spec.head == "guided" and not reader.fits_one_window(len(ids)):
            evidence = evidence_in(gate.contributions(tokens) if contributions is None else contributions)
            inputs["evidence_0"] = window_evidence(
                tokens.holding(evidence), tokens.offsets, None, reader.spec.R
            )
        read_logits, starts, ends = reader.call_composed(inputs, len(ids))
        mixed = [spec.mix[-1] * logit for logit in read_logits.tolist()[0]]
        if skim:
            mixed = list(map(add, mixed, [spec.mix[0] * logit for logit in logits]))
        answer = self._answer(mixed, 1.0, "reader", sum((ends - starts).ravel().tolist()), len(ids))
        return answer if answer.confidence >= spec.threshold else None

    def _answer(self, logits: list[float], weight: float, stage: str, read: int, total: int) -> Prediction:
        best = max(logits)
        odds = [exp(weight * (logit - best)) for logit in logits]
        confidence, labels = 1 / sum(odds), self._labels
        probabilities = [odd * confidence for odd in odds]
        return Prediction(labels[logits.index(best)], confidence, stage, read, total, labels, probabilities)
