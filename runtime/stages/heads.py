"""What each kind of shuttle head asks of the control loop. Its jump rule and its stop rule are in its graph."""

import numpy as np

from toolkit.runtime.bundle.manifest import HeadKind, ReaderSpec
from toolkit.runtime.core.kernel import window_sums
from toolkit.runtime.core.tokenizer import Encoded
from toolkit.runtime.ragged import Arrays, offsets_of


class Head:
    """No head at all: one window holds the whole text."""

    picks_first_window = False

    def guidance(self, batch: Encoded, units: np.ndarray | None, reader: ReaderSpec) -> Arrays:
        """What it needs besides the tokens. `units` gives the first token of each sentence, if it moves by them."""
        return {}

    def opening(self, first: np.ndarray, last: np.ndarray, reader: ReaderSpec) -> Arrays:
        """Its inputs before any move, from each text's bounds [text, 1] in units."""
        return {"start": first, "end": last}


class PaperHead(Head):
    def opening(self, first: np.ndarray, last: np.ndarray, reader: ReaderSpec) -> Arrays:
        bounds = {"first": first, "last": last, "window": np.array([reader.R], np.int32)}
        return bounds | {"start": first, "end": np.minimum(first + reader.R, last)}


class GuidedHead(PaperHead):
    """It picks the first window too, from an empty one."""

    picks_first_window = True

    def guidance(self, batch: Encoded, units: np.ndarray | None, reader: ReaderSpec) -> Arrays:
        assert batch.evidence is not None and batch.gate_logits is not None
        by_unit = (
            batch.evidence.values if units is None else np.diff(offsets_of(batch.evidence.values)[units])
        )
        evidence = window_sums(by_unit, batch.units.offsets, reader.R)
        return {"evidence": evidence, "gate_logits": batch.gate_logits.astype(np.float32)}

    def opening(self, first: np.ndarray, last: np.ndarray, reader: ReaderSpec) -> Arrays:
        trail = (first - reader.R).repeat(max(reader.N, 1), axis=1)  # it starts out of the text's reach
        return super().opening(first, last, reader) | {"end": first, "trail": trail, "unread": last - first}


HEADS: dict[HeadKind | None, Head] = {None: Head(), "paper": PaperHead(), "guided": GuidedHead()}
