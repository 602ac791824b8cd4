"""The teacher as a bundle's last stage."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from toolkit.runtime import Bundle, InputError
from toolkit.runtime.bundle.manifest import GraphSpec, Precision, TensorSpec
from toolkit.runtime.stages.teacher import TEACHER_TOKENIZER_FILE
from toolkit.training.run import Run

if TYPE_CHECKING:
    from toolkit.models.teacher import Teacher

_GRAPH_FILE = "teacher.onnx"


def teacher_of(run: Run) -> "Teacher":
    if TEACHER_TOKENIZER_FILE not in run.files or run.model.gate is None:
        raise InputError("A teacher stage needs a run that was trained with --teacher and has a gate.")
    from toolkit.models.teacher import stored_teacher

    return stored_teacher(run.files, run.info.model.labels)


def _with_teacher(files: dict[str, bytes], bundle: Bundle) -> Bundle:
    manifest = bundle.manifest
    graph = GraphSpec(
        file=_GRAPH_FILE,
        inputs={"ids": TensorSpec(dtype="int64", shape=("batch", "tokens"))},
        outputs={"logits": TensorSpec(dtype="float32", shape=("batch", len(manifest.labels)))},
    )
    stages = (
        *manifest.stages,
        replace(manifest.stages[-1], name="teacher", mix=(*[0.0] * len(manifest.stages), 1.0)),
    )
    changed = bundle.changed(stages=stages, graphs=manifest.graphs | {"teacher": graph})
    return Bundle(changed.manifest, bundle.files | files)


def teacher_stage(teacher: "Teacher", precision: Precision) -> Callable[[Bundle], Bundle]:
    """What adds the teacher to a bundle. It runs on the CPU whatever the target, in int8 unless the bundle is fp32."""
    files = {
        _GRAPH_FILE: teacher.to_onnx(int8=precision != "fp32"),
        TEACHER_TOKENIZER_FILE: teacher.tokenizer_json,
    }
    return partial(_with_teacher, files)
