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

from toolkit.data import (
    Columns,
    DataFile,
    describe,
    read_labelled,
    read_maybe_labelled,
    read_records,
    read_texts,
)
from toolkit.runtime.errors import InputError

ROWS = [('Café shut, "again"\nsince May', "007"), ("null", "NA"), ("It’s fine; thanks", "None")]
FUZZ = settings(derandomize=True, max_examples=120, deadline=None, database=None)


def table(rows=ROWS, header=("text", "label"), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return text.getvalue()


JSON_ROWS = [{"text": text, "label": label} for text, label in ROWS]
BY_COLUMN = dict(zip(("text", "label"), zip(*ROWS, strict=True), strict=True))


def task(text, *labels, cancelled=False):
    """As Label Studio exports it, with one annotation for each label."""
    results = [[{"from_name": "kind", "type": "choices", "value": {"choices": [label]}}] for label in labels]
    annotations = [{"result": result, "was_cancelled": cancelled} for result in results]
    return {"id": 7, "data": {"text": text}, "annotations": annotations, "predictions": []}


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
    "under-a-key.json": json.dumps({"description": "Tickets", "data": JSON_ROWS}),
    "under-a-key-indented.json": json.dumps({"version": 1, "rows": JSON_ROWS}, indent=2),
    "columns.json": json.dumps({name: dict(enumerate(column)) for name, column in BY_COLUMN.items()}),
    "lists.json": json.dumps(BY_COLUMN),
    "index.json": json.dumps(dict(enumerate(JSON_ROWS))),
    "split.json": json.dumps({"columns": ["text", "label"], "index": [0, 1, 2], "data": ROWS}),
    "doccano.jsonl": "\n".join(
        json.dumps({"id": 1, "text": t, "label": [x], "Comments": []}) for t, x in ROWS
    ),
    "doccano-1.6.jsonl": "\n".join(json.dumps({"id": 1, "data": t, "label": [x]}) for t, x in ROWS),
    "studio.json": json.dumps([task(text, label) for text, label in ROWS]),
    "studio-min.json": json.dumps(
        [{"text": t, "sentiment": {"choices": [x]}, "annotator": 1} for t, x in ROWS]
    ),
    "prodigy.jsonl": "\n".join(json.dumps({"text": t, "accept": [x], "answer": "accept"}) for t, x in ROWS),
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
@pytest.mark.parametrize("rows_before", [5, 10_000])
def test_one_accent_is_enough_wherever_it_is(write, text, encoding, rows_before):
    rows = [("the parcel has not come yet and I would like my money back", "a")] * rows_before + [(text, "b")]
    assert pairs(write("accent.csv", table(rows).encode(encoding))) == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\na,x\n\nb,\n", "row 4 has no label"),
        ("a.csv", "text,label\na,Bug\nb,bug \n", r"'Bug' \(row 2\) and 'bug ' \(row 3\)"),
        ("a.csv", "text,label\na,bug\nb,ｂｕｇ\n", "differ only by"),
        ("a.csv", "text,label\na,x\nb,y\nc,x|y\n", "row 4 has several labels .* add --label-separator '\\|'"),
        ("a.jsonl", '{"text": "a", "label": "x"}\n{"label": "x"}', "row 2 has no 'text' field"),
        ("a.jsonl", '{"text": ["a"], "label": "x"}', "row 1 has something other than text"),
        ("a.csv", "text,label\na, b,x\n", "row 2 has 3 cell"),
        ("a.csv", 'text,label\na,x\n"b,x\nc,y\n', "row 3 has an unbalanced quote"),
        ("a.csv", "text,label\na,1\nb,0\nc,1.0\n", r"'1' \(row 2\) and '1.0' \(row 4\) are one number"),
        ("a.csv", "id,text,label\n1,a,x\n2,b,y\n3,c,x#y\n", "row 4 has several labels"),
        ("a.txt", "__label__x a\n__label__x,Late parcel", "row 2 has a comma in its label"),
        ("a.json", '{\n"rows": [{"text": "a"}\n', "neither JSON nor JSON Lines"),
        ("a.json", '["a", "b"]', "valid JSON, but its rows are not objects"),
        (
            "a.json",
            '{"train": [{"text": "a"}], "test": [{"text": "b"}]}',
            "several lists of rows: 'train', 'test'",
        ),
        ("a.jsonl", '{"text": "a", "label": "x", "answer": "reject"}', "every row was rejected"),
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


def test_valid_csv_is_read_as_the_standard_says_whatever_its_cells_hold(write):
    rows = [("\n".join(f"line {n},x" for n in range(12)), "x"), ("a,x\nb,y\nis 5", "y"), ("c", "x")]
    assert pairs(write("a.csv", table(rows))) == rows


def test_two_stray_quotes_never_join_rows_of_tsv_even_across_a_blank_line(write):
    assert pairs(write("a.tsv", 'text\tlabel\n"a\tx\n\nb"\ty\n')) == [('"a', "x"), ('b"', "y")]


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        ("cp1254", ["Kargom hâlâ ulaşmadı, çok geç kaldı", "Ödememi iki kez almışsınız, düzeltir misiniz"]),
        ("cp1251", ["Не могу войти в личный кабинет", "Когда привезут мой заказ"]),
        ("cp932", ["ログインできません。パスワードを忘れました", "注文した商品がまだ届いていません"]),
    ],
)
def test_other_code_pages_are_read_and_named(write, encoding, texts):
    data = read_labelled(write("a.csv", table([(text, "x") for text in texts]).encode(encoding)))
    assert data.texts == texts and f"Read as {encoding}" in data.notes[0]


def test_an_encoding_that_is_given_overrides(write):
    path = write("a.csv", table([("£5", "x")]).encode("cp1252"))
    assert pairs(DataFile(path, "cp1252")) == [("£5", "x")]
    assert pairs(DataFile(write("b.csv", table().encode("utf-8-sig")), "utf-8")) == ROWS
    with pytest.raises(InputError, match="row 2 holds bytes that are not text"):
        pairs(DataFile(path, "utf-8"))
    for name in ("klingon", "zlib"):
        with pytest.raises(InputError, match="Unknown --encoding"):
            DataFile(path, name)


@pytest.mark.parametrize("header", [("subject", "text"), ("text", "queue"), ("", "text"), ("review", "note")])
@pytest.mark.parametrize(
    "lookalike", [("Return label", "See title"), ("question", "topic"), ("Text", "Label")]
)
def test_a_later_row_does_not_win_over_a_header(write, header, lookalike):
    if header == ("review", "note") and lookalike == ("Text", "Label"):
        header = ("review", "sentiment")  # which, unlike a line such as `Title,Tickets`, names both columns
    rows = [("one", "first"), lookalike, ("three", "third")]
    place = header.index("text") if "text" in header else 0
    assert read_texts(write("a.csv", table(rows, header))) == [row[place] for row in rows]


def test_nor_over_a_header_whose_names_are_unusual_or_that_stands_alone(write):
    with pytest.raises(InputError, match="no text column among 'ask', 'queue'"):
        read_labelled(write("a.csv", "ask,queue\nlate,x\nSee title,Return label\nlost,y\n"))
    assert read_texts(write("a.csv", "review\n\nGreat review\nfine\n")) == ["Great review", "fine"]


def test_rows_above_the_header_are_named_in_the_summary(write):
    lines = describe(read_labelled(write("details.csv", SAME_ROWS["details.csv"]))).lines()
    assert "row(s) 1, 2: 'Title Tickets', 'Exported today'" in lines[0]


BARE = [(f"message number {n}", "ok" if n % 3 else "question") for n in range(9)]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.xlsx"])
def test_a_table_without_a_header_is_read_whole_if_its_columns_leave_no_doubt(write, name):
    rows = [(str(n), label, text) for n, (text, label) in enumerate([("Great review", "ok"), *BARE], 100)]
    content = (
        workbook(data=rows) if name == "a.xlsx" else table(rows[1:], rows[0], delimiter=",\t"["tsv" in name])
    )
    data = read_labelled(write(name, content))
    assert list(zip(data.texts, data.labels, strict=True)) == [("Great review", "ok"), *BARE]
    assert (data.text_columns, data.label_column) == ((), None)
    assert "no header: the text is column 3, and the label column 2" in data.notes[0]


def test_otherwise_the_message_gives_the_options_and_they_work(write):
    rows = [(label, f"about {text}", text) for text, label in BARE]
    path = write("a.csv", table(rows[1:], rows[0]))
    for columns in ((), (["message number 0"], "question")):  # naming the first row's cells must not drop it
        with pytest.raises(InputError, match="--no-header --text-column 2 --label-column 1"):
            read_labelled(path, *columns)
    assert pairs(DataFile(path, no_header=True), ["3"], "1") == BARE
    assert read_texts(DataFile(write("b.csv", "text\nb\n"), no_header=True)) == ["text", "b"]


def test_rows_that_a_labelling_tool_gave_no_label_are_left_out_and_named(write):
    tasks = [task("a", "x", "x"), task("b"), task("c", "y", cancelled=True), task("d", "y")]
    answers = zip("abcd", "xxyy", ("accept", "reject", "ignore", "accept"), strict=True)
    lines = "\n".join(json.dumps({"text": t, "label": x, "answer": answer}) for t, x, answer in answers)
    for path, note in (
        (write("a.json", json.dumps(tasks)), "not annotated: 2, 3"),
        (write("a.jsonl", lines), "rejected: 2"),
    ):
        data = read_labelled(path)
        assert (data.texts, data.labels, read_texts(path)) == (["a", "d"], ["x", "y"], list("abcd"))
        assert note in data.notes[0]
    assert read_labelled(path, label_column="answer").labels == ["accept", "reject", "ignore", "accept"]
    with pytest.raises(InputError, match="row 1 has annotations that disagree"):
        read_labelled(write("a.json", json.dumps([task("a", "x", "y")])))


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
    assert pairs(write("a.txt", "__label__x,Late, again\n__label__y , b")) == [
        ("Late, again", "x"),
        ("b", "y"),
    ]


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


def test_excels_escape_for_a_line_break_is_undone(write):
    sheet = [["text", "label"], ["one_x000D_\ntwo", "a"], ["three", "b"]]
    assert pairs(write("a.xlsx", workbook(data=sheet, blank=[])))[0] == ("one\r\ntwo", "a")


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
