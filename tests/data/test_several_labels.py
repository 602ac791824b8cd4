"""Every way of writing several labels a text gives the same rows."""

import json

import pytest

from toolkit.data import Columns, DataFile, Dataset, describe, read_labelled, split, write_csv
from toolkit.runtime import InputError

TEXTS, LABELS = ["pay now", "hello there", "it is late"], [["billing", "urgent"], [], ["delivery"]]
FLAGS = ["billing", "urgent", "delivery"]
RECORDS = [{"text": text, "tags": labels} for text, labels in zip(TEXTS, LABELS, strict=True)]


@pytest.mark.parametrize(
    ("name", "content", "separator", "columns"),
    [
        ("a.jsonl", "\n".join(map(json.dumps, RECORDS)), None, None),
        (
            "a.txt",
            "__label__billing __label__urgent pay now\nhello there\n__label__delivery it is late",
            None,
            None,
        ),
        (
            "a.csv",
            "text,label\npay now, billing; urgent;billing;\nhello there,\nit is late,delivery",
            ";",
            None,
        ),
        (
            "a.csv",
            "text,label\npay now,\"['billing', 'urgent']\"\nhello there,[]\nit is late,['delivery']",
            None,
            None,
        ),
        (
            "a.csv",
            "id,text,billing,urgent,delivery\n1,pay now,1,TRUE,0\n2,hello there,,no,0.0\n3,it is late,0,0,1.0",
            None,
            FLAGS,
        ),
    ],
)
def test_each_layout_gives_lists(tmp_path, name, content, separator, columns):
    (tmp_path / name).write_text(content)
    data = read_labelled(DataFile(tmp_path / name, label_separator=separator), label_column=columns)
    assert (data.texts, data.labels) == (TEXTS, LABELS)
    assert "Multi-label data. Rows with several labels: 1; with none: 1" in describe(data).lines()


def test_parquet_and_our_own_csv(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "a.parquet")
    write_csv(Dataset(TEXTS, LABELS), tmp_path / "a.csv")
    assert read_labelled(tmp_path / "a.parquet").labels == read_labelled(tmp_path / "a.csv").labels == LABELS


def test_columns_of_flags_are_named_as_the_model_has_them(tmp_path):
    (tmp_path / "a.csv").write_text("Text,URGENT,Billing\npay now,1E+00,1\n")
    data = read_labelled(
        tmp_path / "a.csv", remembered=Columns(("text",), ("billing", "urgent"), multi_label=True)
    )
    assert data.labels == [["billing", "urgent"]]


def test_columns_of_flags_by_number(tmp_path):
    (tmp_path / "a.csv").write_text("pay now,1,1\nhello there,0,0\nit is late,0,1\n")
    data = read_labelled(DataFile(tmp_path / "a.csv", no_header=True), ["1"], ["2", "3"])
    assert data.labels == [["column 2", "column 3"], [], ["column 3"]]


@pytest.mark.parametrize(
    ("content", "separator", "columns", "message"),
    [
        ("text,a,b\nx,1,0\ny,0,2", None, ["a", "b"], "row 3 has '2' in 'b'"),
        ("text,a,b\nx,1,0", None, ["a", "c"], "no column 'c'"),
        ("text,label\nx,a;b\ny,B", ";", None, "differ only by case"),
        ("text,label\nx,a;b\ny,b\nz,a", None, None, "add --label-separator ';'"),
        ("text,label\nx,a;b\ny,b;c\nz,c;a\nw,a", None, None, "add --label-separator ';'"),
    ],
)
def test_faults_are_named(tmp_path, content, separator, columns, message):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_labelled(DataFile(tmp_path / "a.csv", label_separator=separator), label_column=columns)


def test_a_split_spreads_rare_labels():
    labels = [["common", "rare"]] * 4 + [["common"]] * 80 + [[]] * 16
    parts = split(Dataset([str(row) for row in range(100)], labels), 0.25, seed=0)
    assert parts.held_out.label_counts() == {"common": 21, "rare": 1}
