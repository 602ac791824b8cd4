"""Arbitrary texts and damaged tables. `.ci/run` also runs these on a build that checks every index."""

import contextlib

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import ANY_TEXT
from tiny_gate import KNOWN, TinyGate, router_of

from toolkit.runtime.bundle.manifest import StageSpec
from toolkit.runtime.core.gate import GateSpec, NgramGate
from toolkit.runtime.core.kernel import Decision, window_sums
from toolkit.runtime.core.scheme import SCHEME, Scheme
from toolkit.runtime.core.tokenizer import Tokenizer

# Cython cannot raise from a function that runs without the GIL, so it reports a bad index this way.
pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")

GATES = [TinyGate(classes).gate for classes in (2, 9)] + [TinyGate(9, sparse=True).gate]
CODE_POINTS = st.lists(
    st.integers(0, 0x10FFFF) | st.integers(0xD7F0, 0xE010) | st.integers(0, 0x400), max_size=40
)
TEXTS = st.one_of(
    ANY_TEXT,
    CODE_POINTS.map(lambda points: "".join(map(chr, points))),
    st.lists(st.sampled_from([*KNOWN, "invoce", "é" * 24, "x" * 25, "ﷺ", "ab"])).map(" ".join),
)
NUMBERS = st.sampled_from([0, 1, 2, 3, 5, 8, 21, 32, 53, 64, 2**15, 2**31 - 1, 2**53 - 1])


def use(gate, texts):
    found = router_of(gate).classify(texts)
    encoded, pieces = gate.encode(texts), gate.pieces(texts)
    assert [answer.tokens_total for answer in found] == encoded.tokens.lengths.tolist()
    assert len(gate.logits(texts)) == pieces.rows == len(texts)
    for text, count in zip(texts, encoded.tokens.lengths, strict=True):
        assert len(gate.scorer.parts(text, np.ones(len(gate.spec.bias)))[0]) == count
    assert all(sum(answer.probabilities) == pytest.approx(1) for answer in found)


@settings(max_examples=200)
@given(
    st.lists(TEXTS, max_size=4), st.sampled_from(GATES), st.sampled_from(["word", "character", "sentence"])
)
def test_any_text_gets_an_answer(texts, gate, unit):
    use(gate if unit == "word" else NgramGate(gate.spec, gate.arrays, TOKENIZERS[unit]), texts)


TOKENIZERS = {unit: Tokenizer(unit=unit) for unit in ("character", "sentence")}


@pytest.mark.parametrize("unit", ["a ", "a.", "東", "ﷺ", "abcdefghijklmnopqrstuvwx ", "\u0301", "x"])
def test_a_text_that_fills_its_scratch_to_the_brim(unit):
    spec = msgspec.structs.replace(GATES[1].spec, ngrams=8)
    for count in (127, 128, 129, 255, 256, 257, 410, 2047):
        use(NgramGate(spec, GATES[1].arrays, GATES[1].tokenizer), [unit * (count // len(unit.encode()) * 2)])


@settings(max_examples=300)
@given(st.data(), st.sampled_from(GATES), TEXTS)
def test_damaged_tables_are_refused_or_harmless(data, gate, text):
    stored = bytearray(b"".join(x.tobytes() + bytes(-x.nbytes % 64) for x in gate.arrays.values()))
    for place in data.draw(st.lists(st.integers(0, len(stored) - 1), max_size=30)):
        stored[place] = data.draw(st.sampled_from([0, 1, 0x7F, 0x80, 0xFF]))
    sizes = [name for name, value in msgspec.to_builtins(gate.spec).items() if isinstance(value, int)]
    changes = data.draw(st.dictionaries(st.sampled_from(sizes), NUMBERS, max_size=2))
    try:
        spec = msgspec.convert(msgspec.to_builtins(gate.spec) | changes, GateSpec)
        damaged = NgramGate(
            spec,
            spec.arrays_in(bytes(stored[: data.draw(st.sampled_from([None, None, -70]))])),
            gate.tokenizer,
        )
    except (KeyError, ValueError, msgspec.ValidationError):
        return
    use(damaged, [text, "my invoce is invoicing"])


@given(st.dictionaries(st.sampled_from(["key_bits", "base", "shift"]), NUMBERS), NUMBERS, TEXTS)
def test_any_scheme_is_refused_or_harmless(changes, link, text):
    with contextlib.suppress(ValueError, msgspec.ValidationError):
        scheme = msgspec.convert(
            msgspec.to_builtins(SCHEME) | changes | {"links": [[link, link]] * 2}, Scheme
        )
        use(NgramGate(GATES[0].spec, GATES[0].arrays, Tokenizer(unit="word", scheme=scheme)), [text])


@pytest.mark.parametrize("offsets", [[], [1, 3], [0, 2], [0, 9, 3], [0, -1, 3]])
def test_offsets_that_do_not_divide_their_values_are_refused(offsets):
    with pytest.raises(ValueError, match="offsets"):
        window_sums(np.arange(3), np.array(offsets), 2)
    with pytest.raises(ValueError, match="offsets"):
        GATES[0].tokenizer.cutter.ngram_keys(np.arange(3), np.array(offsets), 2)


def test_scores_of_different_shapes_are_refused():
    with pytest.raises(ValueError, match="disagree"):
        Decision(StageSpec(name="reader", mix=(1.0, 1.0)), ()).weigh(
            [np.zeros((3, 2)), np.zeros((2, 2))], None, None
        )
