"""The runtime's promises. The `stored` bundle lets them run where there is no PyTorch."""

import gc
import pickle
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from samples import STORED, R, python, questions, text_of, without

from toolkit.data import generate_sample
from toolkit.runtime import Classifier, InputError, Question, ToolkitError, inputs

LENGTHS = (0, 1, R - 1, R, R + 1, 40, 300, 6000)
TEXTS = [text_of(length, seed) for length in LENGTHS for seed in (0, 1)] + generate_sample(30, seed=4).texts
MODELS = [("stored", "int8"), ("guided", "fp32")] + [
    (kind, "int8") for kind in ("guided", "paper", "bijump", "lstm", "sentences", "characters", "decision")
]


@pytest.fixture
def stored():
    with Classifier.load(STORED / "bundle") as classifier:
        yield classifier


def assert_same(found, wanted):
    assert len(found) == len(wanted)
    for a, b in zip(found, wanted, strict=True):
        assert (a.label, a.stage, a.tokens_read, a.tokens_total) == (
            b.label,
            b.stage,
            b.tokens_read,
            b.tokens_total,
        )
        assert a.probabilities == pytest.approx(b.probabilities, abs=1e-5)


@pytest.mark.parametrize("stage", ["cascade", "reader"])
@pytest.mark.parametrize(("kind", "precision"), MODELS)
def test_an_answer_does_not_depend_on_its_batch_its_place_or_the_thread(bundle_of, kind, precision, stage):
    classifier = Classifier.load(bundle_of(kind, precision), threads=2)
    alone = [classifier.predict(text, stage) for text in TEXTS]
    order = random.Random(0).sample(range(len(TEXTS)), len(TEXTS))
    assert_same(classifier.predict_batch([TEXTS[i] for i in order], stage), [alone[i] for i in order])
    with ThreadPoolExecutor(4) as pool:
        fives = pool.map(
            lambda at: classifier.predict_batch(TEXTS[at : at + 5], stage), range(0, len(TEXTS), 5)
        )
    assert_same([p for part in fives for p in part], alone)


@pytest.mark.parametrize("kind", ["stored", "paper"])
def test_int8_state_is_the_same_to_the_bit_in_any_batch(bundle_of, kind):
    stages = Classifier.load(bundle_of(kind)).stages

    def states(texts):
        return stages.reader.read(stages.reader.encode(texts), with_state=True).state

    assert np.array_equal(states(TEXTS), np.vstack([states([text]) for text in TEXTS]))


def test_cloze_answers_are_among_each_questions_own_candidates(bundle_of):
    classifier = Classifier.load(bundle_of("cloze"))
    asked = [*questions(20, seed=5), Question((), "XXXXX", ("a", "b")), Question(("", "Hi."), "", ("only",))]
    found = classifier.predict_batch(asked)
    assert_same(found, [classifier.predict(question) for question in asked])
    assert all(
        list(p.scores) == list(q.candidates) and sum(p.probabilities) == pytest.approx(1)
        for p, q in zip(found, asked, strict=True)
    )
    with pytest.raises(InputError, match="takes a Question"):
        classifier.predict("a text")


@pytest.mark.parametrize("text", ["", " \n\t", "😀😀", "zzzqq xxyyk", "\ud800"])
def test_texts_with_nothing_known_in_them_get_an_answer(stored, text):
    for stage in ("cascade", "gate", "reader"):
        found = stored.predict(text, stage)
        assert sum(found.scores.values()) == pytest.approx(1)
        assert found.confidence == found.scores[found.label] == found.top(1)[0][1] < 0.9


def test_a_text_of_a_million_characters_is_read_in_windows_up_to_its_end(stored):
    filler = "Thank you for being so patient. " * 40_000
    found = stored.explain(filler + "There is a problem with my invoice.")
    assert found.prediction.tokens_total == 280_008
    assert len(found.windows) <= stored.bundle.manifest.reader.N + 1
    assert found.windows[0][1] == found.prediction.tokens_total


def test_one_huge_text_pads_no_other(stored):
    parts = stored.batches(["short"] * 50 + ["word " * 100_000] + ["short"] * 50)
    assert [len(part) for part in parts] == [50, 1, 50]


def test_only_a_batch_that_is_worth_it_is_shared_between_threads():
    classifier, texts = Classifier.load(STORED / "bundle", threads=2), ["word " * 20] * 256
    assert [len(classifier.batches(texts, stage)) for stage in ("gate", "reader")] == [1, 2]


def test_explain_agrees_with_the_reader(stored):
    found = stored.explain(TEXTS[-1])
    assert sum(end - start for start, end in found.windows) == found.reader.tokens_read > 0
    assert "".join(text for text, _ in found.stretches()) == TEXTS[-1]


def test_r_and_n_can_be_overridden():
    windows = Classifier.load(STORED / "bundle", R=3, N=6).explain("unknown " * 100).windows
    assert [end - start for start, end in windows] == [3] * 7
    with pytest.raises(InputError, match="Bad R or N"):
        Classifier.load(STORED / "bundle", R=0)


def test_bad_input_gets_a_documented_error(stored, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_BATCH", 3)
    for call, message in [
        (lambda: stored.predict(None), "not NoneType"),
        (lambda: stored.predict(b"bytes"), "not bytes"),
        (lambda: stored.predict("x" * (inputs.MAX_CHARACTERS + 1)), "the limit is 10,000,000"),
        (lambda: stored.predict_batch("one text"), "use predict"),
        (lambda: stored.predict_batch(["fine", float("nan")]), "Item 1 .* not float"),
        (lambda: stored.predict_batch(["a"] * 4), "the limit is 3"),
        (lambda: stored.predict("a", "teacher"), "no stage 'teacher'"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    assert stored.predict_batch([]) == []
    assert len(stored.predict_batch(text for text in ("a", "b"))) == 2


def test_a_column_is_a_batch_and_a_table_is_not(stored):
    pd, pa = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    table = {"text": TEXTS[-3:]}
    for column in (pd.Series(TEXTS[-3:], index=[7, 2, 5]), np.array(TEXTS[-3:]), pa.table(table)["text"]):
        assert stored.predict_batch(column) == stored.predict_batch(TEXTS[-3:])
    for whole in (table, pd.DataFrame(table), pa.table(table)):
        with pytest.raises(InputError, match=f"not a whole {type(whole).__name__}"):
            stored.predict_batch(whole)


@pytest.mark.parametrize("backend", ["cuda", "tensorrt", "ort-tensorrt", "CPU "])
def test_a_backend_that_cannot_run_the_bundle_fails_rather_than_fall_back(backend):
    with pytest.raises(ToolkitError):
        Classifier.load(STORED / "bundle", backend=backend)


def test_it_pickles_with_its_settings_and_closes():
    with Classifier.load(STORED / "bundle", threads=2, R=5) as classifier:
        wanted, copy = classifier.predict_batch(TEXTS, "reader"), pickle.loads(pickle.dumps(classifier))
    assert copy.predict_batch(TEXTS, "reader") == pickle.loads(pickle.dumps(wanted))
    with pytest.raises(InputError, match="closed"):
        classifier.predict("text")


def test_calls_leave_no_objects_behind(stored):
    def blocks_after(seeds):
        for seed in seeds:
            stored.predict(text_of(seed % 90, seed), "reader")
            stored.predict_batch([text_of(20, seed), *"abcd"])
        gc.collect()
        return sys.getallocatedblocks()

    # Caches fill at first. A leak of one object a call would add 1,000 in every round.
    rounds = [blocks_after(range(start, start + 500)) for start in range(0, 2000, 500)]
    assert np.diff(rounds).min() < 100


def test_the_runtime_needs_no_training_library():
    code = without("torch", "onnx", "scipy", "pyarrow", "typer", "rich") + (
        "from toolkit.runtime import Classifier\n"
        f"print(Classifier.load({str(STORED / 'bundle')!r}).predict('x', 'reader').stage)"
    )
    assert python("-c", code).stdout == "reader\n"
