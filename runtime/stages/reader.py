"""The control loop: read a window, ask the head where to go, repeat. The jump rule is in the head's graph."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from toolkit.runtime.backends import Backend, Workspace
from toolkit.runtime.bundle.manifest import Manifest, PassSpec
from toolkit.runtime.core.gate import NgramGate
from toolkit.runtime.core.tokenizer import Encoded, Tokenizer
from toolkit.runtime.question import Item
from toolkit.runtime.ragged import Arrays
from toolkit.runtime.stages import passes
from toolkit.runtime.stages.base import Scored, stack_logits
from toolkit.runtime.stages.heads import HEADS
from toolkit.runtime.stages.passes import Windows

_COMPOSED_TOKENS = 4096  # past this, the Python loop's fixed-size calls keep memory flat
_FEW_TEXTS = 4  # so few are quicker one by one, in the composed graph


class Reading(NamedTuple):
    logits: np.ndarray
    passes: list[Windows]
    state: np.ndarray | None = None  # the last pass's, if it was asked for

    @property
    def windows(self) -> Windows:
        return self.passes[0] if len(self.passes) == 1 else Windows.join(self.passes)


class Reader:
    def __init__(
        self,
        manifest: Manifest,
        tokenizer: Tokenizer,
        encoder: Tokenizer | NgramGate,
        backend: Backend,
        composed: bool,
    ) -> None:
        self.spec, self._graphs = manifest.required_reader(), manifest.graphs
        self._head = HEADS[self.spec.head]
        self._tokenizer, self._backend, self.encode = tokenizer, backend, encoder.encode
        self._composed = composed and "loop" in manifest.graphs

    def score(self, items: list[Item]) -> Scored:
        if self._composed and 1 < len(items) <= _FEW_TEXTS:
            logits, totals, read, _ = zip(*(self.score([item]) for item in items), strict=True)
            return Scored(stack_logits(logits), [*chain(*totals)], [*chain(*read)])
        batch = self.encode(items)
        if self.can_compose(batch):
            found, *spans = self._call_composed(batch)
            total = len(batch.tokens.values)
            sums = [sum(places.ravel().tolist()) for places in spans]
            read_in_all = sum(sums[1::2]) - sum(sums[::2]) if spans else total * len(self.spec.passes)
            return Scored(found, (total,), (read_in_all,))
        reading = self.read(batch)
        return Scored(reading.logits, batch.tokens.lengths.tolist(), reading.windows.tokens_read.tolist())

    def can_compose(self, batch: Encoded) -> bool:
        """Whether there is a composed graph, and this is one text that suits it."""
        if not self._composed or batch.rows > 1:
            return False
        tokens, windowed = len(batch.tokens.values), self.spec.head is not None and batch.sentences is None
        query_fits = batch.query is None or 0 < len(batch.query.values) <= _COMPOSED_TOKENS
        return query_fits and tokens > 0 and (windowed or tokens <= _COMPOSED_TOKENS)

    def _call_composed(self, batch: Encoded) -> list[np.ndarray]:
        """The logits, then each pass's window starts and ends unless it reads everything."""
        whole = len(batch.units.values) <= self.spec.R and "whole" in self._graphs  # there is no move to make
        graph, head = ("whole", HEADS[None]) if whole else ("loop", self._head)
        inputs, wanted = self._task_inputs(batch), self._graphs[graph].inputs
        if batch.query is not None:
            inputs["query"] = self._tokenizer.rows_of(batch.query.values)
        for index, walk in enumerate(self.spec.passes):
            for name, array in passes.text_inputs(batch, self._tokenizer, walk, head, self.spec).items():
                if (numbered := f"{name}_{index}") in wanted:
                    inputs[numbered] = array
        return self._backend.call(graph, inputs)

    def read_quickest(self, batch: Encoded) -> Reading:
        """In one call of the composed graph where that can be, as `score` does."""
        if not self.can_compose(batch):
            return self.read(batch)
        logits, *spans = self._call_composed(batch)
        spans = spans or [*batch.tokens.offsets[:, None, None]] * len(self.spec.passes)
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
        move = walk.head if batch.units.lengths.max() > self.spec.R else None  # or one window holds each text
        head = self._head if move else HEADS[None]
        inputs = passes.text_inputs(batch, self._tokenizer, walk, head, self.spec)
        inputs |= passes.opening_inputs(batch, head, self.spec)
        space.put(_readable(inputs))
        start, end = inputs["start"], inputs["end"]
        if move and head.picks_first_window:
            space.plan_rows(None)
            space.run(move)
            start, end = space.get("start", "end")
        starts, ends = [], []
        for shuttles_left in range(self.spec.N if move else 0, -1, -1):
            starts.append(passes.in_tokens(start, inputs))
            ends.append(passes.in_tokens(end, inputs))
            self.read_window(space, walk, (ends[-1] - starts[-1])[:, 0])
            if move is None or not shuttles_left:
                break
            space.plan_rows(np.sign(end - start)[:, 0])
            space.run(move)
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
