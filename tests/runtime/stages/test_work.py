"""Counts of work, which catch a slow-down without a clock."""

import platform

import msgspec
import numpy as np
import pytest
from samples import STORED, python, text_of, without

from toolkit.data import generate_sample
from toolkit.runtime import Classifier


@pytest.fixture
def stored():
    return Classifier.load(STORED / "bundle")


@pytest.fixture
def calls(stored, monkeypatch):
    made, call = [], stored.backend.call
    monkeypatch.setattr(
        stored.backend, "call", lambda graph, feeds: made.append((graph, feeds)) or call(graph, feeds)
    )
    return made


def test_the_gate_calls_no_graph_and_one_text_takes_one_call(stored, calls):
    sample = generate_sample(200, seed=3).texts
    passed_on = sum(stored.predict(text).stage == "reader" for text in sample)
    assert 0 < passed_on < 150
    assert len(calls) == passed_on and {graph for graph, _ in calls} <= {"loop", "whole"}


def test_a_few_texts_take_one_call_each(stored, calls):
    stored.predict_batch(["unknown " * 99] * 3, "reader")
    assert [graph for graph, _ in calls] == ["loop"] * 3


def test_a_batch_takes_two_calls_a_window_and_drops_finished_rows(stored, calls):
    spec = stored.bundle.manifest.reader
    found = stored.predict_batch([*generate_sample(30, seed=3).texts, "unknown " * 99], "reader")
    assert len(calls) <= 2 * (spec.N + 1) + 1
    rows = [len(feeds["state"]) for graph, feeds in calls if graph == "cell"]
    assert sum(rows) == sum(-(-p.tokens_read // spec.R) for p in found) < 1.3 * len(found)
    assert rows[-1] < rows[0]


def test_short_texts_call_no_head_and_are_hardly_padded(stored, calls):
    stored.predict_batch([text_of(1 + row % 16, row) for row in range(1000)], "reader")
    assert {graph for graph, _ in calls} == {"cell", "answer"}
    counts = [feeds["end"] - feeds["start"] for graph, feeds in calls if graph == "cell"]
    assert sum(count.max() * len(count) for count in counts) < 1.2 * sum(count.sum() for count in counts)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="counts on glibc's allocator")
def test_a_new_process_reuses_its_memory_from_batch_to_batch():
    code = (
        "import resource; from toolkit.runtime import Classifier\n"
        f"classifier = Classifier.load({str(STORED / 'bundle')!r})\n"
        "for turn in range(25):\n"
        "    classifier.predict_batch(['My invoice is wrong. ' * 60] * 256, 'gate')\n"
        "    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)"
    )
    page_faults = [int(line) for line in python("-c", code).stdout.split()]
    assert np.median(np.diff(page_faults)) < 20


def test_a_stage_that_is_never_reached_costs_nothing(stored, calls):
    gate, reader = stored.bundle.manifest.stages
    stored.with_stages([msgspec.structs.replace(gate, threshold=0.0), reader]).predict_batch(
        generate_sample(30, seed=4).texts
    )
    assert not calls


def test_onnxruntime_is_imported_only_when_a_graph_is_first_needed():
    code = (
        "import sys; from toolkit.runtime import Classifier\n"
        f"classifier = Classifier.load({str(STORED / 'bundle')!r})\n"
        "for stage in ('gate', 'reader'):\n"
        "    classifier.predict('my invoice', stage), classifier.predict_batch(['late parcel'] * 9, stage)\n"
        "    print('onnxruntime' in sys.modules)"
    )
    assert python("-c", code).stdout.split() == ["False", "True"]


def test_a_missing_onnxruntime_fails_at_load_unless_the_gate_answers_everything(stored, tmp_path):
    gate, reader = stored.bundle.manifest.stages
    stored.bundle.changed(stages=(msgspec.structs.replace(gate, threshold=0.0), reader)).save(
        tmp_path / "gate"
    )
    code = without("onnxruntime") + (
        "from toolkit.runtime import Classifier\n"
        f"print(Classifier.load({str(tmp_path / 'gate')!r}).predict('x').stage)\n"
        f"Classifier.load({str(STORED / 'bundle')!r})"
    )
    done = python("-c", code)
    assert done.stdout == "gate\n" and 'pip install ".[cpu]"' in done.stderr
