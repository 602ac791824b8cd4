import csv
import random

import pytest
from samples import tagged

from toolkit.auditing import audit
from toolkit.data import Dataset, write_csv
from toolkit.runtime import InputError

TOPICS = {"food": "pizza soup bread rice", "sport": "goal match team race", "sky": "rain cloud wind sun"}


def clean(rows):
    rng = random.Random(0)
    labels = [list(TOPICS)[row % 3] for row in range(rows)]
    return Dataset(
        [" ".join([*rng.choices(TOPICS[label].split(), k=3), str(row)]) for row, label in enumerate(labels)],
        labels,
    )


def test_clean_data_has_no_findings():
    found = audit(clean(150))
    assert (found.rows, found.suspects, found.conflicts, found.overlaps, found.unchecked) == (
        150,
        [],
        [],
        [],
        [],
    )


def test_wrong_labels_and_conflicting_duplicates_are_found_and_written(cli, tmp_path):
    data = clean(150)
    for row in (3, 30, 90):
        data.labels[row] = "sky"
    data.texts.extend([data.texts[1].upper(), data.texts[2], "=cmd() the only one"])
    data.labels.extend(["food", data.labels[2], "lone"])
    found = audit(data)
    assert {s.row: s.suggested for s in found.suspects} == {
        4: ("food",),
        31: ("food",),
        91: ("food",),
        151: ("sport",),
    }
    assert [s.probability for s in found.suspects] == sorted(s.probability for s in found.suspects)
    assert [(c.rows, c.labels) for c in found.conflicts] == [([2, 151], [("sport",), ("food",)])]
    assert found.unchecked == ["lone"]
    write_csv(data, tmp_path / "data.csv")
    done = cli("audit", tmp_path / "data.csv", "--output", tmp_path / "audit.csv")
    rows = list(csv.DictReader((tmp_path / "audit.csv").read_text("utf-8-sig").splitlines()))
    assert data.texts[3] in done.stdout and len(rows) == 6
    assert all(
        (row["text"], row["label"]) == (data.texts[at := int(row["row"]) - 1], data.labels[at])
        for row in rows
    )


def test_one_class_under_two_names_is_an_overlap():
    data = clean(300)
    labels = ["meal" if label == "food" and row % 2 else label for row, label in enumerate(data.labels)]
    assert [overlap.labels for overlap in audit(Dataset(data.texts, labels)).overlaps] == [("food", "meal")]


def test_with_several_labels_a_spurious_one_is_among_the_first_suspects():
    data = tagged(600)
    planted = [row for row, own in enumerate(data.labels) if not own][:3]
    for row in planted:
        data.labels[row] = ["billing"]
    assert {row + 1 for row in planted} <= {suspect.row for suspect in audit(data).suspects[:10]}


@pytest.mark.parametrize(
    ("labels", "message"), [("aa", "at least two classes"), ("ab", "two different texts")]
)
def test_data_that_cannot_be_checked_is_refused(labels, message):
    with pytest.raises(InputError, match=message):
        audit(Dataset(["one text", "another"], list(labels)))
