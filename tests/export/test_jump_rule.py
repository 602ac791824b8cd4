"""One jump rule: the design's table, training's tensors and the head's graph."""

import msgspec
import numpy as np
import onnxruntime as ort
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import text_of

from toolkit.export.bundling import build_bundle
from toolkit.export.graph import Graph
from toolkit.export.heads import write_shuttle
from toolkit.models.model import trace
from toolkit.models.reader import Reader
from toolkit.runtime import Classifier
from toolkit.training.run import Run


def next_start(start, end, length, k, R, K, guided):
    """The rule as the manual states it; None is a stop."""
    stride = -(-length // max(K - 1, 1)) if guided else 1
    landing = end + (k - 1) * stride if k > 0 else start + k * stride
    if guided:
        return max(0, min(landing, length - R))
    return None if k == 0 or end == length or landing >= length else max(0, landing)


def always(reader, k):
    """Make every head of the reader pick move `k`."""
    with torch.no_grad():
        for head in reader.heads:
            head.linear.weight.zero_()
            getattr(head, "log_weights", torch.zeros(1)).fill_(-20)
            head.linear.bias.copy_((head.moves == k) * 1000.0)


def with_reader(run, **fields):
    spec = msgspec.structs.replace(
        run.model.spec, reader=msgspec.structs.replace(run.model.spec.reader, **fields)
    )
    run.model.reader = Reader(spec, run.model.tokenizer).eval()
    return run


def test_the_papers_figure():
    starts = [0]
    for k in (5, -3, 6):
        starts.append(next_start(starts[-1], starts[-1] + 3, 20, k, 3, 10, guided=False))
    assert starts == [0, 7, 4, 12]


@settings(max_examples=150)
@given(st.data(), st.booleans(), st.integers(1, 9), st.integers(1, 8), st.integers(1, 60), st.integers(0, 50))
def test_the_heads_graph_follows_the_rule_from_any_window(run_of, data, guided, R, K, length, first):
    k = data.draw(st.integers(-K, K).filter(lambda k: k or not guided))
    start = data.draw(st.integers(0, length - 1))
    end = min(start + R, length)
    reader = with_reader(
        Run.load(run_of("guided")), R=R, K=K, head="guided" if guided else "paper"
    ).model.reader
    always(reader, k)
    graph = Graph("shuttle")
    write_shuttle(graph, reader, 0, reader.spec)
    spec, onnx_bytes = graph.finish()
    columns = {
        "start": first + start,
        "end": first + end,
        "first": first,
        "last": first + length,
        "trail": first,
        "unread": 1,
    }
    feeds = {name: np.array([[value]], np.int32) for name, value in columns.items()}
    feeds |= {
        "window": np.array([R], np.int32),
        "evidence": np.zeros(200, np.float32),
        "gate_logits": np.zeros((1, 4), np.float32),
        "state": np.zeros((1, 32), np.float32),
    }
    session = ort.InferenceSession(onnx_bytes)
    found = session.run(["next_start", "next_end", "done"], {name: feeds[name] for name in spec.inputs})
    wanted = next_start(start, end, length, k, R, K, guided)
    assert found[2].item() == (wanted is None) == (found[0] == found[1]).item()
    if wanted is not None:
        assert (found[0].item() - first, found[1].item() - first) == (wanted, min(wanted + R, length))


@given(st.data(), st.booleans(), st.integers(1, 9), st.integers(1, 8), st.integers(0, 5))
def test_training_and_both_loops_walk_the_path_that_the_rule_gives(run_of, data, guided, R, K, N):
    k = data.draw(st.integers(-K, K).filter(lambda k: k or not guided))
    run = with_reader(Run.load(run_of("guided")), R=R, K=K, N=N, head="guided" if guided else "paper")
    always(run.model.reader, k)
    lengths, wanted = [0, 1, max(R - 1, 0), R, R + 1, 37, 2000], []
    for length in lengths:
        path, start = [], next_start(0, 0, length, k, R, K, True) if guided else 0
        while (
            start is not None
            and length
            and len(path) <= N
            and not (guided and sum(e - s for s, e in path) >= length)
        ):
            path.append((start, min(start + R, length)))
            start = next_start(*path[-1], length, k, R, K, guided)
        wanted.append(path)
    texts, classifier = [text_of(length) for length in lengths], Classifier(build_bundle(run, "cpu", "int8"))
    batch = classifier.stages.reader.encode(texts)
    assert trace(run.model.reader, batch).windows == wanted
    assert classifier.stages.reader.read(batch).windows.spans() == wanted
    assert [classifier.explain(text).windows for text in texts] == wanted


@pytest.mark.parametrize(("gate_favours", "windows"), [(0, 1), (1, 3), (None, 3)])
def test_a_guided_reader_stops_sooner_if_the_gate_agrees(run_of, gate_favours, windows):
    run = with_reader(Run.load(run_of("guided")), N=2)
    reader, gate = run.model.reader, run.model.gate
    with torch.no_grad():
        reader.answer.linear.weight.zero_()
        reader.answer.linear.bias.copy_(torch.tensor([0.85, 0.05, 0.05, 0.05]).log())
        reader.head(0).sure_enough.fill_(0.8)
        gate.table[:] = 100 * torch.tensor([column == gate_favours for column in range(4)])
    text, classifier = text_of(200), Classifier(build_bundle(run, "cpu", "fp32"))
    assert (
        len(run.model.network_scores([text], classifier.stages.reader.encode([text]))[1].windows[0])
        == windows
    )
    for found in (classifier.predict(text, "reader"), *classifier.predict_batch([text] * 5, "reader")):
        assert found.tokens_read == windows * reader.spec.R
        assert found.confidence == found.probabilities[0]  # the gate has no say in the answer


@pytest.mark.parametrize("kind", ["paper", "bijump"])
def test_moving_by_one_each_time_equals_one_full_pass(run_of, kind):
    run = with_reader(Run.load(run_of(kind)), N=50)
    reader, text = run.model.reader, text_of(61)
    always(reader, 1)
    with torch.no_grad():
        rows = torch.from_numpy(run.model.tokenizer.rows_of(run.model.tokenizer.encode([text]).tokens.values))
        outputs = []
        for cell, walk in zip(reader.cells, reader.spec.passes, strict=True):
            vectors = reader.embedding(rows.flip(0) if walk.reverse else rows)
            for layer in cell.layers:
                vectors, _ = layer(vectors)
            outputs.append(vectors[-1])
        wanted = reader.answer(torch.cat(outputs)).numpy()
    stages = Classifier(build_bundle(run, "cpu", "fp32")).stages
    batch = stages.reader.encode([text])
    for logits in (
        trace(reader, batch).logits,
        stages.reader.read(batch).logits,
        stages.reader.read_quickest(batch).logits,
    ):
        assert logits[0] == pytest.approx(wanted, abs=1e-5)
