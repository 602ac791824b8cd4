import random

import numpy as np
import pytest
import torch
from samples import STORED, Notes, stems, text_of

from toolkit.data import Dataset, generate_sample
from toolkit.data.examples import Examples
from toolkit.evaluation import evaluate
from toolkit.export import export
from toolkit.models.cell import Cell
from toolkit.runtime import Classifier, InputError
from toolkit.runtime.core.kernel import KeyTable, Spelling
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.runtime.progress import Progress
from toolkit.training import train
from toolkit.training.corpus import make_corpus
from toolkit.training.features import find_features
from toolkit.training.run import Run

encode_words = Tokenizer(unit="word").encode_texts
TINY = {"hidden": 8, "embedding": 8, "epochs": 1, "cross_validate": False}


def classifier_for(data, folder, **options):
    train(data, folder / "run", **TINY | options)
    export(folder / "run", folder / "bundle")
    return Classifier.load(folder / "bundle")


def test_the_cell_stops_each_row_at_its_own_count():
    torch.manual_seed(0)
    cell, vectors, state = Cell(3, 4, layers=1, dropout=0), torch.randn(5, 3, 3), torch.randn(3, 8)
    found, _ = cell(vectors, torch.tensor([5, 2, 0]), state)
    for row, count in enumerate((5, 2)):
        _, wanted = cell.layers[0](vectors[:count, row], (state[row, None, :4], state[row, None, 4:]))
        assert torch.allclose(found[row], torch.cat(wanted, dim=1)[0], atol=1e-6)
    assert torch.equal(found[2], state[2])


def test_one_seed_gives_one_model_even_across_an_interruption(tmp_path):
    data, options = generate_sample(150, seed=1), TINY | {"epochs": 3, "R": 8}
    whole = train(data, tmp_path / "whole", **options).model_id
    assert train(data, tmp_path / "other", **options, seed=1).model_id != whole
    with pytest.raises(KeyboardInterrupt):
        train(data, tmp_path / "run", **options, progress=Notes("epoch 3"))
    assert not (tmp_path / "run").exists()
    notes = Notes()
    assert train(data, tmp_path / "run", **options, progress=notes).model_id == whole
    assert "resuming after epoch 2" in notes and "epoch 1 of" not in notes
    assert not list(tmp_path.glob("*.checkpoint"))


@pytest.mark.parametrize(("rows", "change"), [(149, {}), (150, {"dropout": 0.1})])
def test_other_data_or_settings_do_not_resume(tmp_path, rows, change):
    data, options, notes = generate_sample(150, seed=1), TINY | {"epochs": 2}, Notes()
    with pytest.raises(KeyboardInterrupt):
        train(data, tmp_path / "run", **options, progress=Notes("epoch 2"))
    train(data.take(range(rows)), tmp_path / "run", **options | change, progress=notes)
    assert "starts afresh" in notes and "resuming" not in notes


def test_the_best_epoch_is_kept_not_the_last(tmp_path):
    from toolkit.training.checkpoint import Checkpoint
    from toolkit.training.config import make_config
    from toolkit.training.fitting import Job, fit

    network, seen, scores = torch.nn.Linear(1, 1), [], iter([1, 3, 2])

    def judge():
        seen.append(network.bias.item())
        return next(scores), ""

    job = Job(make_config(epochs=3, batch_size=2), Progress(), Checkpoint(None, ""))
    fit("toy", network, lambda rows: network.bias.sum(), judge, np.ones(4), job)
    assert network.bias.item() == seen[1] != seen[2]


def test_a_class_with_one_row_is_named_and_trained_on(tmp_path):
    sample, notes = generate_sample(60, seed=1), Notes()
    report = train(
        Dataset([*sample.texts, "lonely"], [*sample.labels, "rare"]), tmp_path / "run", **TINY, progress=notes
    )
    assert "kept for training only: 'rare'" in notes and "rare" in report.labels
    assert "lonely" not in Run.load(tmp_path / "run").held_out.items
    assert report.stage_share["reader"] == 1 and "too few to tell" in report.notes[0]


@pytest.mark.parametrize(
    ("alphabet", "unit"),
    [("的一是不了人我在有他这为之大来以个中上们", "word"), ("abcdefghijklmnopqrst", "character")],
)
def test_text_without_spaces_is_learnt(tmp_path, alphabet, unit):
    rng, keys = random.Random(0), {"up": alphabet[:3], "down": alphabet[2::-1]}

    def rows(count):
        labels = rng.choices(list(keys), k=count)
        return Dataset(
            [
                "".join([*rng.choices(alphabet[3:], k=20), keys[label], *rng.choices(alphabet[3:], k=9)])
                for label in labels
            ],
            labels,
        )

    classifier = classifier_for(rows(300), tmp_path)
    assert classifier.stages.tokenizer.unit == unit
    assert evaluate(classifier, rows(100)).accuracy > 0.95


def test_class_weights_raise_a_rare_classes_recall(tmp_path):
    rng = random.Random(0)

    def rows(count):  # "odd" marks every rare row, but twice as many common ones
        kinds = rng.choices([("odd", "rare"), ("odd", "common"), ("plain", "common")], [1, 2, 12], k=count)
        return Dataset(
            [f"{mark} {text_of(3, rng.random())}" for mark, _ in kinds], [label for _, label in kinds]
        )

    data, test, recalls = rows(1500), rows(600), []
    for weights in ("none", None, "balanced"):
        classifier = classifier_for(data, tmp_path / str(weights), class_weights=weights)
        recalls.append(evaluate(classifier, test).per_class["rare"].recall)
    assert recalls[0] < 0.5 < 0.8 < min(recalls[1:])


def test_a_bundle_holds_no_training_text_and_no_rare_word(tmp_path):
    sample, secrets = generate_sample(100, seed=1), ["4929123456781234", "zebulonsmith"]
    texts = [*sample.texts, *[f"account {secrets[0]} of {secrets[1]}"] * 9, f"{secrets[0]} again"]
    classifier = classifier_for(
        Dataset(texts, [*sample.labels, *["billing"] * 10]), tmp_path, dev=generate_sample(20, 2)
    )
    stored = b"".join(path.read_bytes() for path in (tmp_path / "bundle").iterdir()).lower()
    assert not any(word.encode() in stored for word in [*secrets, "invoice", "colleague"])
    vocabulary = set(classifier.stages.tokenizer.vocabulary)
    assert not vocabulary & set(encode_words(secrets).values) and vocabulary >= set(
        encode_words(["thank you"]).values
    )


@pytest.mark.parametrize("name", ["glove.txt", "words.vec", "words.bin", "words.bin.gz"])
def test_pretrained_vectors_reach_the_model(tmp_path, name):
    import gzip

    vectors = {"Thank": [9, 9], "thank": [1, 0], "you": [1, 0], "sorry": [-1, 0], "unseenword": [5, 5]}
    if ".bin" in name:
        lines = [
            word.encode() + b" " + np.array(vector, "<f4").tobytes() + b"\n"
            for word, vector in vectors.items()
        ]
    else:
        lines = [f"{word} {x} {y}\n".encode() for word, (x, y) in vectors.items()]
    data = b"".join(lines if name == "glove.txt" else [b"5 2\n", *lines])
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    notes = Notes()
    train(generate_sample(100, seed=1), tmp_path / "run", **TINY, embeddings=tmp_path / name, progress=notes)
    assert "Pretrained vectors for 3 of" in notes
    model = Run.load(tmp_path / "run").model
    thank, you, sorry = model.reader.embedding.weight[
        model.tokenizer.rows_of(encode_words(["thank you sorry"]).values), 0
    ]
    assert min(thank, you) > sorry + 0.3


def planted(count):
    """A sample in which each row also has a surname of its own."""
    rng, sample = random.Random(0), generate_sample(count, seed=1)
    names = ["".join(rng.choices("qxzjkvw", k=12)) for _ in range(count)]
    return names, Dataset(
        [f"{name} {text} {name}" for name, text in zip(names, sample.texts, strict=True)], sample.labels
    )


@pytest.mark.parametrize("min_texts", [None, 1])
def test_a_word_that_one_text_holds_says_nothing_about_its_label(tmp_path, min_texts):
    names, data = planted(200)
    repeated = Dataset(data.texts + [text.upper() for text in data.texts], data.labels * 2)
    classifier = classifier_for(repeated, tmp_path, dev=generate_sample(40, 2), min_texts=min_texts)
    answers = {tuple(p.probabilities) for p in classifier.predict_batch([*names, "80417"], "gate")}
    if min_texts:
        assert len(answers) > 100
        return
    assert len(answers) == len(set(classifier.predict_batch([*names, "80417"], "reader"))) == 1
    gate = classifier.stages.gate.encoder
    table = KeyTable(gate.arrays["multipliers"], gate.arrays["checks"])
    pieces = [key for name in names for key in Spelling(gate.tokenizer.cutter).describe(name)[0]]
    assert not table.find_all(np.array(pieces)).any()


def test_pieces_of_one_unlabelled_text_count_as_one_text():
    tokenizer = Tokenizer(unit="word")
    corpus = make_corpus(Examples(["zeb paid", "zeb left", "ann left"], ["a"] * 3), tokenizer, ["a"])
    for keys, words in (([1, 2, 3], "zeb left"), ([1, 1, 3], "left")):
        found = find_features(corpus._replace(keys=np.array(keys, np.uint64)), tokenizer, 1, 2, False)
        assert sorted(found.inventory.keys) == sorted(encode_words([words]).values)


def test_unseen_forms_and_misspellings_of_known_words_are_understood(tmp_path):
    classifier = classifier_for(stems(400, "abcd"), tmp_path)
    assert evaluate(classifier, stems(100, "xyz"), stage="gate").accuracy > 0.95
    for stage in ("gate", "reader"):
        assert classifier.predict("teh refundabc", stage) == classifier.predict("the refundabc", stage)


def test_a_warm_start_carries_over_what_was_learnt(tmp_path):
    spec = Run.load(STORED / "run").model.spec
    sizes = {
        "hidden": spec.reader.hidden,
        "embedding": spec.embedding,
        "epochs": 1,
        "cross_validate": False,
        "R": spec.reader.R,
        "N": spec.reader.N,
    }
    cold, warm = (
        train(
            generate_sample(300, seed=8), tmp_path / str(bool(start)), **sizes, warm_start=start
        ).held_out_accuracy["reader"]
        for start in (None, STORED / "run")
    )
    assert warm > cold + 0.3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reader": "gru"}, "Unknown reader 'gru'. Choose from shuttle, jump, bijump, lstm"),
        ({"unit": "byte"}, "Choose from word, character, sentence"),
        ({"class_weights": "even"}, "Choose from balanced, none, or"),
        ({"warm_start": STORED / "run"}, "has 16 as its embedding size, and this run 128"),
        ({"R": 0}, ">= 1"),
        ({"reader": "none", "gate": "mlp"}, "needs the n-gram gate"),
        ({"reader": "none", "embeddings": "glove.txt"}, "which are for the reader"),
        ({"cross_validate": True, "dev": generate_sample(9, seed=2)}, "takes no --dev"),
        ({"preset": "mnist"}, "Unknown preset"),
        ({"reader": "jump", "head": "guided"}, "guided head needs"),
        ({"unlabelled": "more.txt"}, "needs a --teacher"),
        ({"class_weights": {"nope": 2}}, "not a label"),
        ({"device": "abacus"}, "cannot use --device"),
        ({"embeddings": "missing.txt"}, "Cannot read word vectors"),
        ({"dev": Dataset(["a"], [1])}, "label at position 0 is 1"),
        ({"dev": Dataset([float("nan")], ["billing"])}, "text at position 0 is nan"),
        ({"dev": ["a", "b"]}, "must be a Dataset"),
        ({"dev": generate_sample(30, seed=1)}, "also a training row"),
    ],
)
def test_bad_options_are_explained_before_any_fitting(tmp_path, monkeypatch, options, message):
    monkeypatch.setattr("toolkit.training.pipeline.fit_best", None)
    with pytest.raises(InputError, match=message):
        train(generate_sample(30, seed=1), tmp_path / "run", **options)


def test_it_works_in_a_scikit_learn_pipeline():
    import pickle

    from sklearn.model_selection import cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    from toolkit.estimator import ShuttleClassifier

    sample = generate_sample(500, seed=1)
    y = [{"account": 2, "billing": 10, "delivery": 1, "software": 33}[label] for label in sample.labels]
    pipeline = make_pipeline(FunctionTransformer(np.char.upper), ShuttleClassifier(options=TINY))
    assert cross_val_score(pipeline, sample.texts, y, cv=2, error_score="raise").min() > 0.55
    fitted = pickle.loads(pickle.dumps(pipeline.fit(sample.texts, y)))
    assert fitted.classes_.tolist() == [1, 2, 10, 33]
    assert fitted.predict(["I need help with the invoice"]).tolist() == [10]


def test_numpy_values_are_taken_as_parameters():
    from toolkit.estimator import ShuttleClassifier

    sample, options = (
        generate_sample(40, seed=1),
        {"hidden": np.int32(4), "dropout": np.float64(0.1), "anneal": np.True_},
    )
    weights = {np.str_("billing"): np.float32(2)}
    estimator = ShuttleClassifier(
        np.str_("lstm"), np.int64(1), weights, np.str_("fp32"), np.int64(3), options
    )
    assert estimator.fit(sample.texts, sample.labels).classifier_.bundle.manifest.reader.hidden == 4


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU here")
@pytest.mark.parametrize(
    "options", [{}, {"reader": "bijump", "layers": 2}, {"preset": "sst2", "strategy": "decision"}]
)
def test_training_on_cuda_repeats_and_exports(tmp_path, options):
    ids = {
        train(generate_sample(200, 1), tmp_path / name, **TINY | options, device="cuda").model_id
        for name in "ab"
    }
    assert len(ids) == 1
    assert export(tmp_path / "a", tmp_path / "bundle", precision="fp32").parity.passed
