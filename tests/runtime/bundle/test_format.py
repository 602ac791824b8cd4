"""docs/bundle-format.md is enough: a runtime that is written from it gives the toolkit's answers."""

import json
import random

import msgspec
import pytest
import spec_runtime
from hypothesis import given
from msgspec.structs import replace
from samples import ANY_TEXT, KINDS, ROOT, STORED, python, questions, stems, text_of, without

from toolkit.data import Dataset, Question, generate_sample
from toolkit.runtime import Bundle, Classifier
from toolkit.runtime.core.tokenizer import Tokenizer

pytest_plugins = ["standins.fixtures"]


def misspelt(text, rng):
    at = rng.randrange(len(text) - 1)
    a, b = text[at : at + 2]
    return text[:at] + rng.choice([b + a, b, a + a + b, "q" + b, a + "é" + b]) + text[at + 2 :]


def texts():
    rng, plain = random.Random(0), generate_sample(30, seed=3).texts + stems(10, "abcdefgh").texts
    odd = ["", "qzxv wvkj", "... qzxv!", "İnvoice’s “ﬁne”. (Not 日本!) ไทย\nno 12ab", " ".join(plain)]
    return [
        *plain,
        *(misspelt(misspelt(text, rng), rng) for text in plain),
        *odd,
        *map(text_of, range(1, 20)),
    ]


def varied_questions():
    """With names, with other words beside them or in their place, and with more names than slots."""
    others = [("Ann", "said", "day"), ("ann", "bob", "said"), ("Ann", *text_of(40).title().split())]
    asked = [
        Question(q.passage, f"Ann {q.query}", tuple(sorted({*own}))) for own in others for q in questions(3)
    ]
    return questions(20) + asked


def check(bundle, folder, items):
    """Gives the toolkit's predictions."""
    bundle.save(folder / "bundle")
    runtime, wanted = spec_runtime.Runtime(folder / "bundle"), Classifier(bundle, "cpu").predict_batch(items)
    for item, prediction in zip(items, wanted, strict=True):
        found = runtime.classify(msgspec.to_builtins(item))
        assert found.pop("probabilities") == pytest.approx(prediction.probabilities, abs=1e-4), item
        assert found == {key: prediction.to_dict()[key] for key in found}, item
    return wanted


def with_thresholds(bundle, threshold):
    return bundle.changed(
        stages=tuple(replace(stage, threshold=threshold) for stage in bundle.manifest.stages)
    )


@pytest.mark.parametrize(
    ("kind", "precision", "target"), [*((kind, "int8", "cpu") for kind in KINDS), ("guided", "fp32", "gpu")]
)
def test_every_kind_of_model(bundle_of, tmp_path, kind, precision, target):
    bundle, items = (
        Bundle.load(bundle_of(kind, precision, target)),
        varied_questions() if kind == "cloze" else texts(),
    )
    check(bundle, tmp_path, items)
    assert {p.stage for p in check(with_thresholds(bundle, 2), tmp_path, items)} == {"reader"}


@pytest.mark.parametrize("kind", ["guided", "several", "decision"])
def test_abstaining(bundle_of, tmp_path, kind):
    bundle, reasons = with_thresholds(Bundle.load(bundle_of(kind)), 0.7), set()
    for intercept in range(-8, 5, 2):
        weights = (0.5, -1, -0.7, 0.2, 0.4, -0.3, 0.6, intercept)
        stages = tuple(replace(stage, assurance=weights) for stage in bundle.manifest.stages)
        reasons |= {p.reason for p in check(bundle.changed(stages=stages), tmp_path, texts()[30:90])}
    assert reasons == {None, "empty", "unfamiliar", "unsure"}


@pytest.mark.parametrize("table", ["subwords", "entries"])
def test_gates_with_sub_words_and_with_a_sparse_table(tmp_path, monkeypatch, table):
    pytest.importorskip("torch")
    from toolkit.export import export
    from toolkit.training import regression, train

    monkeypatch.setattr(regression, "_MOST_DENSE_WEIGHTS", 10_000)
    many = Dataset(
        [f"{text_of(3, row)} topic{row % 300}" for row in range(900)], [f"c{row % 300}" for row in range(900)]
    )
    data = stems(600, "abcdefgh") if table == "subwords" else many
    train(data, tmp_path / "run", reader="none", ngrams=3, cross_validate=False)
    export(tmp_path / "run", tmp_path / "exported")
    bundle = Bundle.load(tmp_path / "exported")
    assert getattr(bundle.manifest.gate, table)
    check(bundle, tmp_path, texts() + data.texts[:20])


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_the_teacher(three_stages, tmp_path, target):
    bundle = with_thresholds(three_stages("fp32", target=target)[0], 2)
    assert {p.stage for p in check(bundle, tmp_path, texts()[75:90])} == {"teacher"}


@pytest.mark.parametrize("unit", ["word", "character"])
@given(ANY_TEXT)
def test_any_text_has_the_same_keys(unit, text):
    tokenizer = Tokenizer(unit=unit)
    tokens = spec_runtime.Tokens(json.loads(msgspec.json.encode(tokenizer)))
    assert tokens.keys(text) == tokenizer.encode_texts([text]).values.tolist()


def test_format_2_in_a_process_that_cannot_import_the_toolkit():
    code = without("toolkit") + (ROOT / "tests" / "spec_runtime.py").read_text("utf-8")
    found = json.loads(python("-c", code, STORED / "bundle", input=json.dumps(texts())).stdout)
    wanted = Classifier.load(STORED / "bundle").predict_batch(texts())
    assert {p.stage for p in wanted} == {"gate", "reader"}
    for answer, prediction in zip(found, wanted, strict=True):
        assert answer["probabilities"] == pytest.approx(prediction.probabilities, abs=1e-4)
