import csv
import json

import numpy as np
import pytest
from samples import STORED, Page, tagged
from sklearn.metrics import confusion_matrix

from toolkit.data import Dataset, generate_sample, write_csv
from toolkit.evaluation import evaluate, metrics
from toolkit.evaluation.intervals import f1_interval, paired_interval
from toolkit.runtime import Classifier

BUNDLE = STORED / "bundle"


def mislabelled(rows=200):
    """Every tenth row says `account`."""
    sample = generate_sample(rows, seed=5)
    return Dataset(
        sample.texts, [label if row % 10 else "account" for row, label in enumerate(sample.labels)]
    )


def simulated(rows, seed):
    rng = np.random.default_rng(seed)
    truth = rng.choice(4, rows, p=[0.5, 0.3, 0.15, 0.05])
    found = np.where(rng.random(rows) < 0.75, truth, rng.choice(4, rows))
    return [[(str(label),) for label in labels] for labels in (truth, found)]


def test_intervals_hold_the_true_figure_about_19_times_in_20():
    classes = list("0123")
    whole = metrics.class_figures(classes, *(many := simulated(100_000, 999)))
    true, held = [metrics.macro_f1(whole), metrics.micro_f1(*many), whole["2"].f1, whole["2"].precision], []
    for seed in range(100):
        own = metrics.class_figures(classes, *(few := simulated(400, seed)))["2"]
        bounds = (*metrics.f1_intervals(*few), own.f1_interval, own.precision_interval)
        held.append([low <= value <= high for value, (low, high) in zip(true, bounds, strict=True)])
    assert np.mean(held, axis=0) == pytest.approx([0.945] * 4, abs=0.046)


def test_a_perfect_score_on_few_rows_still_has_a_wide_interval():
    rows = [("a",), ("b",)] * 5
    assert metrics.f1_intervals(rows, rows)[0][0] < 0.8 and f1_interval(5, 0)[0] < 0.8
    assert paired_interval(0, 0, 10)[0] < -0.1


def test_confusions_are_the_matrix_off_its_diagonal():
    classifier, data = Classifier.load(BUNDLE), mislabelled()
    found, labels = evaluate(classifier, data).confusions, list(classifier.labels)
    matrix = confusion_matrix(
        data.labels, [p.label for p in classifier.predict_batch(data.texts)], labels=labels
    )
    wanted = {(labels[a], labels[b]): rows for (a, b), rows in np.ndenumerate(matrix) if rows and a != b}
    assert {(c.label, c.predicted): c.rows for c in found} == wanted
    assert [c.rows for c in found] == sorted(wanted.values(), reverse=True)


def test_with_several_labels_a_confusion_pairs_a_missed_label_with_an_extra_one():
    found = metrics.confusions([["a", "b"], ["a"], [], ["c"]], [("a", "c"), (), ("b",), ("c",)])
    assert {(c.label, c.predicted) for c in found} == {("b", "c"), ("a", None), (None, "b")}


def test_the_errors_file_has_the_wrong_rows_most_confident_first(cli, tmp_path):
    data = mislabelled()
    data.texts[0] = "=1+1 my parcel is late, it never arrived"
    write_csv(data, tmp_path / "data.csv")
    done = cli("eval", BUNDLE, tmp_path / "data.csv", "--errors", tmp_path / "errors.csv", "--json")
    rows = list(csv.DictReader((tmp_path / "errors.csv").read_text("utf-8-sig").splitlines()))
    assert len(rows) == round(200 * (1 - json.loads(done.stdout)["accuracy"])) > 5
    for row in rows:
        place = int(row["row"]) - 1
        assert row["text"] == "'" * (place == 0) + data.texts[place]
        assert row["expected"] == data.labels[place] != row["label"]
    confidences = [float(row["confidence"]) for row in rows]
    assert confidences == sorted(confidences, reverse=True) and "1" in [row["row"] for row in rows]


def test_the_report_holds_texts_only_when_asked_and_stays_small_with_many_classes(tmp_path):
    texts = [f"<script>alert({row})</script> my invoice" for row in range(300)]
    data, path = Dataset(texts, [f"<iframe>{row % 150}" for row in range(300)]), tmp_path / "report.html"
    for samples in (0, 2):
        evaluate(Classifier.load(BUNDLE), data, report=path, samples=samples)
        page = Page(path)
        assert not page.tags & {"script", "iframe"} and page.text.count("alert") == samples
        assert "24 most confused of the 151" in page.text and path.stat().st_size < 200_000


def test_errors_and_the_report_work_with_several_labels(bundle_of, tmp_path):
    data, files = tagged(100, 4), {"errors": tmp_path / "errors.jsonl", "report": tmp_path / "report.html"}
    report = evaluate(Classifier.load(bundle_of("several")), data, samples=3, **files)
    rows = list(map(json.loads, files["errors"].read_text().splitlines()))
    assert len(rows) == round(100 * (1 - report.accuracy)) > 0
    assert all(sorted(row["labels"]) != row["expected"] for row in rows)
    assert "Exact matches" in Page(files["report"]).text
