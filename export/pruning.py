"""`--max-mb`: a smaller model from a run's, with fewer gate weights and fewer words for the reader."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from toolkit.models.gates import LinearGate
from toolkit.models.model import Model
from toolkit.runtime import Bundle
from toolkit.runtime.bundle import TOKENIZER_FILE
from toolkit.runtime.bundle.manifest import Pruning
from toolkit.training.gate_weights import GateWeights
from toolkit.training.run import GATE_FILE, Run

_READER_SHARES = (1, 1 / 2, 1 / 4, 1 / 8, 1 / 16, 0)  # of its vocabulary
_FEWEST_GATE_BYTES = 2000
_CALIBRATION_BYTES = 1000  # which the manifest has yet to gain


class Candidate(NamedTuple):
    run: Run
    bundle: Bundle


def pruned(run: Run, pruning: Pruning) -> Run:
    """The reader keeps its commonest words, and reads the others as unknown."""
    weights, old = GateWeights.from_bytes(run.files[GATE_FILE]), run.model
    by_use = np.append(
        weights.inventory.keys[: weights.inventory.words], np.array(old.tokenizer.vocabulary, np.int64)
    )
    known = by_use[np.sort(np.unique(by_use, return_index=True)[1])]
    words = np.sort(known[old.tokenizer.rows_of(known) > 0][: pruning.vocabulary])
    tokenizer = msgspec.structs.replace(old.tokenizer, vocabulary=tuple(words.tolist()))
    gate = weights.within(pruning.gate_bytes).gate(tokenizer)
    spec = msgspec.structs.replace(old.spec, gate=gate.spec, reader=old.spec.reader if len(words) else None)
    model = Model(spec, tokenizer).eval()
    assert isinstance(model.gate, LinearGate) and old.spec.gate is not None
    model.gate.load_arrays(gate.arrays)
    if model.reader:
        state = old.required_reader().state_dict()
        state["embedding.weight"] = state["embedding.weight"][np.append([0], old.tokenizer.rows_of(words))]
        for name in [
            name for name in state if name.endswith("evidence_unit")
        ]:  # it counts in the table's steps
            state[name] = state[name] * (old.spec.gate.scale / gate.spec.scale)
        model.reader.load_state_dict(state)
    stages = (
        run.info.stages if model.reader else (msgspec.structs.replace(run.info.stages[0], threshold=0.0),)
    )
    info = msgspec.structs.replace(run.info, model=spec, stages=stages)
    return run._replace(
        info=info, model=model, files=run.files | {TOKENIZER_FILE: msgspec.json.encode(tokenizer)}
    )


def fitting_candidates(
    run: Run, most_bytes: int, build: Callable[[Run], Bundle], needs_reader: bool
) -> Iterator[Candidate]:
    """For each size of reader that leaves room for a gate, the largest gate that fits."""
    words = len(run.model.tokenizer.vocabulary)
    for vocabulary in dict.fromkeys(int(words * share) for share in _READER_SHARES):
        gate_bytes = most_bytes
        while gate_bytes >= _FEWEST_GATE_BYTES and (vocabulary or not needs_reader):
            pruning = Pruning(gate_bytes=gate_bytes, vocabulary=vocabulary)
            smaller = pruned(run, pruning)
            bundle = build(smaller).changed(pruning=pruning)
            if (excess := bundle.size_bytes + _CALIBRATION_BYTES - most_bytes) <= 0:
                yield Candidate(smaller, bundle)
                break
            assert isinstance(smaller.model.gate, LinearGate)
            used = sum(array.nbytes for array in smaller.model.gate.arrays().values())
            gate_bytes = min(gate_bytes, used) - excess - _FEWEST_GATE_BYTES // 2
