"""`export --max-mb`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import STORED
from scipy import sparse

from toolkit.data import generate_sample
from toolkit.evaluation import evaluate
from toolkit.export import export
from toolkit.parity import check_parity
from toolkit.runtime import Classifier
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.runtime.ragged import Ragged
from toolkit.training.gate_tables import Inventory
from toolkit.training.gate_weights import GateWeights

TOKENIZER = Tokenizer(unit="word")
NAMES = [f"w{number}" for number in range(600)]


@given(st.sampled_from([2, 5, 40]), st.integers(2000, 30_000), st.integers(0, 9))
def test_pruning_keeps_to_its_budget_and_keeps_the_weights_that_matter(classes, budget, seed):
    weights = np.random.default_rng(seed).normal(0, 0.1, (600, classes)).astype(np.float32)
    weights[np.arange(550, 600), np.arange(50) % classes] = 5
    no_spellings = Ragged(np.zeros(0, np.int64), np.zeros(601, np.int64))
    inventory = Inventory(
        1, TOKENIZER.encode_texts(NAMES).values, np.ones(600, np.float32), 600, no_spellings
    )
    whole = GateWeights.from_bytes(
        GateWeights(inventory, sparse.csr_matrix(weights), np.zeros(classes)).to_bytes()
    )
    gate = whole.within(budget).gate(TOKENIZER)
    assert sum(array.nbytes for array in gate.arrays.values()) <= budget + 10 * (classes + 8)
    logits = gate.logits(NAMES[550:])
    assert (logits.argmax(axis=1) == np.arange(50) % classes).all() and np.ptp(logits, axis=1).min() > 4


@pytest.mark.parametrize(("share", "keeps_reader"), [(0.9, True), (0.3, False)])
def test_a_pruned_bundle_fits_and_passes_parity(run_of, bundle_of, tmp_path, share, keeps_reader):
    full, test = Classifier.load(bundle_of()), generate_sample(200, seed=5)
    limit = full.bundle.size_bytes * share
    report = export(run_of(), tmp_path / "bundle", max_mb=limit / 1e6)
    assert limit * 0.7 < sum(file.stat().st_size for file in (tmp_path / "bundle").iterdir()) <= limit
    assert (
        report.pruning.full_size_bytes == full.bundle.size_bytes
        and report.pruning.accuracy == report.held_out_accuracy
    )
    assert keeps_reader or not report.pruning.vocabulary
    assert check_parity(run_of(), tmp_path / "bundle", test).passed
    assert evaluate(Classifier.load(tmp_path / "bundle"), test).accuracy > evaluate(full, test).accuracy - 0.1


def test_a_pruned_reader_answers_as_before_on_the_words_that_it_kept(run_of, tmp_path):
    from toolkit.export.bundling import build_bundle
    from toolkit.export.pruning import pruned
    from toolkit.runtime.bundle.manifest import Pruning
    from toolkit.training.run import Run

    run = Run.load(run_of())
    runs = run, pruned(run, Pruning(gate_bytes=10**6, vocabulary=30))
    full, small = (Classifier(build_bundle(own, "cpu", "fp32")) for own in runs)
    assert len(small.stages.tokenizer.vocabulary) == 30
    assert small.predict("the I my", "reader") == full.predict("the I my", "reader")
    unknown = full.predict("80417", "reader").scores
    assert small.predict("parcel", "reader").scores == unknown != full.predict("parcel", "reader").scores


def test_a_bundle_that_fits_is_not_pruned(run_of, bundle_of, tmp_path):
    assert export(run_of(), tmp_path / "bundle", max_mb=1).pruning is None
    assert (tmp_path / "bundle" / "weights.bin").read_bytes() == (bundle_of() / "weights.bin").read_bytes()


@pytest.mark.parametrize(
    ("stored", "limit", "status", "message"),
    [(False, 0.003, 1, "no pruning fits"), (True, 0.003, 1, "in format 3"), (False, 0, 2, "above 0")],
)
def test_a_size_that_cannot_be_met_writes_nothing(cli, run_of, tmp_path, stored, limit, status, message):
    done = cli(
        "export", STORED / "run" if stored else run_of(), "--out", tmp_path / "bundle", "--max-mb", limit
    )
    assert done.returncode == status and message in done.stderr
    assert not list(tmp_path.iterdir())
