from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from toolkit.data import Dataset, describe, generate_sample, read_labelled, split, text_keys, write_csv


def test_keys_ignore_form_case_and_spacing():
    same = text_keys(["Straße  ｃafé\n", "STRASSE cafe\u0301"]).tolist()
    assert same[0] == same[1] != text_keys(["strasse cafe"])[0]
    assert text_keys(["a"]).tolist() == [0x2F42665B399EF840]


def test_split_is_stratified_seeded_and_capped():
    labels = ["big"] * 900 + ["small"] * 100 + ["pair"] * 2 + ["lone"]
    data = Dataset([f"text {row}" for row in range(len(labels))], labels, ("body",), "queue")
    parts = split(data, 0.1, seed=0)
    assert Counter(parts.held_out.labels) == {"big": 89, "small": 10, "pair": 1}
    assert parts.lone_classes == ["lone"]
    assert parts.train.text_columns == ("body",)
    assert parts == split(data, 0.1, seed=0) != split(data, 0.1, seed=1)
    capped = split(data, 0.1, seed=0, most=20).held_out
    assert (len(capped), set(capped.labels)) == (20, {"big", "small", "pair"})


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.tuples(st.text("aAb ", max_size=3), st.sampled_from("xyz"))), st.floats(0.01, 0.99))
def test_split_keeps_rows_classes_and_duplicates(rows, share):
    data = Dataset([text for text, _ in rows], [label for _, label in rows])
    parts = split(data, share, seed=0)
    train, held = parts.train, parts.held_out
    assert sorted(zip(train.texts + held.texts, train.labels + held.labels, strict=True)) == sorted(rows)
    assert set(train.labels) == set(data.labels)
    assert set(text_keys(train.texts)).isdisjoint(text_keys(held.texts))
    assert set(parts.lone_classes) == set(data.labels) - set(held.labels)


def test_describe():
    train = Dataset(["a", "A ", "bbbb", "bbbb", ""], ["x", "y", "x", "x", "x"])
    assert describe(train, Dataset(["BBBB", "c"], ["x", "z"])).lines() == [
        "Rows: 5 (1 with no text)",
        "Classes: 2 ('x' 4, 'y' 1)",
        "Characters a text: median 2, 95% within 4, longest 4",
        "Duplicate rows: 2 (texts with conflicting labels: 1)",
        "Dev rows: 2 (1 also in training)",
        "Dev labels that training lacks: 'z'",
    ]


def test_sample(tmp_path):
    data = generate_sample(1000, seed=0)
    assert data.texts[:50] != generate_sample(1000, seed=1).texts[:50]
    assert set(Counter(data.labels).values()) == {250}
    assert all(15 <= len(text.split()) <= 200 for text in data.texts)
    assert 200 < sum(", " in text for text in data.texts) < 300  # only the hard tickets have two clauses
    write_csv(data, tmp_path / "sample.csv")
    assert read_labelled(tmp_path / "sample.csv") == generate_sample(1000, seed=0)
