import json
import sys

import numpy as np
import pytest
from msgspec.structs import replace
from samples import KINDS, examples_for, text_of

from toolkit.runtime import Classifier, InputError, attribution

TEXT = "Hello. There is a problem with my invoice, qzxv."


def answered_by(stage, bundle):
    classifier = Classifier.load(bundle)
    gate, reader = classifier.bundle.manifest.stages
    return classifier.with_stages([replace(gate, threshold=0.0 if stage == "gate" else 2.0), reader])


def logit_of(prediction, label, several=False):
    """From the probabilities alone."""
    others, own = [p for name, p in prediction.scores.items() if name != label], prediction.scores[label]
    return np.log(own) - (np.log(1 - own) if several else np.log(others).mean())


@pytest.mark.parametrize("kind", ["stored", "guided", "several"])
def test_the_gates_contributions_add_up_to_the_logit_of_any_label(bundle_of, kind):
    classifier = answered_by("gate", bundle_of(kind))
    for label in classifier.labels:
        found = classifier.explain(TEXT, label)
        total = found.bias + sum(part.weight for part in found.contributions)
        assert found.method == "exact" and total == pytest.approx(found.logit, abs=1e-6)
        assert total == pytest.approx(logit_of(found.prediction, label, kind == "several"), abs=1e-5)
    with pytest.raises(InputError, match="no label 'nope'"):
        classifier.explain(TEXT, "nope")


@pytest.mark.parametrize("stage", ["gate", "reader"])
def test_the_telling_word_weighs_most_and_an_unknown_one_is_marked(bundle_of, stage):
    found = answered_by(stage, bundle_of()).explain(TEXT, "billing")
    words = {found.text[part.start : part.end]: part for part in found.contributions}
    assert max(words, key=lambda word: words[word].weight) == "invoice"
    assert words["invoice"].known and not words["qzxv"].known


def test_a_later_stage_is_explained_by_leaving_each_word_out(bundle_of):
    classifier, words = answered_by("reader", bundle_of("stored")), text_of(12).split()
    found = classifier.explain(" ".join(words))
    shorter = classifier.predict_batch([" ".join(words[:at] + words[at + 1 :]) for at in range(12)])
    falls = [logit_of(found.prediction, found.towards) - logit_of(own, found.towards) for own in shorter]
    assert (found.method, found.bias) == ("occlusion", None)
    assert [part.weight for part in found.contributions] == pytest.approx(falls, abs=1e-4)


def test_occlusion_of_a_long_text_is_bounded(bundle_of, monkeypatch):
    monkeypatch.setitem(attribution._CHARACTERS, "reader", 10_000)
    found = answered_by("reader", bundle_of("stored")).explain(text_of(400))
    assert len(found.contributions) == 400 and 1 < len({part.weight for part in found.contributions}) < 8


def test_the_route_says_why_a_text_went_on_or_not(bundle_of):
    classifier, seen = Classifier.load(bundle_of("stored")), set()
    for text in examples_for("guided").texts[:60]:
        first, *rest = (found := classifier.explain(text)).route
        goes_on = found.prediction.stage == "reader"
        assert bool(rest) == goes_on == (first.certainty < first.threshold) == ("goes on" in first.sentence())
        seen.add(goes_on)
    assert seen == {True, False}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_gives_one_contribution_a_token(bundle_of, kind):
    items = examples_for(kind)[:3] if kind == "cloze" else [TEXT, "", "ﬁ 日本 ǆ ß"]
    for found in map(Classifier.load(bundle_of(kind)).explain, items):
        assert len(json.loads(json.dumps(found.to_dict()))["contributions"]) == found.prediction.tokens_total


def test_the_command_colours_words_only_on_a_terminal(cli, bundle_of, monkeypatch):
    command = "explain", bundle_of("stored"), TEXT + "\x1b[2J", "--label", "billing"
    assert "Towards billing: 'invoice' +" in (plain := cli(*command).stdout) and "\x1b" not in plain
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "48;5;75minvoice\x1b[0m" in (coloured := cli(*command).stdout) and "\x1b[2J" not in coloured
