"""What --output, --report and --plots may replace."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from samples import STORED

from toolkit.data import generate_sample, write_csv
from toolkit.data.examples import read_examples
from toolkit.profiling.analysis import analyse
from toolkit.runtime import Classifier, InputError

COMMANDS = {
    "out.csv": "predict bundle --input data.csv --output",
    "out.jsonl": "predict bundle --input data.csv --output",
    "out.html": "profile bundle data.csv --batch-size 4 --report",
    "eval.html": "eval bundle data.csv --report",
    "errors.csv": "eval bundle data.csv --errors",
    "changes.csv": "compare bundle bundle data.csv --output",
    "audit.csv": "audit data.csv --output",
    **{f"out.{kind}": "analyse bundle data.csv --texts 9 --plots" for kind in ("png", "svg", "pdf")},
}


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "work"))
    write_csv(generate_sample(12, seed=7), "data.csv")


def writing(name):
    if name == "audit.csv":
        pytest.importorskip("torch")
    return [*COMMANDS[name].split(), name]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_users_file_needs_force_and_an_earlier_output_does_not(cli, name):
    command = writing(name)
    Path(name).write_text("text,label\nmade with shuttle-toolkit,mine\n")
    done = cli(*command)
    assert done.returncode == 2 and "add --force" in done.stderr and "mine" in Path(name).read_text()
    assert cli(*command, "--force").returncode == cli(*command).returncode == 0


@pytest.mark.parametrize(
    "name", ["out.csv", "out.html", "out.png", "eval.html", "errors.csv", "changes.csv", "audit.csv"]
)
@pytest.mark.parametrize(
    "target", ["data.csv", "bundle/manifest.json", "run/weights.safetensors", "bundle.reference.zip"]
)
def test_an_input_or_a_models_file_is_never_replaced(cli, name, target):
    before = Path(target).read_bytes()
    Path(name).symlink_to(target)
    done = cli(*writing(name), "--force")
    assert done.returncode == 2 and "Name another file" in done.stderr and Path(target).read_bytes() == before


def test_nor_under_a_second_name_on_standard_input_or_in_a_folder_of_texts(cli, monkeypatch):
    Path("same.csv").hardlink_to("data.csv")
    Path("texts/a").mkdir(parents=True)
    Path("texts/a/1.txt").write_text("late parcel")
    with Path("data.csv").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        for source, output in (("data.csv", "same.csv"), ("-", "data.csv"), ("texts", "texts/a/1.txt")):
            done = cli("predict", "bundle", "--input", source, "--output", output, "--force")
            assert done.returncode == 2 and "would replace the input" in done.stderr


def test_the_functions_keep_the_rule_too():
    Path("out.png").symlink_to("data.csv")
    with pytest.raises(InputError, match="would replace the input"):
        analyse(Classifier.load("bundle"), read_examples("data.csv", "classify"), plots="out.png", force=True)


@pytest.mark.parametrize("command", ["eval", "profile", "sweep", "analyse", "parity run"])
def test_commands_take_an_encoding_and_columns_by_number(cli, command):
    sample = generate_sample(6, seed=7)
    rows = (
        f"{label};{' '.join(text.split())}\n" for text, label in zip(sample.texts, sample.labels, strict=True)
    )
    Path("bare.csv").write_text("".join(rows), "cp500")
    options = ["--encoding", "cp500", "--no-header", "--text-column", 2, "--label-column", 1, "--json"]
    done = cli(*command.split(), "bundle", "bare.csv", *options)
    report = json.loads(done.stdout)
    assert report.get("rows", report.get("texts", 6)) == 6 and "There is no header" in done.stderr


def test_a_model_trained_without_a_header_stores_no_column_name(cli):
    sample = generate_sample(60, seed=7)
    rows = [
        f"{label}\t{text[:60]!r}\t{text!r}\n" for text, label in zip(sample.texts, sample.labels, strict=True)
    ]
    Path("bare.tsv").write_text("".join(rows[:40]))
    Path("dev.tsv").write_text("".join(rows[40:]))
    options = ["--no-header", "--text-column", 3, "--label-column", 1, "--epochs", 1, "--hidden", 4, "--json"]
    report = json.loads(cli("train", "bare.tsv", "--dev", "dev.tsv", "--out", "new", *options).stdout)
    stored = json.loads(Path("new/run.json").read_text())
    assert (report["train_rows"], stored["text_columns"], stored["label_column"]) == (40, [], None)
