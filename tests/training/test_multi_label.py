"""Several labels a text, from a file to every command. Export and the backends have the kind `several`."""

import csv
import json

import numpy as np
import pytest
from samples import tagged

from toolkit.data import Dataset
from toolkit.evaluation import evaluate
from toolkit.export import export
from toolkit.runtime import Classifier, InputError
from toolkit.training import train

TINY = {"hidden": 8, "embedding": 8, "epochs": 1}
TAGS = ["account", "billing", "delivery", "software"]


def write(path, data, flags=False):
    rows = [
        [text, *([int(tag in own) for tag in TAGS] if flags else [";".join(own)])]
        for text, own in zip(data.texts, data.labels, strict=True)
    ]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([["text", *(TAGS if flags else ["label"])], *rows])
    return path


@pytest.mark.parametrize("flags", [False, True])
def test_every_command_takes_the_file_as_training_did(cli, tmp_path, flags):
    run, bundle, test = (
        tmp_path / "run",
        tmp_path / "bundle",
        write(tmp_path / "test.csv", tagged(200, 2), flags),
    )
    options = (
        [word for tag in TAGS for word in ("--label-column", tag)] if flags else ["--label-separator", ";"]
    )
    options += (
        ["--reader", "none"]
        if flags
        else ["--epochs", 1, "--hidden", 8, "--dev", write(tmp_path / "dev.csv", tagged(200, 3))]
    )
    for command in (
        ["train", write(tmp_path / "train.csv", tagged(900, 1), flags), "--out", run, *options],
        ["export", run, "--out", bundle],
        ["parity", run, bundle, test],
        ["calibrate", bundle, test, "--min-coverage", 0.9],
        ["analyse", bundle, test],
        ["profile", bundle, test, "--report", tmp_path / "report.html", "--samples", 2, "--texts", 50],
        ["explain", bundle, "I need help with the invoice"],
    ):
        done = cli(*command)
        assert done.returncode == 0, (command, done.stderr)
    assert "Trading coverage for precision" in (tmp_path / "report.html").read_text()
    found = json.loads(cli("eval", bundle, test, "--json").stdout)
    assert found["multi_label"] and found["micro_f1"] > 0.7 and 0.85 < found["coverage"] < 1
    answers = [json.loads(line) for line in cli("predict", bundle, "--input", test).stdout.splitlines()]
    assert {len(answer["labels"]) for answer in answers if not answer["reason"]} >= {0, 1, 2}


def test_two_labels_are_independent_and_the_figures_are_scikit_learns(tmp_path):
    from sklearn.metrics import accuracy_score, f1_score, precision_score

    def pair(count, seed):
        data = tagged(count, seed)
        return Dataset(data.texts, [set(own) & set(TAGS[:2]) for own in data.labels])

    train(pair(600, 1), tmp_path / "run", **TINY, cross_validate=False)
    export(tmp_path / "run", tmp_path / "bundle", precision="fp32")
    classifier, test = Classifier.load(tmp_path / "bundle"), pair(300, 2)
    given = [answer.labels for answer in classifier.predict_batch(test.texts)]
    assert len(set(map(frozenset, given))) == 4
    matrices = [[[tag in own for tag in TAGS[:2]] for own in rows] for rows in (test.labels, given)]
    report = evaluate(classifier, test)
    wanted = [
        accuracy_score(*matrices),
        *(f1_score(*matrices, average=kind) for kind in ("micro", "macro")),
        precision_score(*matrices, average="micro"),
    ]
    assert [report.accuracy, report.micro_f1, report.macro_f1, report.precision] == pytest.approx(wanted)


def test_the_guided_reader_stops_alike_in_pytorch_and_the_graphs(run_of):
    import torch

    from toolkit.export.bundling import build_bundle
    from toolkit.models.model import trace
    from toolkit.training.run import Run

    run, texts = Run.load(run_of("several")), tagged(60, 5).texts
    reader, counts = run.model.reader, set()
    for level in (0.55, 0.7):
        with torch.no_grad():
            reader.head(0).sure_enough.fill_(level)
        classifier = Classifier(build_bundle(run, "cpu", "fp32"))
        batch = classifier.stages.reader.encode(texts)
        wanted = trace(reader, batch).windows
        assert (
            classifier.stages.reader.read(batch).windows.spans()
            == wanted
            == [classifier.explain(x).windows for x in texts]
        )
        counts.add(sum(map(len, wanted)))
    assert len(counts) == 2


def test_forms_that_do_not_match_are_explained(bundle_of, tmp_path):
    with pytest.raises(InputError, match="but the model gives each text one"):
        evaluate(Classifier.load(bundle_of()), Dataset(["a"], [["billing", "account"]]))
    with pytest.raises(InputError, match="is for one label a text"):
        train(tagged(30), tmp_path / "run", class_weights="balanced")
    assert evaluate(Classifier.load(bundle_of("several")), Dataset(["the invoice"], ["billing"])).multi_label


@pytest.mark.parametrize("as_matrix", [False, True])
def test_the_estimator_takes_lists_or_a_matrix(as_matrix):
    from toolkit.estimator import ShuttleClassifier

    data, test = tagged(600, 1), tagged(100, 2)
    matrix, wanted = (np.array([[tag in own for tag in TAGS] for own in x.labels], int) for x in (data, test))
    fitted = ShuttleClassifier(reader="none").fit(data.texts, matrix if as_matrix else data.labels)
    assert fitted.classes_.tolist() == ([0, 1, 2, 3] if as_matrix else TAGS)
    assert fitted.predict_proba(test.texts).shape == wanted.shape and fitted.score(test.texts, wanted) > 0.5
