"""Few rows, skewed classes and many classes."""

import json
import random
import shlex
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import Notes, text_of

from toolkit.data import Dataset, generate_sample, write_csv
from toolkit.data.splitting import folds
from toolkit.evaluation import evaluate
from toolkit.evaluation.intervals import interval
from toolkit.export import export
from toolkit.runtime import Classifier, InputError
from toolkit.training import regression, train
from toolkit.training.class_weights import choose_class_weights, for_other_rows
from toolkit.training.config import make_config
from toolkit.training.report import ENGLISH_TEACHER, MULTILINGUAL_TEACHER

TINY = {"hidden": 8, "embedding": 8, "epochs": 1}


@given(
    st.lists(st.tuples(st.integers(0, 40), st.sampled_from("abcd")), min_size=1, max_size=80),
    st.integers(0, 9),
)
def test_folds_keep_duplicates_together_and_leave_every_row_a_class_to_belong_to(rows, seed):
    data = Dataset([f"{label} {number}" for number, label in rows], [label for _, label in rows])
    numbers, lone = folds(data, 5, seed)
    assert len(set(zip(data.texts, numbers, strict=True))) == len(set(data.texts))
    for label in set(data.labels):
        own = Counter(
            {text: n for text, n in zip(data.texts, numbers, strict=True) if text[0] == label}.values()
        )
        assert (label in lone) == (own.total() == 1) == (-1 in own)
        assert max(own.values()) <= -(-own.total() // 5)


def test_few_rows_are_all_trained_on_but_never_scored_by_a_model_that_saw_them(tmp_path):
    rng = random.Random(0)
    noise = Dataset([text_of(12, row) for row in range(300)], rng.choices("ab", k=300))
    report = train(noise, tmp_path / "run", **TINY)
    assert (report.cross_validated, report.train_rows, report.held_out_rows) == (True, 300, 300)
    assert report.accuracy_interval[0] - 0.05 < 0.5 < report.accuracy_interval[1]
    exported = export(tmp_path / "run", tmp_path / "bundle")
    assert exported.held_out_accuracy == pytest.approx(report.held_out_accuracy["cascade"], abs=0.01)
    classifier = Classifier.load(tmp_path / "bundle")
    assert np.mean([answer.confidence for answer in classifier.predict_batch(noise.texts)]) < 0.65
    assert evaluate(classifier, noise).training_rows == 300


def test_a_cross_validation_resumes(tmp_path):
    data, options = generate_sample(60, seed=1), TINY | {"epochs": 2}
    with pytest.raises(KeyboardInterrupt):
        train(data, tmp_path / "run", **options, progress=Notes("fold 3"))
    resumed = train(data, tmp_path / "run", **options, progress=(notes := Notes()))
    assert "fold 2" not in notes and "fold 3" in notes
    assert resumed.model_id == train(data, tmp_path / "whole", **options).model_id


def test_the_interval_is_wilsons():
    from scipy.stats import binomtest

    for right, rows in ((0, 5), (81, 263), (40, 40)):
        assert interval(right / rows, rows) == pytest.approx(
            binomtest(right, rows).proportion_ci(method="wilson"), abs=1e-6
        )


@pytest.mark.parametrize(("suffix", "teacher"), [("", ENGLISH_TEACHER), ("ъ", MULTILINGUAL_TEACHER)])
def test_few_rows_get_the_command_that_adds_a_teacher(cli, tmp_path, suffix, teacher):
    sample = generate_sample(40, seed=1)
    write_csv(
        Dataset([text.replace(" ", f"{suffix} ") for text in sample.texts], sample.labels),
        tmp_path / "my data.csv",
    )
    words = ["train", str(tmp_path / "my data.csv"), "--out", str(tmp_path / "run"), "--reader", "none"]
    printed = cli(*words).stdout
    assert "95% interval" in printed and "40 out-of-fold rows" in printed
    assert shlex.split(printed.splitlines()[-1]) == ["toolkit", *words, "--force", "--teacher", teacher]


def weights_for(counts, given=None):
    return choose_class_weights(
        make_config(class_weights=given), np.array(counts), tuple("abcd"[: len(counts)])
    )


def test_by_default_only_skewed_classes_are_weighted():
    assert weights_for([300, 100]) == weights_for([990, 10], "none") == weights_for([8, 1]) == ()
    common, rare = weights_for([990, 10])
    assert rare / common == pytest.approx(50) and 990 * common + 10 * rare == pytest.approx(1000)
    assert weights_for([900, 88, 10, 2])[2] == weights_for([900, 88, 10, 2])[3]


def test_dev_rows_of_another_mix_count_as_the_training_rows_do():
    weights = weights_for([990, 10], "balanced")
    assert for_other_rows(weights, np.array([990, 10]), np.array([0, 1] * 50)) == pytest.approx((1, 1))


def rare_rows(count, rare_share, seed):
    """Each word is only a hint."""
    rng = random.Random(seed)
    labels = ["rare" if row < count * rare_share else "common" for row in range(count)]
    hints = {"rare": range(0, 60), "common": range(20, 80)}
    return Dataset(
        [
            " ".join(f"w{n}" for n in rng.choices(hints[label], k=3))
            if rng.random() < 0.9
            else f"w{rng.randrange(80)} {row}"
            for row, label in enumerate(labels)
        ],
        labels,
    )


def test_a_class_of_one_row_in_a_hundred_is_found_and_reported_first(cli, tmp_path):
    write_csv(rare_rows(4000, 0.01, 0), tmp_path / "train.csv")
    write_csv(rare_rows(400, 0.5, 1), tmp_path / "test.csv")
    recalls = []
    for option in (["--class-weight", "none"], ["--force"]):
        done = cli("train", tmp_path / "train.csv", "--out", tmp_path / "run", "--reader", "none", *option)
        assert done.stdout.splitlines()[1].startswith("Macro F1") and "'rare'" in done.stdout
        export(tmp_path / "run", tmp_path / "bundle", force=True)
        found = json.loads(cli("eval", tmp_path / "bundle", tmp_path / "test.csv", "--json").stdout)
        recalls.append(found["per_class"]["rare"]["recall"])
    assert recalls[0] < 0.4 < 0.6 < recalls[1]
    assert cli("eval", tmp_path / "bundle", tmp_path / "test.csv").stdout.startswith("Macro F1")


def coded(each, seed, classes=300):
    rng = random.Random(seed)
    labels = [str(number) for number in range(classes)] * each
    return Dataset(
        [f"a{int(x) % 20} {text_of(1, rng.random())} b{int(x) // 20} c{x}" for x in labels], labels
    )


def test_many_classes_cost_only_the_weights_that_they_use(tmp_path, monkeypatch):
    monkeypatch.setattr(regression, "_MOST_DENSE_WEIGHTS", 10_000)
    train(coded(8, 0), tmp_path / "run", **TINY, cross_validate=False)
    assert export(tmp_path / "run", tmp_path / "bundle", precision="fp32").parity.passed
    classifier = Classifier.load(tmp_path / "bundle")
    gate = classifier.bundle.manifest.gate
    assert 0 < gate.entries < gate.buckets * 300 / 20
    assert evaluate(classifier, coded(1, 1), stage="gate").accuracy > 0.98


def test_a_gate_alone_serves_every_command_that_needs_no_reader(cli, tmp_path):
    data, run, bundle = tmp_path / "data.csv", tmp_path / "run", tmp_path / "bundle"
    write_csv(generate_sample(150, seed=2), data)
    train(generate_sample(300, seed=1), run, reader="none")
    export(run, bundle)
    assert sorted(path.name for path in bundle.iterdir()) == [
        "gate.onnx",
        "manifest.json",
        "tokenizer.json",
        "weights.bin",
    ]
    for command in (
        ["parity", run, bundle, data],
        ["parity", tmp_path / "bundle.reference.zip", bundle],
        ["eval", bundle, data],
        ["calibrate", bundle, data, "--budget-ms", 1000],
        ["explain", bundle, "my invoice"],
        ["explain", bundle, "my invoice", "--json"],
        ["analyse", bundle, data],
        ["profile", bundle, data, "--report", tmp_path / "report.html", "--samples", 1],
    ):
        done = cli(*command)
        assert done.returncode == 0, (command, done.stderr)
    for command in (
        ["sweep", bundle, data],
        ["predict", bundle, "hi", "-R", 4],
        ["export", run, "--out", tmp_path / "gpu", "--target", "gpu"],
    ):
        done = cli(*command)
        assert done.returncode == 2 and "only a gate" in done.stderr
    with pytest.raises(InputError, match="has only a gate"):
        train(generate_sample(300, seed=1), tmp_path / "other", warm_start=run)
