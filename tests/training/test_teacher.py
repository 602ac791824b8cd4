"""Distillation, with a tiny BERT that is made here: nothing is downloaded."""

import numpy as np
import pytest
import torch
from samples import WORDS, Notes
from tiny_teacher import BAD, GOOD, tiny_encoder

from toolkit.data import Dataset, generate_sample
from toolkit.evaluation import evaluate
from toolkit.export import export
from toolkit.models.teacher import ClassifierTeacher
from toolkit.parity import check_parity
from toolkit.runtime import Classifier, InputError
from toolkit.training import fine_tuning, train, variants
from toolkit.training.pieces import cut_into_pieces

transformers = pytest.importorskip("transformers")
TINY = {"hidden": 8, "embedding": 8, "epochs": 1, "cross_validate": False}


def reviews(count, seed, words=12):
    rng = np.random.default_rng(seed)
    labels = rng.choice(["Negative", "Positive"], count).tolist()
    texts = [
        f"{rng.choice((GOOD if label == 'Positive' else BAD)[:words])} {' '.join(rng.choice(WORDS, 3))}."
        for label in labels
    ]
    return Dataset(texts, labels)


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setattr(variants, "MOST_TOKENS", 6000)
        yield


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return tiny_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="module")
def wise_encoder(tmp_path_factory):
    """It knows that the good words are alike, and the bad ones."""
    folder = tiny_encoder(tmp_path_factory.mktemp("wise"))
    network = transformers.AutoModel.from_pretrained(folder)
    table = network.get_input_embeddings().weight.data
    table[6:30, :16] += torch.tensor([0.1, -0.1]).repeat_interleave(12)[:, None]
    network.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def tuned_run(encoder, tmp_path_factory):
    run = tmp_path_factory.mktemp("tuned") / "run"
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(fine_tuning._SETTINGS, "learning_rate", 1e-2)  # this encoder starts from noise
        train(reviews(1000, 0), run, teacher=encoder, **TINY, progress=(notes := Notes()))
    assert "It is fine-tuned" in notes
    return run


@pytest.fixture(scope="module")
def classifier_folder(encoder, tmp_path_factory):
    """A ready classifier, whose labels are in another case."""
    folder, labels = tmp_path_factory.mktemp("classifier"), {0: "NEGATIVE", 1: "POSITIVE"}
    network = transformers.BertForSequenceClassification.from_pretrained(encoder, id2label=labels)
    data, optimiser = reviews(128, 5), torch.optim.Adam(network.parameters(), 3e-3)
    inputs = transformers.AutoTokenizer.from_pretrained(encoder)(
        data.texts, padding=True, return_tensors="pt"
    )
    for _ in range(80):
        optimiser.zero_grad()
        network(
            **inputs, labels=torch.tensor([label == "Positive" for label in data.labels]).long()
        ).loss.backward()
        optimiser.step()
    network.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(encoder).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_fine_tuned_encoder_becomes_the_third_stage(tuned_run, tmp_path, precision):
    export(tuned_run, tmp_path / "bundle", precision=precision, with_teacher=True)
    classifier = Classifier.load(tmp_path / "bundle")
    assert evaluate(classifier, reviews(100, 1), stage="teacher").accuracy > 0.9
    texts = [
        "",
        "the " * 22 + "goodaaa " * 90,
        "the " * 22 + "badaaa " * 90,
    ]  # they differ only past its longest input
    together = classifier.predict_batch(texts)
    assert together == [classifier.predict(text) for text in texts]
    assert [(p.stage, p.label) for p in together[1:]] == [("teacher", "Positive"), ("teacher", "Negative")]
    assert check_parity(tuned_run, tmp_path / "bundle", Dataset(texts, ["Positive"] * 3)).passed


def test_unlabelled_text_teaches_words_that_no_labelled_row_has(classifier_folder, tmp_path, monkeypatch):
    (tmp_path / "raw.txt").write_text(" ".join(reviews(600, 2).texts))
    data, options = (
        reviews(60, 3, words=2),
        TINY | {"teacher": classifier_folder, "unlabelled": tmp_path / "raw.txt"},
    )
    first = train(data, tmp_path / "run", **options)
    export(tmp_path / "run", tmp_path / "bundle")
    assert evaluate(Classifier.load(tmp_path / "bundle"), reviews(200, 4), stage="gate").accuracy > 0.9
    monkeypatch.setattr(ClassifierTeacher, "forward", lambda *_: pytest.fail("the scores were not cached"))
    assert train(data, tmp_path / "again", **options).model_id == first.model_id


def test_an_encoder_teaches_words_that_the_user_never_wrote_but_no_one_off_name(wise_encoder, tmp_path):
    sample, rng = reviews(80, 3, words=3), np.random.default_rng(0)
    names = ["".join(rng.choice(list("qxzjkvw"), 12)) for _ in sample.texts]
    data = Dataset(
        [f"{name} {text} {name}" for name, text in zip(names, sample.texts, strict=True)], sample.labels
    )
    options = {"hidden": 8, "embedding": 8, "epochs": 6, "batch_size": 64, "teacher": wise_encoder}
    report = train(data, tmp_path / "run", **options, progress=(notes := Notes()))
    assert report.cross_validated and report.suggested_teacher is None and "It stays frozen" in notes
    assert report.taught and "Kept the taught model" in report.notes[0]
    export(tmp_path / "run", tmp_path / "bundle")
    assert not list((tmp_path / "bundle").glob("teacher*"))
    classifier = Classifier.load(tmp_path / "bundle")
    unseen = Dataset([f"{word} the." for word in GOOD[3:] + BAD[3:]], ["Positive"] * 9 + ["Negative"] * 9)
    for stage in ("gate", "reader"):
        assert evaluate(classifier, unseen, stage=stage).accuracy == 1
        assert len(set(classifier.predict_batch([*names, "80417"], stage))) == 1
        assert (
            len(set(classifier.predict_batch([f"{name} goodaaa" for name in [*names, "80417"]], stage))) == 1
        )


def test_variants_never_repeat_a_word_that_is_in_one_text_and_not_public():
    from toolkit.data.examples import Examples
    from toolkit.runtime.core.tokenizer import Tokenizer
    from toolkit.training.config import make_config
    from toolkit.training.corpus import make_corpus
    from toolkit.training.lexicon import build_lexicon

    texts, tokenizer = ["Zebulon paid late, 재미없다", "Acme paid", "ACME left early"], Tokenizer(unit="word")
    corpus = make_corpus(Examples(texts, ["a"] * 3), tokenizer, ["a"])
    lexicon = build_lexicon(["", "##ing", "Late", "soon", "재미", "поздно"], corpus, tokenizer, make_config())
    assert (lexicon.words[: lexicon.public], set(lexicon.words[lexicon.public :])) == (
        ["late", "soon", "재미"],
        {"paid", "acme"},
    )
    assert lexicon.text_of(lexicon.terms_of(texts[0])) == "paid late 재미"
    made = variants.make_variants(texts, np.ones(3), lexicon, np.eye(5), seed=0)
    assert set(" ".join(made).replace("재미", " 재미 ").split()) == set(lexicon.words)


def test_a_teacher_that_misleads_is_not_followed_but_can_be_exported(classifier_folder, tmp_path):
    sample = reviews(300, 3)
    data = Dataset(
        sample.texts, ["Positive" if text.split()[0][-1] in "acegik" else "Negative" for text in sample.texts]
    )
    options = TINY | {"epochs": 8, "learning_rate": 0.02, "batch_size": 16}
    alone = train(data, tmp_path / "alone", **options)
    report = train(data, tmp_path / "run", **options, teacher=classifier_folder)
    assert not report.taught and "Kept the untaught model" in report.notes[0]
    assert report.model_id == alone.model_id and report.held_out_accuracy["teacher"] < 0.7
    export(tmp_path / "run", tmp_path / "bundle", with_teacher=True)
    assert evaluate(Classifier.load(tmp_path / "bundle"), data).accuracy > 0.95


def test_a_taught_gate_can_ship_without_a_reader(wise_encoder, tmp_path):
    train(reviews(80, 3, words=3), tmp_path / "run", teacher=wise_encoder, reader="none", cross_validate=True)
    report = export(tmp_path / "run", tmp_path / "bundle", with_teacher=True)
    assert list(report.stage_share) == ["gate", "teacher"]
    assert evaluate(Classifier.load(tmp_path / "bundle"), reviews(100, 4)).accuracy > 0.9


def test_an_encoder_teaches_several_labels(wise_encoder, tmp_path):
    def tagged(count, seed, words):
        sample = reviews(count, seed, words)
        texts = [
            f"{text} {sample.texts[row - 1]}" if row % 2 else text for row, text in enumerate(sample.texts)
        ]
        return Dataset(texts, [[stem for stem in ("good", "bad") if stem in text] for text in texts])

    assert train(tagged(300, 3, 3), tmp_path / "run", teacher=wise_encoder, **TINY).taught
    export(tmp_path / "run", tmp_path / "bundle", with_teacher=True)
    for stage in ("gate", "teacher"):
        assert evaluate(Classifier.load(tmp_path / "bundle"), tagged(100, 4, 12), stage=stage).micro_f1 > 0.8


def test_labels_that_cannot_be_matched_are_refused(classifier_folder, run_of, tmp_path):
    with pytest.raises(
        InputError, match="no output for the label 'account'; its labels are NEGATIVE, POSITIVE"
    ):
        train(generate_sample(40, 0), tmp_path / "run", teacher=classifier_folder)
    with pytest.raises(InputError, match="no model folder"):
        train(generate_sample(40, 0), tmp_path / "run", teacher=tmp_path / "mistyped")
    with pytest.raises(InputError, match="trained with --teacher"):
        export(run_of(), tmp_path / "bundle", with_teacher=True)


def test_embeddings_come_from_a_model_too(encoder, tmp_path):
    ids = {
        train(reviews(60, 0), tmp_path / str(bool(source)), embeddings=source, **TINY).model_id
        for source in (None, encoder)
    }
    assert len(ids) == 2


def test_pieces_are_whole_sentences_of_about_the_given_lengths():
    text = "One is here. Two is here.<br />Three is here. Four is here. " + "long " * 12
    pieces = cut_into_pieces([text], np.array([30]), seed=0)
    assert list(pieces) == [
        "One is here. Two is here.",
        "Three is here. Four is here.",
        "long long long long long long",
    ]


def test_pieces_count_as_their_text_unless_it_is_a_whole_collection():
    texts = [" ".join(f"Line {n} of {count}." for n in range(count)) for count in (3, 250)]
    sources = list(cut_into_pieces(texts, np.array([20]), seed=0).values())
    assert [sources.count(source) for source in dict.fromkeys(sources)] == [3, 100, 100, 50]


@pytest.mark.parametrize("words", [0, 5, 6, 7, 20])
def test_a_long_text_is_cut_into_inputs_that_hold_all_of_it(words):
    import tokenizers

    from toolkit.runtime.stages.teacher import TeacherTokenizer

    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(n): n for n in range(22)}, "0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.BertProcessing(("21", 21), ("20", 20))
    tokenizer.enable_truncation(8)
    found = TeacherTokenizer(tokenizer.to_str().encode()).pieces(" ".join(map(str, range(words))))
    assert found == [[20, *range(at, min(at + 6, words)), 21] for at in range(0, max(words, 1), 6)]
