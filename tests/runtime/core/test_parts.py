"""Each token's part of the gate's logits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import ANY_TEXT
from tiny_gate import KNOWN, TinyGate

GATES = [TinyGate(2), TinyGate(5), TinyGate(9), TinyGate(9, sparse=True)]
TEXTS = ANY_TEXT | st.lists(st.sampled_from([*KNOWN, "invoce", "invoicing", "voice", "zzz", "."])).map(
    " ".join
)


@given(st.sampled_from(GATES), TEXTS, st.integers(0, 99))
def test_the_parts_add_up_to_the_logits(tiny, text, seed):
    direction = np.random.default_rng(seed).normal(size=len(tiny.bias))
    parts, _ = tiny.gate.scorer.parts(text, direction)
    assert parts.sum() == pytest.approx((tiny.gate.logits([text])[0] - tiny.bias) @ direction, abs=1e-6)


def test_a_pair_is_shared_by_its_words_and_sub_words_belong_to_their_own():
    tiny = GATES[1]
    parts, known = tiny.gate.scorer.parts("zzz my parcel invoicing", np.eye(5)[3])
    pair, pieces = tiny.row("my parcel") / 2, tiny.rows_of_pieces("invoicing")
    wanted = [0, (tiny.row("my") + pair)[3], (tiny.row("parcel") + pair)[3], pieces[3]]
    assert pieces[3] and parts == pytest.approx(np.array(wanted) * 0.01 / 2)
    assert known.tolist() == [False, True, True, False]
