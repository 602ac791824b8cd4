import json
import shutil
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from samples import STORED

from toolkit.calib import curves
from toolkit.calib.candidates import candidates_for
from toolkit.calib.fitting import Goal, Timing, fit_cascade
from toolkit.calib.guarantee import certified
from toolkit.data import Dataset, generate_sample, write_csv
from toolkit.evaluation.metrics import confidence_bins
from toolkit.runtime import Bundle, InputError
from toolkit.runtime.bundle.manifest import StageSpec
from toolkit.runtime.bundle.reference import reference_beside
from toolkit.runtime.errors import CheckFailedError
from toolkit.runtime.prediction import probabilities_of
from toolkit.runtime.stages.base import Scored, StageScores, nothing_strange
from toolkit.runtime.stages.cascade import router_for

STAGES = [StageSpec(name="gate"), StageSpec(name="reader")]


def route_scored(specs, scores):
    """The core's cascade over scores that every stage has already given."""
    (rows, classes), names = scores[0].logits.shape, [spec.name for spec in specs]
    stages = {
        name: SimpleNamespace(score=lambda items, own=own: Scored(own.logits[items], [1] * len(items)))
        for name, own in zip(names, scores, strict=True)
    }
    answers = router_for(stages, specs, ("",) * classes, nothing_strange).classify(list(range(rows)))
    stage = np.array([names.index(answer.stage) for answer in answers])
    return SimpleNamespace(probabilities=probabilities_of(answers), stage=stage)


def simulate(rows, seed, strengths=(1.0, 1.3), shares=(0.5, 0.5)):
    """Stages that each see the class through noise of their own, and are three times too sure of it."""
    rng = np.random.default_rng(seed)
    answers = rng.choice(len(shares), rows, p=shares)
    truth = np.eye(len(shares))[answers]
    return [
        StageScores(3 * (s * (s * truth + rng.normal(size=truth.shape)) + np.log(shares))) for s in strengths
    ], answers


def accuracy(stages, scores, answers):
    return np.mean(route_scored(stages, scores).probabilities.argmax(axis=1) == answers)


def test_the_threshold_is_cheap_but_close_to_the_best_and_confidence_is_calibrated():
    fits = [fit_cascade(STAGES, *simulate(8000, 0), Goal(max_drop=drop)) for drop in (0.5, 3)]
    assert 0.15 < fits[0].stage_share["gate"] < fits[1].stage_share["gate"] < 1
    scores, answers = simulate(50_000, 1)
    best = candidates_for(fits[0].stages, scores).right(answers).mean(axis=1).max()
    assert fits[0].best_accuracy - fits[0].accuracy <= 0.005
    assert best - accuracy(fits[0].stages, scores, answers) < 0.01  # on new rows, give or take sampling error
    probabilities = route_scored(fits[0].stages, scores).probabilities
    bins = confidence_bins(probabilities.max(axis=1), probabilities.argmax(axis=1) == answers)
    assert sum(b.rows * abs(b.accuracy - b.confidence) for b in bins) / len(answers) < 0.015


def test_the_fit_reports_what_routing_then_does_with_three_stages():
    scores, answers = simulate(3000, 0, strengths=(1.2, 1.5, 3))
    fit = fit_cascade([*STAGES, StageSpec(name="teacher")], scores, answers, Goal(max_drop=2))
    assert accuracy(fit.stages, scores, answers) == fit.accuracy
    shares = np.bincount(route_scored(fit.stages, scores).stage) / 3000
    assert shares.tolist() == list(fit.stage_share.values()) and shares.min() > 0


def test_a_reader_that_adds_nothing_is_switched_off_unless_rows_are_few():
    fit = fit_cascade(STAGES, *simulate(5000, 0, strengths=(2, 0.01)), Goal())
    assert fit.stage_share["gate"] == 1 and "the gate answers every text" in fit.notes[0]
    fit = fit_cascade(STAGES, *simulate(100, 0, strengths=(2, 0.01)), Goal())
    assert fit.stage_share["gate"] == 0 and "too few" in fit.notes[0]


def test_a_threshold_that_is_only_lucky_on_these_rows_is_not_taken():
    scores, answers = simulate(8000, 0)
    stages = [STAGES[0], msgspec.structs.replace(STAGES[1], mix=(1.0, 1.0))]
    options = candidates_for(stages, scores)
    assert options.expected_loss(np.ones(8000))[0] == 0 < options.expected_loss(np.ones(8000))[-1]
    for seed in range(30):
        scores, answers = simulate(400, seed)
        fit = fit_cascade(STAGES, scores, answers, Goal(max_drop=1))
        options = candidates_for(fit.stages, scores)
        assert options.expected_loss(np.ones(400))[options.stages.index(fit.stages)] <= 0.01


def test_a_rare_class_that_only_the_reader_finds_is_not_sacrificed():
    scores, answers = simulate(6000, 0, strengths=(1, 5), shares=(0.997, 0.003))
    fit = fit_cascade(STAGES, scores, answers, Goal())
    assert np.mean(scores[0].logits.argmax(axis=1) == answers) > fit.best_accuracy - 0.005
    assert route_scored(fit.stages, scores).probabilities.argmax(axis=1)[answers == 1].mean() > 0.9


@pytest.mark.parametrize("labelled", [True, False])
def test_the_guarantee_holds_as_often_as_it_says(labelled):
    population, answers = simulate(30_000, 999)
    stages = [STAGES[0], msgspec.structs.replace(STAGES[1], mix=(1.0, 1.0))]
    misses, shares = 0, []
    for seed in range(40):
        scores, known = simulate(2000, seed)
        fit = fit_cascade(stages, scores, known if labelled else None, Goal(max_drop=3, guarantee=0.9))
        options = candidates_for(fit.stages, population)
        truth = answers if labelled else options.labels[-1]
        misses += options.right(truth).mean(axis=1).max() - accuracy(fit.stages, population, truth) > 0.03
        shares.append(fit.stage_share["gate"])
    assert misses <= 4
    assert np.mean(shares) > 0.3  # and it does not get there by passing everything on


def test_a_candidate_just_past_the_drop_is_seldom_certified():
    rng = np.random.default_rng(0)

    def draw():  # the second candidate loses 4.1% of the rows and gains 2%
        luck = rng.random(1000)
        return np.stack([luck < 0.98, luck > 0.041])

    assert (
        np.mean(
            [
                1 in certified(np.hstack([draw(), draw()]), np.ones(2000), np.arange(1000), 0.02, 0.9)
                for _ in range(400)
            ]
        )
        <= 0.1
    )


def test_too_few_rows_for_a_guarantee_are_refused():
    with pytest.raises(InputError, match="300 rows are too few"):
        fit_cascade(STAGES, *simulate(300, 0), Goal(guarantee=0.95))


def test_a_budget_is_kept_by_measurement_not_by_the_estimate():
    scores, answers = simulate(3000, 0)
    timing = Timing([1, 5], lambda stages: 1 + 10 * route_scored(stages, scores).stage.mean())
    fit = fit_cascade(STAGES, scores, answers, Goal(budget_ms=4), timing=timing)
    assert 2 < fit.latency_ms == pytest.approx(1 + 10 * fit.stage_share["reader"]) and fit.latency_ms <= 4
    for goal in (Goal(budget_ms=0.9), Goal(budget_ms=1.5, max_drop=0.5)):
        with pytest.raises(CheckFailedError, match="cannot be met"):
            fit_cascade(STAGES, scores, answers, goal, timing=timing)


@pytest.mark.parametrize("goal", [Goal(max_drop=3, guarantee=0.9), Goal(budget_ms=9)])
def test_a_guarantee_and_a_budget_weigh_the_classes_as_training_did(goal):
    scores, answers = simulate(60_000, 0, strengths=(1, 2), shares=(0.97, 0.03))
    scores = [StageScores(stage.logits - 3 * np.log([0.97, 0.03])) for stage in scores]  # as if balanced
    scores[0].logits[:, 0] += 9  # but for a gate that seldom names the rare class, and so is right more often
    fit = fit_cascade(
        STAGES, scores, answers, goal, (0.5 / 0.97, 0.5 / 0.03), Timing([1, 5], lambda stages: 1)
    )
    assert route_scored(fit.stages, scores).probabilities.argmax(axis=1)[answers == 1].mean() > 0.7


def test_curves_on_a_case_worked_by_hand():
    gate, reader = np.array([1, 0, 1, 0], bool), np.array([1, 1, 1, 0], bool)
    along = curves.accuracy_by_gate_share(np.array([0.9, 0.5, 0.8, 0.6]), gate, reader)
    assert along.tolist() == [0.75, 0.75, 0.75, 0.75, 0.5]
    guided = curves.guided_curve(along, gate_ms=1, escalation_ms=10, reader_ms=10)
    assert guided.time_saved == pytest.approx([-0.1, 0.15, 0.4, 0.65, 0.9])
    assert (guided.suc, curves.random_curve(gate, reader, 1, 10).suc) == (0.6875, 0.625)


class TestCommand:
    @pytest.fixture
    def bundle(self, tmp_path):
        return shutil.copytree(STORED / "bundle", tmp_path / "bundle")

    @pytest.fixture
    def data(self, tmp_path):
        write_csv(generate_sample(600, seed=11), tmp_path / "data.csv")
        return tmp_path / "data.csv"

    def test_a_larger_drop_passes_fewer_texts_on(self, cli, bundle, data, tmp_path):
        before = Bundle.load(bundle)
        report = json.loads(
            cli("calibrate", bundle, data, "--max-drop", 30, "--out", tmp_path / "fast", "--json").stdout
        )
        assert report["stage_share"]["gate"] == 1 and Bundle.load(bundle) == before
        assert cli("calibrate", bundle, data, "--max-drop", 1).returncode == 0
        assert 0 < Bundle.load(bundle).manifest.calibration.stage_share["gate"] < 1
        assert cli("parity", STORED / "bundle.reference.zip", bundle).returncode == 0

    def test_an_impossible_budget_exits_1_and_changes_nothing(self, cli, bundle, data):
        before, done = Bundle.load(bundle), cli("calibrate", bundle, data, "--budget-ms", 1e-6)
        assert (done.returncode, Bundle.load(bundle)) == (1, before) and "cannot be met" in done.stderr

    def test_training_rows_are_left_out_and_eval_counts_them(self, cli, run_of, bundle_of, tmp_path):
        trained, fresh = generate_sample(300, seed=0), generate_sample(60, seed=12)
        write_csv(
            Dataset([text.upper() for text in trained.texts + fresh.texts], trained.labels + fresh.labels),
            tmp_path / "mixed.csv",
        )
        report = json.loads(
            cli("calibrate", bundle_of(), tmp_path / "mixed.csv", "--out", tmp_path / "b", "--json").stdout
        )
        assert (report["training_rows_left_out"], report["rows"]) == (255, 105)
        assert (
            json.loads(cli("eval", bundle_of(), tmp_path / "mixed.csv", "--json").stdout)["training_rows"]
            == 255
        )

    def test_the_list_of_training_rows_travels_with_the_reference_only(self, cli, bundle_of, tmp_path):
        write_csv(generate_sample(300, seed=0), tmp_path / "trained.csv")
        write_csv(generate_sample(300, seed=12), tmp_path / "new.csv")

        def training_rows(bundle):
            return json.loads(cli("eval", bundle, tmp_path / "trained.csv", "--json").stdout)["training_rows"]

        assert (
            cli("calibrate", bundle_of(), tmp_path / "new.csv", "--out", tmp_path / "b.zip").returncode == 0
        )
        assert (
            training_rows(tmp_path / "b.zip") == 255
            and "seen.bin" not in Bundle.load(tmp_path / "b.zip").files
        )
        assert cli("parity", tmp_path / "b.reference.zip", tmp_path / "b.zip").returncode == 0
        shutil.copy(reference_beside(bundle_of("lstm")), tmp_path / "b.reference.zip")  # another model's
        assert training_rows(tmp_path / "b.zip") is None
        (tmp_path / "b.reference.zip").unlink()
        report = json.loads(cli("calibrate", tmp_path / "b.zip", tmp_path / "new.csv", "--json").stdout)
        assert report["training_rows_left_out"] is None and "cannot be left out" in report["notes"][-1]
        refused = cli("calibrate", tmp_path / "b.zip", tmp_path / "new.csv", "--guarantee", 0.9)
        assert refused.returncode == 2 and "--guarantee needs it" in refused.stderr

    def test_a_users_file_in_the_references_place_is_left_alone(self, cli, bundle_of, data, tmp_path):
        (tmp_path / "b.reference.zip").write_text("mine")
        assert cli("calibrate", bundle_of(), data, "--out", tmp_path / "b", "--force").returncode == 2
        assert (tmp_path / "b.reference.zip").read_text() == "mine" and not (tmp_path / "b").exists()

    def test_a_format_2_bundle_still_knows_its_training_rows_alone(self, cli, bundle, data):
        assert cli("calibrate", bundle, data).returncode == 0
        assert json.loads(cli("eval", bundle, data, "--json").stdout)["training_rows"] is not None

    @pytest.mark.parametrize("kind", ["stored", "guided"])
    def test_too_few_rows_or_classes_are_refused_and_change_nothing(self, cli, bundle_of, tmp_path, kind):
        bundle, sample = shutil.copytree(bundle_of(kind), tmp_path / "bundle"), generate_sample(900, seed=11)
        before, billing = (
            Bundle.load(bundle),
            [row for row, label in enumerate(sample.labels) if label == "billing"],
        )
        for rows, message in (
            ([0], "at least 100"),
            ([*range(60)] * 3, "has 60 distinct"),
            (billing, "only 1 of the"),
        ):
            write_csv(sample.take(rows), tmp_path / "few.csv")
            done = cli("calibrate", bundle, tmp_path / "few.csv")
            assert (done.returncode, Bundle.load(bundle)) == (2, before) and message in done.stderr

    def test_unlabelled_text_bounds_disagreement(self, cli, bundle, tmp_path):
        (tmp_path / "raw.txt").write_text("\n".join(generate_sample(600, seed=11).texts))
        report = json.loads(
            cli(
                "calibrate", bundle, tmp_path / "raw.txt", "--max-drop", 5, "--guarantee", 0.9, "--json"
            ).stdout
        )
        assert not report["labelled"] and 0.95 <= report["accuracy"] <= report["best_accuracy"] == 1
