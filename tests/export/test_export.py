import shutil

import msgspec
import numpy as np
import onnx
import pytest
from samples import KINDS, STORED, python, stems, text_of, without

from toolkit.data import Dataset
from toolkit.evaluation import Reference, compare
from toolkit.export import cell, export
from toolkit.export.bundling import build_bundle
from toolkit.parity import check_parity
from toolkit.runtime import Bundle, Classifier, InputError
from toolkit.runtime.bundle.reference import reference_beside
from toolkit.runtime.errors import CheckFailedError
from toolkit.training.run import Run


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_exports_as_plain_onnx_and_passes_parity(run_of, bundle_of, kind, precision):
    folder = bundle_of(kind, precision)
    for path in folder.glob("*.onnx"):
        onnx.checker.check_model(path)
        model = onnx.load(path)
        assert (model.ir_version, model.opset_import[0].version) == (8, 17)
    edges = Dataset([text_of(n) for n in (0, 1, 7, 8, 9, 5000)], ["billing"] * 6)
    report = check_parity(run_of(kind), folder, None if kind == "cloze" else edges)
    assert report.passed, report.failures()
    assert {"Python loop: jumps", "composed graph: jumps"} <= {check.name for check in report.checks}


def test_the_weights_are_stored_once(bundle_of):
    bundle = Bundle.load(bundle_of("guided", "fp32"))
    tables = [
        [(entry.key, entry.value) for entry in tensor.external_data]
        for name in ("cell", "loop")
        for tensor in onnx.load_from_string(bundle.graph_bytes(name)).graph.initializer
        if tensor.name.startswith("embedding")
    ]
    assert tables[0] == tables[1] != []


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("blocks", [(3, 0, 1, 2), (0, 1, 3, 2), (0, 3, 2, 1)])
def test_swapped_gate_blocks_fail_at_the_first_step_and_leave_no_bundle(
    run_of, tmp_path, monkeypatch, precision, blocks
):
    monkeypatch.setattr(cell, "ONNX_BLOCKS", blocks)
    with pytest.raises(CheckFailedError, match="forced path: step 1 is the first to differ"):
        export(run_of(), tmp_path / "bundle", precision=precision)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("precision", "part", "graph", "check"),
    [
        ("fp32", "heads.0.linear.bias", "shuttle", "Python loop: jumps"),
        ("fp32", "heads.0.linear.bias", "loop", "composed graph: jumps"),
        ("fp32", "answer.linear.bias", "answer", "Python loop: scores"),
        ("int8", "answer.linear.bias", "loop", "composed graph: labels"),
    ],
)
def test_a_fault_in_one_graph_is_found_and_named(precision, part, graph, check):
    run, reference = Run.load(STORED / "run"), Reference.load(STORED / "bundle.reference.zip")
    sound = build_bundle(run, "cpu", precision)
    assert compare(reference, Classifier(sound)).passed
    run.model.reader.state_dict()[part][-1] += 50
    faulty = sound.files | {f"{graph}.onnx": build_bundle(run, "cpu", precision).graph_bytes(graph)}
    assert check in compare(reference, Classifier(Bundle(sound.manifest, faulty))).failures()


def test_other_token_ids_or_another_gate_fail():
    reference, bundle = Reference.load(STORED / "bundle.reference.zip"), Bundle.load(STORED / "bundle")
    shifted = reference._replace(tokens=reference.tokens.holding(np.roll(reference.tokens.values, 1)))
    assert "token ids: text 0" in compare(shifted, Classifier(bundle)).failures()
    gate = msgspec.structs.replace(bundle.manifest.gate, scale=bundle.manifest.gate.scale * 1.1)
    assert "gate scores" in compare(reference, Classifier(bundle.changed(gate=gate))).failures()


@pytest.mark.parametrize("array", ["table", "checks", "multipliers"])
def test_parity_finds_a_gate_whose_tables_differ_from_pytorchs(run_of, bundle_of, array):
    run = Run.load(run_of())
    run.model.gate.get_buffer(array).copy_(run.model.gate.get_buffer(array).roll(1, 0))
    faulty = Classifier(build_bundle(run, "cpu", "int8"))
    assert not compare(Reference.load(reference_beside(bundle_of())), faulty).passed


def test_the_graph_and_pytorch_agree_with_the_core_on_unknown_words(tmp_path):
    from toolkit.training import train

    train(stems(400, "abcd"), tmp_path / "run", hidden=8, embedding=8, epochs=1, ngrams=3)
    export(tmp_path / "run", tmp_path / "bundle", precision="fp32")
    odd = Dataset(
        [*stems(20, "xyz").texts, "", "refundxx " * 9, "the refunda", "teh refnuda the"], ["refund"] * 24
    )
    assert Classifier.load(tmp_path / "bundle").stages.gate.encoder.pieces(odd.texts).values.size
    report = check_parity(tmp_path / "run", tmp_path / "bundle", odd)
    assert report.passed, report.failures()


def test_parity_refuses_another_models_run_or_reference(run_of, bundle_of):
    for source in (run_of("lstm"), reference_beside(bundle_of("lstm"))):
        with pytest.raises(InputError, match="different models"):
            check_parity(source, bundle_of("guided"))


def test_parity_with_a_reference_needs_no_torch():
    code = without("torch", "onnx") + "from toolkit.cli import main; main()"
    done = python("-c", code, "parity", STORED / "bundle.reference.zip", STORED / "bundle")
    assert (done.returncode, done.stdout.splitlines()[-1][:13]) == (0, "Parity passed")


def test_a_stored_run_still_matches_its_bundle_and_exports(tmp_path):
    assert check_parity(STORED / "run", STORED / "bundle").passed
    assert export(STORED / "run", tmp_path / "new.zip").parity.passed
    assert check_parity(tmp_path / "new.reference.zip", tmp_path / "new.zip").passed


def test_out_replaces_only_our_own_bundle_and_only_with_force(run_of, tmp_path):
    ours = shutil.copytree(STORED / "bundle", tmp_path / "ours")
    theirs = tmp_path / "theirs"
    theirs.mkdir()
    (theirs / "manifest.json").write_text('{"name": "a web app"}')
    for out, force, message in [
        (ours, False, "Add --force"),
        (theirs, True, "is not a bundle"),
        (run_of(), True, "is not a bundle"),
    ]:
        with pytest.raises(InputError, match=message):
            export(run_of(), out, force=force)
    (ours / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"holds notes\.txt"):
        export(run_of(), ours, force=True)
    (ours / "notes.txt").unlink()
    assert export(run_of(), ours, force=True).model_id == Bundle.load(ours).manifest.model_id
