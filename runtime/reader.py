"""The control loop: read a window, ask the head where to go, repeat. The jump rule is in the head's graph."""

from typing import NamedTuple

import msgspec
import numpy as np

from toolkit.runtime import passes
from toolkit.runtime.backends import Backend, Workspace
from toolkit.runtime.encoding import Encoded, Tokenizer
from toolkit.runtime.manifest import Manifest, PassSpec
from toolkit.runtime.passes import Arrays, Windows

_COMPOSED_TOKENS = 4096  # past this, the Python loop's fixed-size calls keep memory flat


class Reading(NamedTuple):
    logits: np.ndarray
    passes: list[Windows]
    state: np.ndarray | None = None  # the last pass's, if it was asked for

    @property
    def windows(self) -> Windows:
        return self.passes[0] if len(self.passes) == 1 else Windows.join(self.passes)


class Reader:
    def __init__(self, manifest: Manifest, tokenizer: Tokenizer, backend: Backend, composed: bool) -> None:
        self.spec = manifest.reader
        self._tokenizer = tokenizer
        self._backend = backend
        self._graphs = manifest.graphs
        self.composed = composed and "loop" in manifest.graphs

    def takes_whole(self, tokens: int) -> bool:
        """Whether there is a composed graph, and it suits a text of this length."""
        windowed = self.spec.head is not None and self._tokenizer.unit != "sentence"
        return self.composed and tokens > 0 and (windowed or tokens <= _COMPOSED_TOKENS)

    def can_compose(self, batch: Encoded) -> bool:
        query_fits = batch.query is None or 0 < len(batch.query.values) <= _COMPOSED_TOKENS
        return batch.rows == 1 and query_fits and self.takes_whole(len(batch.tokens.values))

    def fits_one_window(self, units: int) -> bool:
        """Then there is no move to make."""
        return units <= self.spec.R

    def call_composed(self, inputs: Arrays, units: int) -> list[np.ndarray]:
        """The logits, then each pass's window starts and ends."""
        graph = "whole" if self.fits_one_window(units) and "whole" in self._graphs else "loop"
        wanted = self._graphs[graph].inputs
        return self._backend.call(graph, {name: array for name, array in inputs.items() if name in wanted})

    def read_composed(self, batch: Encoded) -> Reading:
        """The whole text in one graph call."""
        inputs = self._task_inputs(batch)
        if batch.query is not None:
            inputs["query"] = self._tokenizer.rows_of(batch.query.values)
        for index, walk in enumerate(self.spec.passes):
            for name, array in passes.text_inputs(batch, self._tokenizer, walk, self.spec).items():
                inputs[f"{name}_{index}"] = array
        logits, *spans = self.call_composed(inputs, len(batch.units.values))
        windows = [
            passes.windows_in_text(spans[2 * index].T, spans[2 * index + 1].T, batch.tokens, walk)
            for index, walk in enumerate(self.spec.passes)
        ]
        return Reading(logits, windows)

    def read(self, batch: Encoded, with_state: bool = False) -> Reading:
        """The Python loop over the cell and the head."""
        windows: list[Windows] = []
        answer_inputs = self._task_inputs(batch)
        with self._backend.workspace() as space:
            for walk in self.spec.passes:
                if windows:  # the second pass needs the name `state` for itself
                    answer_inputs["earlier_state"] = space.get("state")[0]
                windows.append(self._walk(space, batch, walk))
            space.put(answer_inputs)
            space.run("answer")
            logits, *state = space.get("logits", *["state"] * with_state)
            return Reading(logits, windows, *state)

    def _task_inputs(self, batch: Encoded) -> Arrays:
        return {} if batch.candidates is None else self._tokenizer.candidate_inputs(batch.candidates)

    def _walk(self, space: Workspace, batch: Encoded, walk: PassSpec) -> Windows:
        space.put({"state": passes.initial_state(self.spec, batch.rows)})
        if walk.prefix and batch.query is not None:
            prefix = passes.prefix_inputs(batch.query, self._tokenizer, batch.sentences is not None)
            space.put(_readable(prefix))
            self.read_window(space, walk, batch.query.lengths)
        inputs = passes.text_inputs(batch, self._tokenizer, walk, self.spec)
        if self.fits_one_window(batch.units.lengths.max()):
            walk = msgspec.structs.replace(walk, head=None)
        inputs |= passes.opening_inputs(batch, walk, self.spec)
        space.put(_readable(inputs))
        start, end = inputs["start"], inputs["end"]
        if self.spec.head == "guided" and walk.head:
            space.plan_rows(None)
            space.run(walk.head)
            start, end = space.get("start", "end")
        starts, ends = [], []
        for shuttles_left in range(self.spec.N if walk.head else 0, -1, -1):
            starts.append(passes.in_tokens(start, inputs))
            ends.append(passes.in_tokens(end, inputs))
            self.read_window(space, walk, (ends[-1] - starts[-1])[:, 0])
            if walk.head is None or not shuttles_left:
                break
            space.plan_rows(np.sign(end - start)[:, 0])
            space.run(walk.head)
            start, end = space.get("start", "end")
            if (start == end).all():
                break
        space.plan_rows(None)
        return passes.windows_in_text(np.hstack(starts), np.hstack(ends), batch.tokens, walk)

    def read_window(self, space: Workspace, walk: PassSpec, counts: np.ndarray) -> None:
        """Feed the cell each row's current window, of `counts` tokens, in as many calls as that takes."""
        for skip in range(0, counts.max(), self.spec.width):
            space.plan_rows(np.minimum(np.maximum(counts - skip, 0), self.spec.width))
            space.put({"skip": np.array([skip], np.int32)})
            space.run(walk.cell)


def _readable(inputs: Arrays) -> Arrays:
    """The cell looks at a token even for a row that reads none, so there must be one."""
    return inputs if len(inputs["tokens"]) else inputs | {"tokens": np.zeros(1, np.int32)}
