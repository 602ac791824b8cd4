"""Scores to labels, and abstaining."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny_gate import TinyGate

from toolkit.runtime import BundleError
from toolkit.runtime.bundle.manifest import StageSpec
from toolkit.runtime.stages.base import Scored, nothing_strange
from toolkit.runtime.stages.cascade import router_for

TINY = TinyGate(3)


def answer(specs, *logits):
    stages = {
        spec.name: SimpleNamespace(score=lambda items, own=own: Scored(np.array([own]), [1]))
        for spec, own in zip(specs, logits, strict=True)
    }
    return router_for(stages, specs, tuple("abcde"[: len(logits[0])]), nothing_strange).classify(["text"])[0]


@given(
    st.lists(st.tuples(st.floats(-900, 900), st.floats(-3, 3), st.floats(0.05, 0.95)), min_size=2, max_size=5)
)
def test_several_labels_are_those_that_reach_their_cutoffs_best_first(rows):
    logits, offsets, cutoffs = zip(*rows, strict=True)
    found = answer([StageSpec(name="gate", mix=(0.5,), offsets=offsets, cutoffs=cutoffs)], logits)
    wanted = [(1 + math.tanh((logit / 2 + offset) / 2)) / 2 for logit, offset, _ in rows]
    assert found.probabilities == pytest.approx(wanted, abs=1e-9)
    passing = [
        label for label, cutoff in zip(found.classes, cutoffs, strict=True) if found.scores[label] >= cutoff
    ]
    assert list(found.labels) == sorted(passing, key=lambda label: -found.scores[label])
    assert (found.label, found.confidence, found.reason) == (*found.top(1)[0], None)


@pytest.mark.parametrize(
    ("logits", "stage"), [((5, -5), "gate"), ((-5, -5), "gate"), ((5, -2), "reader"), ((0.3, -5), "reader")]
)
def test_a_text_goes_on_if_any_label_is_near_its_cutoff(logits, stage):
    form = {"offsets": (0, 0), "cutoffs": (0.5, 0.1)}
    specs = [StageSpec(name="gate", threshold=0.8, **form), StageSpec(name="reader", mix=(1, 1), **form)]
    assert answer(specs, logits, (0, 0)).stage == stage


def test_cutoffs_that_do_not_fit_the_scores_are_refused():
    with pytest.raises(BundleError, match="cutoffs"):
        answer([StageSpec(name="gate", offsets=(0, 0), cutoffs=(0.5, 0.5))], (1, 2, 3))
    with pytest.raises(ValueError, match="abstaining"):
        answer([StageSpec(name="gate", assurance=(1, 2))], (1, 2))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "empty"),
        (" \n", "empty"),
        ("qzx 4711", "unfamiliar"),
        ("東京", "unfamiliar"),
        ("qzx parcel", None),
        ("invoices", None),
        ("счёт", None),
    ],
)
def test_a_text_with_nothing_known_gets_no_labels(text, reason):
    found = TINY.router.classify_text(text)
    assert (found.reason, found.labels) == (reason, () if reason else (found.label,))
    assert TINY.gate.scorer.strangeness([text])[0, 0] == (reason == "unfamiliar")


def test_it_is_unsure_where_the_weighted_signs_fall_below_zero():
    spec = StageSpec(name="gate", assurance=(1, *[0] * 6, -math.log(0.9 / 0.1)))
    sure, unsure = (answer([spec], (0, math.log(odds))) for odds in (9.1, 8.9))
    assert (sure.labels, sure.reason, unsure.labels, unsure.reason, unsure.label) == (
        ("b",),
        None,
        (),
        "unsure",
        "b",
    )
