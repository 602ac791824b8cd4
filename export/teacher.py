"""The teacher as a bundle's last stage."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from toolkit.runtime import Bundle, InputError
from toolkit.runtime.bundle.manifest import PADDED_IDS, GraphSpec, Precision, Target, TensorSpec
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


def teacher_stage(teacher: "Teacher", target: Target, precision: Precision) -> Callable[[Bundle], Bundle]:
    """What adds the teacher to a bundle. Unless that is fp32, it is int8 for a CPU and fp16 for a GPU."""
    if target == "cpu":
        model = teacher.to_onnx(int8=precision != "fp32")
        inputs = {"ids": TensorSpec(dtype="int64", shape=("batch", "tokens"))}
    else:
        model = teacher.to_padded_onnx(fp16=precision != "fp32")
        inputs = {PADDED_IDS: TensorSpec(dtype="int32", shape=("batch", "length"))}
    files = {_GRAPH_FILE: model, TEACHER_TOKENIZER_FILE: teacher.tokenizer_json}

    def with_teacher(bundle: Bundle) -> Bundle:
        manifest = bundle.manifest
        logits = TensorSpec(dtype="float32", shape=("batch", len(manifest.labels)))
        graph = GraphSpec(file=_GRAPH_FILE, inputs=inputs, outputs={"logits": logits})
        stage = replace(manifest.stages[-1], name="teacher", mix=(*[0.0] * len(manifest.stages), 1.0))
        changed = bundle.changed(
            stages=(*manifest.stages, stage),
            graphs=manifest.graphs | {"teacher": graph},
            teacher_tokens=teacher.tokenizer.longest,
        )
        return Bundle(changed.manifest, bundle.files | files)

    return with_teacher
