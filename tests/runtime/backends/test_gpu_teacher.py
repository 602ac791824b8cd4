"""The teacher on each GPU backend, against the stand-ins."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from standins.bundles import GPU_BACKENDS, TEACHER_TOLERANCE, teacher_error

from toolkit.runtime import BackendError, BundleError, Classifier
from toolkit.runtime.backends.padding import padded_batches

pytest_plugins = ["standins.fixtures"]


@pytest.mark.parametrize("backend", GPU_BACKENDS)
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_padding_changes_no_score_and_nothing_runs_on_the_host(standin, three_stages, backend, precision):
    bundle, teacher = three_stages(precision)
    with Classifier(bundle, backend, batch_sizes=(32,)) as classifier:
        classifier.backend.call = None
        classifier.warm_up()
        counts = len(standin.builds), standin.calls["cudaStreamBeginCapture"]
        assert teacher_error(classifier, teacher) < TEACHER_TOLERANCE[precision]
        assert (len(standin.builds), standin.calls["cudaStreamBeginCapture"]) == counts


@pytest.mark.parametrize("standin", ["8.6.1"], indirect=True)
def test_an_int8_bundle_has_an_fp16_teacher_in_two_shapes_for_single_texts(standin, three_stages):
    Classifier(three_stages("int8")[0], "tensorrt", batch_sizes=(1,)).close()
    assert [build["flags"] for build in standin.builds if "padded_ids" in build["inputs"]] == [{"FP16"}] * 2


def test_the_cpu_runs_a_padded_teacher_and_the_unpadded_one_of_format_2(standin, three_stages):
    for backend, target in (("cpu", "gpu"), ("cuda", "cpu")):
        bundle, teacher = three_stages("fp32", target=target)
        with Classifier(bundle, backend, batch_sizes=(1,)) as classifier:
            assert teacher_error(classifier, teacher) < TEACHER_TOLERANCE["fp32"]


def test_an_overflow_is_an_error_and_never_an_answer(three_stages):
    classifier = Classifier(three_stages("fp16")[0], "cpu")
    classifier.backend.call = lambda *_: [np.full((1, len(classifier.labels)), np.nan)]
    with pytest.raises(BackendError, match="--precision fp32"):
        classifier.predict("a text", "teacher")


def test_a_manifest_that_is_too_short_for_its_tokenizer_is_refused(three_stages):
    with pytest.raises(BundleError, match="fewer tokens"):
        Classifier(three_stages("fp16")[0].changed(teacher_tokens=100), "cpu")


@given(st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=12), max_size=20))
def test_every_input_is_padded_once_into_a_known_shape(inputs):
    shapes, found = [(1, 6), (1, 12), (2, 6), (4, 3)], []
    for places, ids in padded_batches(inputs, shapes):
        assert ids.shape in shapes and (ids[:, 0] >= 0).all()
        found += [(place, row[row >= 0].tolist()) for place, row in zip(places, ids, strict=False)]
    assert sorted(found) == list(enumerate(inputs))
