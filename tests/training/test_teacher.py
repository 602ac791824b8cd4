"""Distillation, with a tiny BERT that is made here: nothing is downloaded."""

import numpy as np
import pytest
from samples import WORDS

from toolkit.data import Dataset, generate_sample
from toolkit.evaluation import evaluate
from toolkit.export import export
from toolkit.parity import check_parity
from toolkit.runtime import Classifier, InputError
from toolkit.training import distilling, train
from toolkit.training.pieces import cut_into_pieces
from toolkit.training.run import Run

transformers = pytest.importorskip("transformers")
TINY = {"hidden": 8, "embedding": 8, "epochs": 1}
GOOD, BAD = [f"good{i}" for i in range(12)], [f"bad{i}" for i in range(12)]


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
        yield


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        ".",
        *GOOD,
        *BAD,
        *sorted({word.lower() for word in WORDS}),
    ]
    transformers.BertTokenizer(vocab={word: place for place, word in enumerate(words)}).save_pretrained(
        folder
    )
    transformers.set_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    transformers.BertModel(
        transformers.BertConfig(vocab_size=len(words), max_position_embeddings=24, **sizes)
    ).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def tuned_run(encoder, tmp_path_factory):
    run = tmp_path_factory.mktemp("tuned") / "run"
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(distilling._FINE_TUNING, "learning_rate", 3e-3)  # this encoder starts from noise
        train(reviews(500, 0), run, teacher=encoder, **TINY)
    return run


@pytest.fixture(scope="module")
def classifier_folder(encoder, tuned_run, tmp_path_factory):
    """That teacher as a ready classifier, whose labels are in another case."""
    from toolkit.export.teacher import teacher_of

    folder, network = tmp_path_factory.mktemp("classifier"), teacher_of(Run.load(tuned_run)).network
    network.config.id2label = {0: "NEGATIVE", 1: "POSITIVE"}
    network.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(encoder).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_fine_tuned_encoder_becomes_the_third_stage(tuned_run, tmp_path, precision):
    export(tuned_run, tmp_path / "bundle", precision=precision, with_teacher=True)
    classifier = Classifier.load(tmp_path / "bundle")
    assert evaluate(classifier, reviews(100, 1), stage="teacher").accuracy > 0.95
    texts = [
        "",
        "the " * 22 + "good1 " * 90,
        "the " * 22 + "bad1 " * 90,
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
    monkeypatch.setattr(distilling.Teacher, "logits", lambda *_: pytest.fail("the scores were not cached"))
    assert train(data, tmp_path / "again", **options).model_id == first.model_id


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
