"""The short cuts for one text give what the batch path gives."""

import pickle

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from samples import ANY_TEXT, STORED, python, without

from toolkit.data import generate_sample
from toolkit.runtime import Classifier, hashing, tokenizer
from toolkit.runtime.manifest import GateSpec
from toolkit.runtime.ngrams import NgramGate


def plain_sums(gate, data):
    hashes = hashing.hash_tokens(data)[0]
    return [*gate.single_sums(gate.single_weights(hashes), len(hashes) - 1), len(hashes) - 1]


def compiled_sums(gate, data):
    pytest.importorskip("numba")
    from toolkit.runtime.jit import sums_and_length

    return sums_and_length(data, hashing.PAIR_VALUES, gate.table)


@pytest.mark.parametrize("sums", [plain_sums, compiled_sums])
@given(text=ANY_TEXT, classes=st.sampled_from([2, 3, 4, 13]), least=st.sampled_from([-128, 127]))
@example(text="a " * 128, classes=2, least=127)
@example(text="a " * 129, classes=4, least=127)
def test_a_single_texts_sums_are_exact(sums, text, classes, least):
    table = np.random.default_rng(0).integers(least, 128, 256 * classes, np.int8)
    gate = NgramGate(GateSpec(kind="ngram", buckets=256, bias=(0.0,) * classes), table)
    tokens = tokenizer.encode_words([text])
    wanted = [*gate.contributions(tokens).sums(np.int64)[0], len(tokens.values)]
    assert sums(gate, tokenizer.opened_bytes(text)) == wanted


def test_jit_changes_no_answer_and_spares_the_gates_texts_all_array_work(monkeypatch):
    pytest.importorskip("numba")
    texts = ["", *generate_sample(100, seed=3).texts]
    wanted = list(map(Classifier.load(STORED / "bundle").predict, texts))
    compiled = pickle.loads(pickle.dumps(Classifier.load(STORED / "bundle", jit=True)))
    hashed = []
    monkeypatch.setattr(
        "toolkit.runtime.single.hash_tokens", lambda data: hashed.append(data) or hashing.hash_tokens(data)
    )
    assert list(map(compiled.predict, texts)) == wanted
    assert 0 < len(hashed) == sum(p.stage == "reader" for p in wanted) < len(texts)


def test_only_jit_needs_numba_and_it_says_how_to_install_it():
    code = without("numba") + (
        "from toolkit.runtime import Classifier\n"
        f"print(Classifier.load({str(STORED / 'bundle')!r}).predict('x', 'gate').stage)\n"
        f"Classifier.load({str(STORED / 'bundle')!r}, jit=True)"
    )
    done = python("-c", code)
    assert done.stdout == "gate\n" and "pip install '.[jit]'" in done.stderr
