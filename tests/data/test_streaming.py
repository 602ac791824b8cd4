import csv
import json
import os
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolkit.data import Chunk, open_results, read_records
from toolkit.runtime.errors import InputError


def records(path, content):
    """Each record's text, or its error."""
    path.write_bytes(content)
    chunks = read_records(path, chunk_rows=2)
    return [chunk.errors.get(at, text) for chunk in chunks for at, text in enumerate(chunk.texts)]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", b"a\n\nb", ["a", "", "b"]),
        (
            "a.csv",
            b'id,text\n1,a\n2,"b\n3\n4,c,d\n5,e\n',
            ["a", "row 3 has an", "row 4 has 1", "row 5 has 3", "e"],
        ),
        ("a.csv", b'text\n"a\n""\nb\n', ["row 2 has an unbalanced", "", "b"]),
        (
            "a.jsonl",
            b'{oops\n{"text": "a"}\n[]\n{}\n{"text": 7}',
            ["row 1 is", "a", "row 3 is", "row 4 has", "7"],
        ),
    ],
)
def test_n_records_give_n_results(tmp_path, name, content, expected):
    found = records(tmp_path / name, content)
    assert len(found) == len(expected)
    assert [text[: len(start) or None] for text, start in zip(found, expected, strict=True)] == expected


def test_a_damaged_byte_costs_one_record(tmp_path):
    found = records(tmp_path / "a.txt", "é".encode() * 200_000 + b"\nb\xff\nc\n")
    assert found[1:] == ["row 2 holds bytes that are not text in the file's encoding.", "c"]


@settings(derandomize=True, max_examples=120, deadline=None, database=None)
@given(st.lists(st.text('ab "', max_size=5), max_size=8))
def test_stray_quotes_in_tsv_lose_no_row(tmp_path_factory, texts):
    lines = ["text\tlabel", "first\tx", *(f"{text}\tx" for text in texts)]
    found = records(tmp_path_factory.getbasetemp() / "quotes.tsv", "\n".join(lines).encode())
    assert len(found) == len(texts) + 1


@pytest.mark.parametrize("sent", [b"hello\n", b"id,text\n1,hello\n", b'{"text": "hello"}\n'])
def test_a_slow_pipe_hands_over_what_has_arrived(monkeypatch, sent):
    reading, writing = os.pipe()
    with ThreadPoolExecutor(1) as pool, os.fdopen(reading) as stdin, os.fdopen(writing, "wb", 0) as pipe:
        monkeypatch.setattr(sys, "stdin", stdin)
        pipe.write(sent)
        assert pool.submit(next, read_records("-")).result(timeout=10).texts == ["hello"]


@pytest.mark.parametrize(
    ("name", "line"), [("a.txt", "{}"), ("a.csv", "1,{}"), ("a.jsonl", '{{"text": "{}"}}')]
)
def test_memory_is_flat(tmp_path, name, line):
    header = "id,text\n" if name == "a.csv" else ""
    (tmp_path / name).write_text(header + (line.format("word " * 400) + "\n") * 5000)
    tracemalloc.start()
    rows = sum(map(len, read_records(tmp_path / name)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 5000
    assert peak < (tmp_path / name).stat().st_size / 4


def test_json_results_keep_the_users_columns(tmp_path, capsys):
    row = {"id": 2**70, "text": "é", "Label": "theirs", "input_Label": [1], "error": None}
    (tmp_path / "a.jsonl").write_text(json.dumps(row))
    with open_results(None) as results:
        for chunk in read_records(tmp_path / "a.jsonl"):
            results.write(chunk, {"label": ["ours"], "scores": [{"ours": np.float32(0.5)}]})
    assert json.loads(capsys.readouterr().out) == {
        **{"id": 2**70, "text": "é", "input_input_Label": "theirs", "input_Label": [1], "input_error": None},
        **{"label": "ours", "scores": {"ours": 0.5}},
    }


@pytest.mark.parametrize(("name", "separator"), [("out.csv", ","), ("out.tsv", "\t")])
def test_table_results_are_safe_in_a_spreadsheet(tmp_path, name, separator):
    with open_results(tmp_path / name) as results:
        results.write(Chunk(["", ""], {"=a": ["-1.5", " =1+1"]}), {"scores": [{"é": 1}, None]})
        results.write(Chunk([""], {"=a": ["@x\ny"]}), {"scores": [None], "error": ["bad"]})
    with (tmp_path / name).open(encoding="utf-8", newline="") as file:
        assert list(csv.reader(file, delimiter=separator)) == [
            ["\ufeff'=a", "scores", "error"],
            ["-1.5", '{"é":1}', ""],
            ["' =1+1", "", ""],
            ["'@x\ny", "", "bad"],
        ]


def test_a_failed_job_leaves_the_earlier_output(tmp_path):
    (tmp_path / "out.csv").write_text("earlier")
    with (
        pytest.raises(InputError, match="'late' first appears"),
        open_results(tmp_path / "out.csv") as results,
    ):
        results.write(Chunk(["a"]), {"label": ["x"]})
        results.write(Chunk(["b"], {"late": [1]}), {"label": ["x"]})
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out.csv", "earlier")]
