import csv
import json
import shutil

import pytest
from samples import STORED, Page, python, questions, text_of, without

from toolkit.data import Dataset, generate_sample, write_csv, write_questions
from toolkit.runtime import Classifier, inputs

BUNDLE = STORED / "bundle"
SAMPLE = generate_sample(120, seed=21)


@pytest.fixture
def data(tmp_path):
    write_csv(SAMPLE, tmp_path / "data.csv")
    return tmp_path / "data.csv"


def lines_of(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_a_spreadsheet_export_goes_from_training_to_predictions(cli, tmp_path):
    tickets, run, bundle = tmp_path / "tickets.csv", tmp_path / "run", tmp_path / "bundle.zip"
    with tickets.open("w", encoding="utf-16", newline="") as file:
        rows = [
            (i, f"Réf {i % 3}", text, label)
            for i, (text, label) in enumerate(zip(SAMPLE.texts, SAMPLE.labels, strict=True))
        ]
        csv.writer(file, delimiter=";").writerows([('Ticket "no"', "Subject", "Body", "Team"), *rows])
    columns = ["--text-column", "Subject", "--text-column", "Body", "--label-column", "Team"]
    done = cli(
        "train",
        tickets,
        "--out",
        run,
        *columns,
        "--epochs",
        1,
        "--hidden",
        8,
        "-R",
        5,
        "--class-weight",
        "billing=2",
        "--json",
    )
    assert json.loads(done.stdout)["R"] == 5 and "Rows: 120" in done.stderr and "\x1b" not in done.stderr
    assert json.loads(cli("export", run, "--out", bundle, "--json").stdout)["parity"]["passed"]
    assert json.loads(cli("parity", run, bundle, tickets, "--json").stdout)["texts"] == 120
    assert json.loads(cli("eval", bundle, tickets, "--json").stdout)["training_rows"] == 120
    found = lines_of(cli("predict", bundle, "--input", tickets))
    assert [row['Ticket "no"'] for row in found] == [str(i) for i in range(120)]
    assert found[0]["scores"] == pytest.approx(
        Classifier.load(bundle).predict(f"Réf 0\n{SAMPLE.texts[0]}").scores, abs=1e-5
    )


def test_eval_gives_per_class_figures_and_counts_unknown_labels_as_wrong(cli, tmp_path):
    found = [p.label for p in Classifier.load(BUNDLE).predict_batch(SAMPLE.texts)]
    write_csv(Dataset(SAMPLE.texts, ["new"] * 30 + found[30:]), tmp_path / "data.csv")
    report = json.loads(cli("eval", BUNDLE, tmp_path / "data.csv", "--json").stdout)
    assert (report["accuracy"], report["unknown_labels"], report["backend"]) == (0.75, {"new": 30}, "cpu")
    billing = report["per_class"]["billing"]
    assert (billing["recall"], billing["precision"]) == (
        1,
        found[30:].count("billing") / found.count("billing"),
    )
    assert 0 < report["read_fraction"] < 1 and sum(report["stage_share"].values()) == pytest.approx(1)
    assert "never saw, counted as wrong: 'new' (30 rows)" in cli("eval", BUNDLE, tmp_path / "data.csv").stdout


def test_predict_gives_the_fields_of_a_prediction_and_the_top_k(cli):
    classifier = Classifier.load(BUNDLE)
    assert lines_of(cli("predict", BUNDLE, "my invoice", "")) == [
        p.to_dict() for p in classifier.predict_batch(["my invoice", ""])
    ]
    (found,) = lines_of(cli("predict", BUNDLE, "my invoice", "--top-k", 2, "--stage", "gate"))
    assert list(found["scores"]) == [label for label, _ in classifier.predict("my invoice", "gate").top(2)]


def test_predict_goes_on_past_records_that_it_refuses(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_CHARACTERS", 50)
    (tmp_path / "in.jsonl").write_text(
        '{"text": "a", "id": 1}\n{broken\n{"text": "%s"}\n{"text": "b", "id": 4}\n' % ("x" * 51)
    )
    done = cli("predict", BUNDLE, "--input", tmp_path / "in.jsonl")
    found = lines_of(done)
    assert done.returncode == 2 and "2 of 4 records were refused" in done.stderr
    assert [(row["id"], row["label"] is None) for row in found] == [
        (1, False),
        (None, True),
        (None, True),
        (4, False),
    ]
    assert "row 2" in found[1]["error"] and "the limit is 50" in found[2]["error"]


def test_predict_reads_a_pipe_and_imports_nothing_heavy():
    code = (
        without("torch", "matplotlib", "scipy", "sklearn", "onnx", "pyarrow")
        + "from toolkit.cli import main; main()"
    )
    assert len(lines_of(python("-c", code, "predict", BUNDLE, "--input", "-", input="one\n\nthree\n"))) == 3
    assert "calibrate" in python("-c", without("numpy", "onnxruntime") + code, "--help").stdout


def test_explain_numbers_the_windows_in_order_and_defuses_control_codes(cli):
    text = SAMPLE.texts[0] + " \x1b[2J [bold]"
    found = json.loads(cli("explain", BUNDLE, text, "-R", 2, "-N", 1, "--json").stdout)
    shown = cli("explain", BUNDLE, text, "-R", 2, "-N", 1).stdout
    for number, (start, end) in enumerate(found["character_windows"], 1):
        assert f"[{number} {text[start:end]} {number}]" in shown
    assert "\x1b" not in shown and "\\x1b" in shown and "bold" in shown


def test_cloze_runs_through_the_same_commands(cli, bundle_of, tmp_path):
    asked, file, bundle = questions(12, seed=3), tmp_path / "questions.jsonl", bundle_of("cloze")
    write_questions(asked, file)
    found = lines_of(cli("predict", bundle, "--input", file))
    accuracy = sum(row["label"] == question.answer for row, question in zip(found, asked, strict=True)) / 12
    assert json.loads(cli("eval", bundle, file, "--json").stdout)["accuracy"] == accuracy
    assert (
        json.loads(cli("profile", bundle, file, "--batch-size", 4, "--json").stdout)["accuracy"] == accuracy
    )
    shown = cli("explain", bundle, file, "--question", 2).stdout
    assert f"Query: {asked[1].query}" in shown and f"[1 {asked[1].passage[0]}" in shown.replace(
        "[2 ", ""
    ).replace("[3 ", "")


def test_profile_reports_every_figure(cli, data):
    report = json.loads(cli("profile", BUNDLE, data, "--batch-size", 1, "--batch-size", 500, "--json").stdout)
    assert (report["provider"], report["texts"]) == ("CPUExecutionProvider", 120)
    assert report["load_ms"] > 0 and 20 < report["memory_mb"] < 120
    assert [(batch["batch_size"], batch["calls"]) for batch in report["batches"]] == [(1, 120), (500, 1)]
    for batch in report["batches"]:
        assert 0 < batch["p50_ms"] <= batch["p95_ms"] <= batch["p99_ms"]
        assert all(batch["split_ms"][part] > 0 for part in ("tokenising", "gate", "cell", "head", "host"))


def test_the_report_stands_alone_and_shows_users_text_only_when_asked_and_escaped(cli, tmp_path):
    hostile = "<script>alert(1)</script>"
    write_csv(
        Dataset([f"{hostile} {text}" for text in SAMPLE.texts[:20]], ["<iframe>"] * 20), tmp_path / "data.csv"
    )
    for samples in (0, 2):
        assert (
            cli(
                "profile",
                BUNDLE,
                tmp_path / "data.csv",
                "--report",
                tmp_path / "r.html",
                "--samples",
                samples,
            ).returncode
            == 0
        )
        page = Page(tmp_path / "r.html")
        assert not page.tags & {"script", "iframe"} and ("mark" in page.tags) == (
            "alert" in page.text
        ) == bool(samples)
        assert page.sources and all(source.startswith("data:") for source in page.sources)


def test_the_report_leads_with_the_answer_and_leaves_out_what_does_not_apply(cli, tmp_path):
    def text_for(data):
        write_csv(data, tmp_path / "data.csv")
        assert cli("profile", BUNDLE, tmp_path / "data.csv", "--report", tmp_path / "r.html").returncode == 0
        return Page(tmp_path / "r.html").text.rpartition("Profile")[2]

    whole = text_for(Dataset([text_of(300, row) for row in range(120)], SAMPLE.labels))
    places = [
        whole.index(part) for part in ("Accuracy", "latency", "size", "Measured on", "Speed", "shuttles")
    ]
    assert places == sorted(places)
    assert "shuttles" not in text_for(Dataset(["invoice", "my parcel"] * 10, ["billing", "delivery"] * 10))


def test_sweep_tries_every_pair(cli, data):
    rows = json.loads(cli("sweep", BUNDLE, data, "-R", 2, "-R", 8, "-N", 0, "-N", 3, "--json").stdout)[
        "settings"
    ]
    assert [(row["R"], row["N"]) for row in rows] == [(2, 0), (2, 3), (8, 0), (8, 3)]
    assert rows[0]["read_fraction"] * 4 == pytest.approx(rows[2]["read_fraction"])
    assert rows[3]["accuracy"] > rows[0]["accuracy"]


def test_analyse_compares_all_three_strategies_and_draws(cli, bundle_of, data, tmp_path):
    done = cli("analyse", bundle_of("decision"), data, "--plots", tmp_path / "plots.svg", "--json")
    routing = json.loads(done.stdout)["routing"]
    assert list(routing["strategies"]) == ["random mix", "threshold", "decision network"]
    assert routing["confusion"]["both right"] + routing["confusion"]["only the gate"] == pytest.approx(
        routing["accuracy"]["gate"]
    )
    for strategy in routing["strategies"].values():
        assert (strategy["accuracy"][0], strategy["accuracy"][-1]) == (
            routing["accuracy"]["reader"],
            routing["accuracy"]["gate"],
        )
    assert (tmp_path / "plots.svg").read_text().count("t-SNE of the") == 3
    assert "of them backward" in cli("analyse", BUNDLE, data).stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train missing.csv --out run", "missing.csv"),
        ("train data.csv --out run --text-column nope", "nope"),
        ("train one.csv --out run", "at least two classes"),
        ("train data.csv --out data.csv --force", "is not a run"),
        ("train data.csv --out data.csv/run", "is a file"),
        ("export missing --out bundle", "no run at"),
        ("export damaged --out bundle", "is not a run"),
        ("predict damaged text", "cell.onnx does not match its checksum"),
        ("predict data.csv text", "not a bundle"),
        ("predict sound", "Give either"),
        ("predict sound --input data.csv --output data.csv", "would replace the input"),
        ("eval sound data.csv --stage teacher", "no stage 'teacher'"),
        ("eval sound data.csv --backend tpu", "Unknown backend"),
        ("profile sound data.csv --batch-size 0", "batch size"),
        ("calibrate sound data.csv --guarantee 95", "between 0 and 1"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(cli, data, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    write_csv(Dataset(["a", "b"], ["only", "only"]), "one.csv")
    shutil.copytree(BUNDLE, "sound")
    (shutil.copytree(BUNDLE, tmp_path / "damaged") / "cell.onnx").write_bytes(b"")
    done = cli(*command.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("missing", "command", "extra"),
    [
        ("torch", ["train", "x", "--out", "y"], "train"),
        ("torch", ["demo"], "train"),
        ("onnxruntime", ["predict", BUNDLE, "x"], "cpu"),
        ("scipy", ["eval", BUNDLE, "x"], "tools"),
        ("scipy", ["profile", BUNDLE, "x"], "tools"),
    ],
)
def test_a_missing_extra_gives_the_install_line(missing, command, extra):
    done = python("-c", without(missing) + "from toolkit.cli import main; main()", *command)
    assert done.returncode == 2 and f'pip install ".[{extra}]"' in done.stderr
