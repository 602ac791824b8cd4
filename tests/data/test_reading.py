import csv
import gzip
import io
import json
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolkit.data import Columns, read_labelled, read_maybe_labelled, read_records, read_texts
from toolkit.runtime.errors import InputError

ROWS = [('Café shut, "again"\nsince May', "007"), ("null", "NA"), ("It’s fine; thanks", "None")]
FUZZ = settings(derandomize=True, max_examples=120, deadline=None, database=None)


def table(rows=ROWS, header=("text", "label"), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return text.getvalue()


JSON_ROWS = [{"text": text, "label": label} for text, label in ROWS]
SAME_ROWS = {
    "clean.csv": table(),
    "bom.csv": table().encode("utf-8-sig"),
    "utf16.txt": table(delimiter="\t").encode("utf-16"),
    "utf16-no-bom.csv": table().encode("utf-16-le"),
    "windows.csv": table().encode("cp1252"),
    "semicolons.csv": table(delimiter=";"),
    "tabs.tsv": table(delimiter="\t"),
    "crlf.csv": table().replace("\n", "\r\n"),
    "cr.csv": table().replace("\n", "\r"),
    "title.csv": "Ticket summary\n\n" + table(),
    "details.csv": "Title,Tickets\nExported,today\n" + table(),
    "sep-line.csv": "sep=;\n" + table(delimiter=";"),
    "blank-rows.csv": table([ROWS[0], (), ("", ""), (" ",), *ROWS[1:], ()]),
    "index.csv": table([(at, *row) for at, row in enumerate(ROWS)], ("", "text", "label")),
    "names.csv": table(header=(" Ticket Text ", "CATEGORY")),
    "padded.csv": table(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "packed.csv.gz": gzip.compress(table().encode()),
    "lines.jsonl": "\n\n".join(map(json.dumps, JSON_ROWS)),
    "array.json": json.dumps(JSON_ROWS, indent=1),
}


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def write(name, content):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    return write


def pairs(*args, **options):
    data = read_labelled(*args, **options)
    return list(zip(data.texts, data.labels, strict=True))


@pytest.mark.parametrize("name", SAME_ROWS)
def test_every_form_gives_the_same_rows(write, name):
    assert pairs(write(name, SAME_ROWS[name])) == ROWS


@pytest.mark.parametrize("name", ["clean.csv", "title.csv", "lines.jsonl", "packed.csv.gz", "utf16.txt"])
def test_standard_input_is_told_by_its_content(write, name, monkeypatch):
    with write(name, SAME_ROWS[name]).open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert pairs("-") == ROWS


@pytest.mark.parametrize("text", ["café", "Grüße", "it’s £5", "¿mañana?", "no\xa0break", "a naïve plan"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
@pytest.mark.parametrize("rows_before", [0, 3000])
def test_one_accent_is_enough_wherever_it_is(write, text, encoding, rows_before):
    rows = [("plain words " * 5, "a")] * rows_before + [(text, "b")]
    assert pairs(write("accent.csv", table(rows).encode(encoding))) == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\na,x\n\nb,\n", "row 4 has no label"),
        ("a.csv", "text,label\na,Bug\nb,bug \n", r"'Bug' \(row 2\) and 'bug ' \(row 3\)"),
        ("a.csv", "text,label\na,x\nb,y\nc,x|y\n", "row 4 has several labels"),
        ("a.jsonl", '{"text": "a", "label": ["x", "y"]}', "row 1 has several labels"),
        ("a.txt", "__label__x a\n__label__x __label__y b", "row 2 has several labels"),
        ("a.jsonl", '{"text": "a", "label": "x"}\n{"label": "x"}', "row 2 has no 'text' field"),
        ("a.jsonl", '{"text": ["a"], "label": "x"}', "row 1 has something other than text"),
        ("a.csv", "text,label\na, b,x\n", "row 2 has 3 cell"),
        ("a.csv", 'text,label\na,x\n"b,x\nc,y\n', "row 3 has an unbalanced quote"),
        ("a.csv", 'text,label\n"a,x\nb,y\nis 5",y\nc,x\n', "row 2 has an unbalanced quote"),
        ("a.csv", "subject,body,label\na,b,x\n", "'subject', 'body'.*--text-column"),
        ("a.csv", "text,text,label\na,b,x\n", "several columns could be the text"),
        ("a.csv", "text,topic,class\na,b,x\n", "'topic', 'class'.*--label-column"),
        ("a.csv", "text,queue\na,x\n", "no label column among 'text', 'queue'"),
        (
            "a.csv",
            "Export\nask;queue\nso, how, now;bug\nwhy;question\n",
            "no text column among 'ask', 'queue'",
        ),
        ("a.csv", "text,label\n,x\n", "every text in 'text' is empty"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.csv", "\n\n", "no rows"),
        ("a.csv", "", "no rows"),
        (
            "a.csv",
            table([("plain words", "x")] * 50 + [("Не могу войти", "x")]).encode("cp1251"),
            "Save it as UTF-8",
        ),
        ("a.csv", "text,label\ncafé crème,x\n".encode() + b"th\xe9,y\n", "as UTF-8"),
        ("a.csv", "text,label\nログインできません,b\n".encode("cp932"), "Save it as UTF-8"),
        ("a.csv.gz", gzip.compress(table().encode())[:-12], "cannot be read"),
        ("a.parquet", b"PAR1\x15 cut short", "as Parquet"),
        ("a.xlsx", b"PK\x03\x04 cut short", "as a spreadsheet"),
    ],
)
def test_a_fault_is_named(write, name, content, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read_labelled(write(name, content))


def test_quotes_in_unquoted_tsv_are_text(write):
    rows = [('"Great" film', "x"), ('"never closed', "y"), ("fine", "x"), ('is 5"', "y")]
    assert pairs(write("a.tsv", "text\tlabel\n" + "\n".join(map("\t".join, rows)))) == rows


def test_a_letter_with_commas_is_one_cell(write):
    rows = [("Hi,\nthanks", "x"), ("costs 1,000\nor so", "y"), ("hi,there\nBob", "x")]
    assert pairs(write("a.csv", table(rows))) == rows


def test_accents_stored_apart_make_no_second_label(write):
    assert read_labelled(write("a.csv", "text,label\na,é\nb,e\u0301\n")).labels == ["é", "é"]


def test_a_cell_of_ten_million_characters(write):
    rows = [(("word " * 200 + "\n") * 10_000, "x"), ("short", "y")]
    assert pairs(write("a.csv", table(rows))) == rows


def test_columns_are_joined_and_remembered(write):
    data = read_labelled(write("a.csv", "Subject,Body,Queue\na,b,x\n"), ["subject", "body"], "queue")
    assert (data.texts, data.text_columns, data.label_column) == (["a\nb"], ("Subject", "Body"), "Queue")
    known = Columns(data.text_columns, data.label_column)
    assert pairs(write("a.csv", "queue,label,body,subject\nx,no,b,a\n"), remembered=known) == [("a\nb", "x")]
    assert pairs(write("a.csv", "text,label\nc,y\n"), remembered=known) == [("c", "y")]
    only_body = write("a.csv", "body,queue\nb,x\n")
    assert read_texts(only_body, ["body"], remembered=known) == ["b"]
    with pytest.raises(InputError, match="no column 'Subject', and the model was trained on"):
        read_texts(only_body, remembered=known)


def test_labels_may_be_absent(write):
    lines = ["feedback, please", "", "b"]
    assert read_maybe_labelled(write("a.txt", "\n".join(lines) + "\n")) == (lines, None)
    assert read_maybe_labelled(write("a.csv", "text,label\na,\n")) == (["a"], None)
    assert read_maybe_labelled(write("a.csv", "text,label\na,x\n")) == (["a"], ["x"])
    assert read_texts(write("a.csv", "text,label\na,x\nb,\n")) == ["a", "b"]


def test_fasttext(write):
    assert pairs(write("a.train", "__label__007 a, b\n\nc __label__x\n")) == [("a, b", "007"), ("c", "x")]


def test_parquet(tmp_path):
    when = pa.array([1, 2], pa.timestamp("ns"))
    pq.write_table(pa.table({"text": ["a", None], "label": [0, 1], "when": when}), tmp_path / "a.parquet")
    assert pairs(tmp_path / "a.parquet") == [("a", "0"), ("", "1")]


def workbook(**sheets):
    def cell(value):
        is_text = isinstance(value, str)
        return f'<c t="inlineStr"><is><t>{value}</t></is></c>' if is_text else f"<c><v>{value}</v></c>"

    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as book:
        kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
        links = "".join(
            f'<Relationship Id="{n}" Type="{kind}/worksheet" Target="worksheets/{n}.xml"/>' for n in sheets
        )
        names = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
        root = f'<Relationship Id="book" Type="{kind}/officeDocument" Target="xl/workbook.xml"/>'
        book.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{kind}"><sheets>{names}</sheets></workbook>')
        for name, rows in sheets.items():
            cells = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            book.writestr(
                f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{cells}</sheetData></worksheet>"
            )
    return content.getvalue()


def test_spreadsheet(write):
    sheet = [["Tickets"], [], ["Text", "Label"], *ROWS, [], [1.5, 2]]
    assert pairs(write("a.xlsx", workbook(notes=[["Read me"]], data=sheet))) == [*ROWS, ("1.5", "2")]
    with pytest.raises(InputError, match=r"several sheets .* 'may', 'june'"):
        read_labelled(write("a.xlsx", workbook(may=sheet, june=sheet)))


def test_folder_per_class(tmp_path):
    files = {"007/1.txt": "a\nb\n", "007/.DS_Store": "", "x/readme.txt": "c", "README.md": "About"}
    for name, text in files.items():
        (tmp_path / "train" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "train" / name).write_text(text)
    assert pairs(tmp_path / "train") == [("a\nb", "007"), ("c", "x")]
    with pytest.raises(InputError, match="a folder inside a class"):
        read_labelled(tmp_path)


def test_only_the_prefix_reaches_the_hub(monkeypatch):
    class ClassLabel:
        names = ("bad", "good")

    part = SimpleNamespace(
        features={"label": ClassLabel()}, iter=lambda size: [{"text": ["a", "b"], "label": [1, 0]}]
    )
    calls = []

    def load_dataset(name, config, streaming):
        calls.append((name, config))
        return {"train": part, "test": part}

    hub = SimpleNamespace(ClassLabel=ClassLabel, load_dataset=load_dataset)
    monkeypatch.setitem(sys.modules, "datasets", hub)
    with pytest.raises(InputError, match="no such file"):
        read_labelled("owner/name")
    assert pairs("hf:owner/name:test:en") == [("a", "good"), ("b", "bad")]
    assert calls == [("owner/name", "en")]
    with pytest.raises(InputError, match="splits 'train', 'test'"):
        read_labelled("hf:owner/name")


def test_plain_lines_need_no_extra():
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['chardet', 'pyarrow', 'python_calamine', 'torch']));"
        "from toolkit.data import read_texts; print(ascii(read_texts('-')))"
    )
    done = subprocess.run([sys.executable, "-c", script], input="\ufeffcafé\n".encode(), capture_output=True)
    assert done.stdout.decode().strip() == ascii(["café"]), done.stderr


@FUZZ
@given(st.lists(st.text('ab é,;|"\n', max_size=12), min_size=1, max_size=6), st.sampled_from(",;\t|"))
def test_written_csv_reads_back(write, texts, separator):
    rows = [(f"t{text}", "label") for text in texts]
    assert pairs(write("fuzz.csv", table(rows, delimiter=separator))) == rows


PIECES = [
    b"text",
    b"label",
    b"__label__",
    b'{"text":',
    b"\xff\xfe",
    b"\xc3\xa9",
    *(bytes([b]) for b in b'a1 ,;\t"\n\r}[\0\xe9'),
]


@FUZZ
@given(st.lists(st.sampled_from(PIECES), max_size=30), st.sampled_from(["csv", "tsv", "jsonl", "txt"]))
def test_any_bytes_give_rows_or_a_message(write, pieces, suffix):
    path = write(f"fuzz.{suffix}", b"".join(pieces))
    try:
        texts, labels = read_maybe_labelled(path)
    except InputError as error:
        assert str(error).startswith(f"{path}: ")
    else:
        assert labels is None or len(labels) == len(texts)
        assert [text for chunk in read_records(path) for text in chunk.texts] == texts
