"""The README's commands run as written, and the manual's links lead somewhere."""

import json
import re
import shlex
from pathlib import Path

import pytest
from samples import ROOT

from toolkit.data import generate_sample, write_csv

README = (ROOT / "README.md").read_text("utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)


def test_the_demo_runs_the_whole_chain(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (command,) = re.findall(r"bin/toolkit (demo.*)", README)
    done = cli(*shlex.split(command))
    assert done.returncode == 0
    for part in ("generated", "Parity passed", "texts/s", "answered by the gate", "answered by the reader"):
        assert part in done.stdout
    cascade, gate, reader = map(
        float, re.search(r"Accuracy (.*?)%.*gate (.*?)%, reader (.*?)%", done.stdout).groups()
    )
    assert gate < 92 and min(reader, cascade) > 97


def test_the_steps_on_a_users_csv_and_the_python_lines(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv(generate_sample(60, seed=0), "tickets.csv")
    write_csv(generate_sample(20, seed=1), "test.csv")
    commands = [line for block in blocks("sh") for line in block.splitlines() if line.startswith("toolkit ")]
    assert len(commands) >= 6
    for command in commands:
        done = cli(*shlex.split(command, comments=True)[1:])
        assert done.returncode == 0, (command, done.stderr)
    names = {}
    exec("\n".join(blocks("python")), names)
    assert names["prediction"].label in names["classifier"].labels


def test_the_walk_through_runs(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    samples = {
        name: generate_sample(rows, rows) for name, rows in (("train", 200), ("val", 900), ("test", 300))
    }
    rows = {
        name: [*zip(own.texts, own.labels, strict=True), ("sunny", "weather")]
        for name, own in samples.items()
    }
    intents = sorted(set(samples["train"].labels))
    Path("data_full.json").write_text(json.dumps(rows))
    Path("domains.json").write_text(json.dumps({"banking": intents[:2], "credit_cards": intents[2:]}))
    page, names = (ROOT / "docs/walk-through.md").read_text("utf-8"), {}
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(block, names)
        for command in block.splitlines() if language == "sh" else ():
            done = cli(*shlex.split(command)[1:])
            assert done.returncode == 0, (command, done.stderr)
    assert names["classifier"].labels == tuple(intents)
    assert all(Path(name).exists() for name in ("audit.csv", "errors.csv", "eval.html", "profile.html"))


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_manual_names_every_command_and_option():
    import typer

    from toolkit.cli import app

    manual = "".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
    for name, command in typer.main.get_command(app).commands.items():
        options = [flag for parameter in command.params for flag in parameter.opts if flag.startswith("-")]
        assert [word for word in (f"toolkit {name}", *options) if word not in manual] == []
