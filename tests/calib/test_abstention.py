import json
import random
import shutil

import numpy as np
import pytest
from samples import text_of

from toolkit.calib.abstention import Answers, Restraint, fit_abstention
from toolkit.calib.cutoffs import fit_cutoffs
from toolkit.calib.forms import fit_blend
from toolkit.calib.recalibrate import calibrate
from toolkit.data import Dataset, generate_sample, write_csv
from toolkit.evaluation import evaluate
from toolkit.runtime import Classifier, InputError
from toolkit.runtime.bundle.manifest import StageSpec

GATE = (StageSpec(name="gate"),)


def simulated(rows, seed):
    """Calibrated confidences, and six signs that are noise."""
    rng = np.random.default_rng(seed)
    signs, ones = rng.normal(2.5, 2, (rows, 7)), np.ones(rows, int)
    hits = rng.random(rows) < 1 / (1 + np.exp(-signs[:, 0]))
    return Answers(ones * 0, signs, ones > 0, ones, hits.astype(int), ones < 0)


@pytest.mark.parametrize("goal", [Restraint(min_precision=0.97), Restraint(min_coverage=0.8)])
def test_a_goal_holds_on_new_rows_and_is_not_far_overshot(goal):
    new, reached = simulated(100_000, 99), []
    for seed in range(40):
        (stage,), _ = fit_abstention(GATE, simulated(5000, seed), goal, labelled=True, keeps_signs=False)
        answered = new.assurance(np.array([stage.assurance])) >= 0
        reached.append(new.hits[answered].mean() if goal.min_precision else answered.mean())
    wanted, misses = (goal.min_precision, 1) if goal.min_precision else (goal.min_coverage, 8)
    assert np.sum(np.array(reached) < wanted) <= misses and np.mean(reached) < wanted + 0.015


def test_offsets_calibrate_each_label_and_rare_labels_stay_near_the_shared_cutoff():
    rng = np.random.default_rng(0)
    logits = rng.normal([-1, -2, -4, -11], [3, 1, 2, 2], (6000, 4))
    answers = rng.random(logits.shape) < 1 / (1 + np.exp(-logits))
    blend = fit_blend([(logits - [1, -1, 0, 0]) * 2], answers)
    assert blend.weights == pytest.approx([0.5], abs=0.04) and blend.offsets[:3] == pytest.approx(
        [1, -1, 0], abs=0.25
    )
    easy, hard, _, rare = fit_cutoffs(1 / (1 + np.exp(-logits)), answers)
    assert answers[:, 3].sum() < 3 and hard < rare - 0.05 < easy


@pytest.fixture
def bundle(bundle_of, tmp_path):
    shutil.copytree(bundle_of("stored"), tmp_path / "bundle")
    return tmp_path / "bundle"


def noisy(rows, seed):
    """A fifth of the texts say nothing about their label."""
    sample = generate_sample(rows, seed)
    return Dataset(
        [text if row % 5 else f"thank you {text_of(1, row)} {row}" for row, text in enumerate(sample.texts)],
        sample.labels,
    )


def test_a_precision_holds_and_a_later_calibration_remembers_it(cli, bundle, tmp_path):
    test = noisy(1500, 12)
    before = evaluate(Classifier.load(bundle), test)
    write_csv(noisy(1500, 11), tmp_path / "dev.csv")
    wanted = round(before.precision + 0.07, 2)
    for options in (["--min-precision", wanted, "--max-drop", 2], ["--budget-ms", 1000]):
        done = cli("calibrate", bundle, tmp_path / "dev.csv", *options, "--json")
        assert json.loads(done.stdout)["precision"] > wanted
        after = evaluate(Classifier.load(bundle), test)
        assert after.precision >= wanted and 0.4 < after.coverage < 0.95 and after.abstained["unsure"]
    with pytest.raises(InputError, match="takes labelled rows"):
        calibrate(bundle, without_labels(tmp_path, test))
    calibrate(bundle, tmp_path / "dev.csv", min_coverage=1)
    assert evaluate(Classifier.load(bundle), test).coverage == 1


def without_labels(folder, data):
    (folder / "texts.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in data.texts))
    return folder / "texts.jsonl"


def test_a_goal_that_cannot_be_met_exits_1_with_the_best_that_can(cli, bundle, tmp_path):
    write_csv(noisy(300, 11), tmp_path / "dev.csv")
    manifest = (bundle / "manifest.json").read_bytes()
    for options in (["--min-precision", 0.999], ["--min-precision", 0.95, "--min-coverage", 0.95]):
        done = cli("calibrate", bundle, tmp_path / "dev.csv", *options)
        assert done.returncode == 1 and (bundle / "manifest.json").read_bytes() == manifest
    best = done.stderr.partition("The best that can is ")[2].partition(",")[0]
    assert (
        cli(
            "calibrate", bundle, tmp_path / "dev.csv", "--min-precision", best, "--min-coverage", 0.95
        ).returncode
        == 0
    )
    assert cli("calibrate", bundle, tmp_path / "dev.csv", "--min-precision", 97).returncode == 2


def test_out_of_scope_texts_teach_it_what_confidence_alone_misses(bundle_of, tmp_path):
    def strays(seed):
        """They have a telling word, among others that the model never saw."""
        rng = random.Random(seed)
        return [
            f"{text[:150]} {' '.join(str(rng.random())[2:] for _ in range(9))}"
            for text in generate_sample(100, seed).texts
        ]

    refused, test = [], generate_sample(500, 4)
    for given in (None, strays(1)):
        calibrate(
            bundle_of(),
            generate_sample(600, 3),
            min_coverage=0.9,
            out_of_scope=given,
            out=tmp_path / "out",
            force=True,
        )
        classifier = Classifier.load(tmp_path / "out")
        refused.append(np.mean([not answer.labels for answer in classifier.predict_batch(strays(2))]))
        assert evaluate(classifier, test).coverage > 0.87
    assert refused[0] < 0.7 < 0.95 < refused[1]
    calibrate(tmp_path / "out", generate_sample(600, 5), max_drop=3)
    assert (
        np.mean([not answer.labels for answer in Classifier.load(tmp_path / "out").predict_batch(strays(2))])
        > 0.95
    )
