import json

import pytest
from msgspec.structs import replace
from samples import STORED, tagged
from scipy.stats import binomtest

from toolkit.comparing import compare_bundles
from toolkit.data import generate_sample, write_csv
from toolkit.evaluation import evaluate
from toolkit.runtime import Bundle, Classifier, InputError

OLD, DATA = STORED / "bundle", generate_sample(300, seed=8)


def gate_alone(source, path):
    bundle = Bundle.load(source)
    gate, reader = bundle.manifest.stages
    bundle.changed(stages=(replace(gate, threshold=0.0), reader)).save(path)
    return path


def test_the_figures_agree_with_each_bundles_own(tmp_path):
    paths = OLD, gate_alone(OLD, tmp_path / "worse")
    found = compare_bundles(*paths, DATA, output=tmp_path / "changes.jsonl")
    old, new = (evaluate(Classifier.load(path), DATA) for path in paths)
    assert found.gain == pytest.approx(new.accuracy - old.accuracy)
    assert found.gain_interval[0] < found.gain < found.gain_interval[1] < 0
    assert found.p_value == pytest.approx(binomtest(found.fixed, found.fixed + found.broken).pvalue)
    losses = {label: new.per_class[label].f1 - own.f1 for label, own in old.per_class.items()}
    assert found.classes[0].label == min(losses, key=losses.get)
    answers = [[p.label for p in Classifier.load(path).predict_batch(DATA.texts)] for path in paths]
    changed = {(text, a, b) for text, a, b in zip(DATA.texts, *answers, strict=True) if a != b}
    rows = list(map(json.loads, (tmp_path / "changes.jsonl").read_text().splitlines()))
    assert {(row["text"], row["old"], row["new"]) for row in rows} == changed and rows[0][
        "outcome"
    ] == "broken"


def test_max_drop_fails_only_a_bundle_that_loses_more(cli, tmp_path):
    write_csv(DATA, data := tmp_path / "data.csv")
    worse = gate_alone(OLD, tmp_path / "worse")
    done = cli("compare", OLD, worse, data, "--max-drop", 1, "--json")
    drop = -100 * json.loads(done.stdout)["gain"]
    assert done.returncode == 1 and f"falls by {drop:.2f} points" in done.stderr
    for old, new, allowed in ((OLD, worse, drop), (worse, OLD, 0), (OLD, OLD, 0)):
        done = cli("compare", old, new, data, "--max-drop", allowed)
        assert done.returncode == 0 and ("could be chance" in done.stdout) == (old == new)
    assert cli("compare", OLD, worse, data, "--max-drop", "nan").returncode == 2


def test_several_labels_are_compared_as_sets_and_only_with_their_like(bundle_of, tmp_path):
    several = bundle_of("several")
    found = compare_bundles(several, gate_alone(several, tmp_path / "gate"), tagged(200, 4))
    assert found.gain == pytest.approx(found.new.evaluation.accuracy - found.old.evaluation.accuracy)
    with pytest.raises(InputError, match="different tasks"):
        compare_bundles(OLD, several, DATA)
