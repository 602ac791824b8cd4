"""Loading: stored formats, archives, and damage."""

import contextlib
import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import STORED

from toolkit.runtime import Bundle, BundleError, Classifier, ToolkitError


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(STORED / "bundle", tmp_path / "bundle")


def edit_manifest(folder, change):
    manifest = json.loads((STORED / "bundle" / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def assert_stored_answers(path):
    classifier = Classifier.load(path)
    for case in json.loads((STORED / "answers.json").read_text()):
        found = classifier.predict(case["text"])
        assert (found.label, found.stage, found.tokens_total) == (
            case["label"],
            case["stage"],
            case["tokens_total"],
        )
        assert found.scores == pytest.approx(case["scores"], abs=0.02)


def test_a_stored_bundle_gives_the_answers_that_it_gave_when_written():
    assert_stored_answers(STORED / "bundle")


def test_archives_load_whether_we_or_the_user_made_them(copy, tmp_path):
    Bundle.load(copy).save(tmp_path / "ours.zip")
    assert_stored_answers(tmp_path / "ours.zip")
    assert_stored_answers(shutil.make_archive(tmp_path / "theirs", "zip", tmp_path, "bundle"))


@pytest.mark.parametrize("name", sorted(path.name for path in (STORED / "bundle").iterdir()))
def test_any_truncated_or_missing_file_is_named(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-9])
    with pytest.raises(BundleError, match="truncated" if name == "manifest.json" else name):
        Classifier.load(copy)
    (copy / name).unlink()
    with pytest.raises(BundleError, match=f"{name} is missing"):
        Classifier.load(copy)


@pytest.mark.parametrize(("version", "advice"), [(4, "Upgrade shuttle-toolkit"), (1, "Train again")])
def test_a_format_that_cannot_be_read_says_what_to_do(copy, version, advice):
    edit_manifest(copy, lambda manifest: manifest.update(format_version=version, reader="something else"))
    with pytest.raises(BundleError, match=advice):
        Classifier.load(copy)


@pytest.mark.parametrize("buckets", [0, 1, 3000])
def test_a_gate_of_an_impossible_size_is_refused(copy, buckets):
    edit_manifest(copy, lambda manifest: manifest["gate"].update(buckets=buckets))
    with pytest.raises(BundleError, match="power of two"):
        Classifier.load(copy)


def rewrite_manifest(folder, change, **layout):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest, **layout), newline="\r\n")


def test_a_format_2_bundle_saved_again_is_format_3_and_whole(tmp_path):
    stored = Bundle.load(STORED / "bundle")
    stored.save(tmp_path / "new")
    again = Bundle.load(tmp_path / "new")
    assert (again.manifest.format_version, again.files) == (3, stored.files)
    assert_stored_answers(tmp_path / "new")


@pytest.mark.parametrize(
    "change",
    [
        lambda manifest: manifest["labels"].reverse(),
        lambda manifest: manifest["stages"][0].update(threshold=0.5),
        lambda manifest: manifest.update(format_version=2),
        lambda manifest: manifest.pop("checksum"),
    ],
)
def test_an_edited_manifest_is_refused_but_not_one_that_was_only_laid_out_anew(tmp_path, change):
    Bundle.load(STORED / "bundle").save(tmp_path / "new")
    rewrite_manifest(tmp_path / "new", lambda manifest: None, indent=7)
    assert_stored_answers(tmp_path / "new")
    rewrite_manifest(tmp_path / "new", change)
    with pytest.raises(BundleError, match=r"manifest\.json does not match its checksum"):
        Classifier.load(tmp_path / "new")


def test_no_path_leads_out_of_a_bundle(copy, tmp_path):
    outside = shutil.move(copy / "cell.onnx", tmp_path / "cell.onnx")
    (copy / "cell.onnx").symlink_to(outside)
    with pytest.raises(BundleError, match="link to a file outside"):
        Classifier.load(copy)
    edit_manifest(copy, lambda m: m["checksums"].update({"../cell.onnx": m["checksums"].pop("cell.onnx")}))
    with pytest.raises(BundleError, match="matching regex"):
        Classifier.load(copy)


def test_a_graph_cannot_read_its_weights_from_a_file(copy, monkeypatch):
    edit_manifest(copy, lambda manifest: manifest["graphs"]["loop"].pop("weights"))
    monkeypatch.chdir(copy)
    with pytest.raises(BundleError, match="cannot load"):
        Classifier.load(copy).warm_up()


def places(node, path=()):
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    return [found for key, child in children for found in [(*path, key), *places(child, (*path, key))]]


PLACES = places(json.loads((STORED / "bundle" / "manifest.json").read_text()))
VALUES = st.sampled_from(
    [
        ...,
        None,
        True,
        -1,
        0,
        1,
        2,
        7,
        4096,
        2**40,
        -0.5,
        "",
        "batch",
        "cell",
        "paper",
        "mlp",
        "cloze",
        "reader",
        "decision",
        [],
        [1],
        {},
    ]
)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return shutil.copytree(STORED / "bundle", tmp_path_factory.mktemp("fuzz") / "bundle")


@settings(max_examples=400)
@given(st.sampled_from([p for p in PLACES if p[0] != "graphs"]) | st.sampled_from(PLACES), VALUES)
def test_a_changed_manifest_raises_only_our_errors(scratch, place, value):
    def change(node):
        for key in place[:-1]:
            node = node[key]
        node.pop(place[-1]) if value is ... else node.__setitem__(place[-1], value)

    edit_manifest(scratch, change)
    with contextlib.suppress(ToolkitError):
        classifier = Classifier.load(scratch)
        for stage in ("cascade", "reader"):
            found = [
                classifier.predict("my invoice " * 9, stage),
                *classifier.predict_batch(["late parcel " * 9, ""], stage),
            ]
            assert all(prediction.label in classifier.labels for prediction in found)


@given(st.data())
def test_a_damaged_archive_raises_only_our_errors(scratch, data):
    path = scratch.with_name("bundle.zip")
    path.unlink(missing_ok=True)
    Bundle.load(STORED / "bundle").save(path)
    whole = Bundle.load(path)
    raw = bytearray(path.read_bytes())
    raw[data.draw(st.integers(-700, 700))] ^= data.draw(st.integers(1, 255))
    path.write_bytes(raw)
    with contextlib.suppress(BundleError):
        assert Bundle.load(path) == whole
