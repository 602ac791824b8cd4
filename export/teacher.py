"""The teacher as a bundle's third stage."""

from typing import TYPE_CHECKING

from toolkit.runtime import Bundle, InputError
from toolkit.runtime.bundle.manifest import GraphSpec, StageSpec, TensorSpec
from toolkit.runtime.stages.teacher import TEACHER_TOKENIZER_FILE
from toolkit.training.run import Run

if TYPE_CHECKING:
    from toolkit.models.teacher import Teacher


def teacher_of(run: Run) -> "Teacher":
    if TEACHER_TOKENIZER_FILE not in run.files or run.model.gate is None:
        raise InputError("A teacher stage needs a run that was trained with --teacher and has a gate.")
    from toolkit.models.teacher import Teacher

    return Teacher.from_files(run.files, run.info.model.labels)


def add_teacher(bundle: Bundle, teacher: "Teacher") -> Bundle:
    """The teacher runs on the CPU whatever the target, in int8 unless the bundle is fp32."""
    manifest = bundle.manifest
    graph = GraphSpec(
        file="teacher.onnx",
        inputs={"ids": TensorSpec(dtype="int64", shape=("batch", "tokens"))},
        outputs={"logits": TensorSpec(dtype="float32", shape=("batch", len(manifest.labels)))},
    )
    stages = (*manifest.stages, StageSpec(name="teacher", mix=(0.0, 0.0, 1.0)))
    files = {
        graph.file: teacher.to_onnx(int8=manifest.precision != "fp32"),
        TEACHER_TOKENIZER_FILE: teacher.tokenizer_json,
    }
    return Bundle(
        bundle.changed(stages=stages, graphs=manifest.graphs | {"teacher": graph}).manifest,
        bundle.files | files,
    )
