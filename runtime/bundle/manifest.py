"""The contents of a bundle's `manifest.json`. Runs describe their models with the same parts."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from toolkit.runtime.bundle.store import FileName, Index
from toolkit.runtime.core.gate import Count, GateSpec, Weight
from toolkit.runtime.core.scheme import Size
from toolkit.runtime.errors import InputError

MAX_WINDOW = 4096
MAX_SHUTTLES = 1000
PADDED_IDS = "padded_ids"  # the input of a teacher that is made for a GPU
NO_READER = "This needs a reader, and the bundle has only a gate."

Task = Literal["classify", "cloze"]
StageName = Literal["gate", "reader", "teacher"]
Target = Literal["cpu", "gpu"]
Precision = Literal["fp32", "fp16", "int8"]
HeadKind = Literal["paper", "guided"]

Window = Annotated[int, Meta(ge=1, le=MAX_WINDOW)]
Shuttles = Annotated[int, Meta(ge=0, le=MAX_SHUTTLES)]


class TensorSpec(Struct, frozen=True, kw_only=True):
    """A graph's input or output. A name in `shape` is a size that varies; `batch` comes first if at all."""

    dtype: Literal["float32", "float16", "int32", "int64", "bool"]
    shape: tuple[int | str, ...]


class WeightSpec(Struct, frozen=True, kw_only=True):
    """Where one of a graph's initializers lies in `weights.bin`."""

    dtype: Literal["float32", "float16", "int8", "int16", "int32", "int64", "bool"]
    shape: tuple[Count, ...]
    offset: Count


class GraphSpec(Struct, frozen=True, kw_only=True):
    """An output called `next_x` is the new value of the input `x`."""

    file: FileName
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    weights: dict[str, WeightSpec] = {}


class PassSpec(Struct, frozen=True, kw_only=True):
    """One walk over the text. Without a head it reads everything."""

    cell: str
    head: str | None = None
    reverse: bool = False
    prefix: bool = False  # read the cloze query first


class ReaderSpec(Struct, frozen=True, kw_only=True):
    passes: Annotated[tuple[PassSpec, ...], Meta(min_length=1)]
    head: HeadKind | None
    R: Window
    K: Size
    N: Shuttles
    layers: Annotated[int, Meta(ge=1, le=8)]
    hidden: Size
    pinned: Literal[0, 2] = 0  # extra hidden units, held at +1 and -1, that fix int8's dynamic range
    width: Size = 1024  # the most tokens that one call of the cell reads


class StageSpec(Struct, frozen=True, kw_only=True):
    """How a stage's logits become probabilities, and when the cascade stops there."""

    name: StageName
    sharpness: Weight = 1.0  # 1 / temperature, for the stage's own answer
    mix: tuple[Weight, ...] = (1.0,)  # weights of the logits of every stage so far, in the cascade
    rule: Literal["confidence", "decision"] = "confidence"
    threshold: Weight = 0.0  # answer here if the rule's certainty is at least this
    # With several labels a text, one number for each label:
    offsets: tuple[Weight, ...] = ()  # added to the mixed logits
    own_offsets: tuple[Weight, ...] = ()  # and to the stage's own
    cutoffs: tuple[Annotated[float, Meta(gt=0, lt=1)], ...] = ()  # the probability from which it is given
    assurance: tuple[
        Weight, ...
    ] = ()  # weights of the signs, then an intercept; it abstains if their sum is below 0

    def alone(self) -> "StageSpec":
        """For the stage's own answer."""
        return StageSpec(
            name=self.name, mix=(self.sharpness,), offsets=self.own_offsets, cutoffs=self.cutoffs
        )


class CalibrationRecord(Struct, frozen=True, kw_only=True):
    """How and where the stages were fitted."""

    goal: str
    rows: Count
    precision: Precision
    backend: str
    device: str
    accuracy: float | None  # on those rows; None if they had no labels
    stage_share: dict[str, float]
    notes: tuple[str, ...] = ()
    min_precision: float | None = None  # goals for abstaining, which a later calibration keeps
    min_coverage: float | None = None
    out_of_scope_rows: Count = 0


class Pruning(Struct, frozen=True, kw_only=True):
    """What `export --max-mb` kept of the run's model."""

    gate_bytes: Count
    vocabulary: Count  # words with an embedding; with none, the reader was left out


class Manifest(Index, frozen=True, kw_only=True):
    KIND = "bundle"
    FILE = "manifest.json"

    model_id: str
    task: Task
    labels: tuple[str, ...]
    text_columns: tuple[str, ...]
    label_column: str | tuple[str, ...] | None  # several are one for each label
    label_separator: str | None = None
    target: Target
    precision: Precision
    gate: GateSpec | None
    reader: ReaderSpec | None
    stages: Annotated[tuple[StageSpec, ...], Meta(min_length=1)]
    graphs: dict[str, GraphSpec]
    class_weights: tuple[
        Annotated[float, Meta(gt=0)], ...
    ] = ()  # in the order of `labels`, if trained with any
    class_shares: tuple[Annotated[float, Meta(ge=0, le=1)], ...] = ()  # of the training rows, roughly
    calibration: CalibrationRecord | None = None
    pruning: Pruning | None = None
    teacher_tokens: Window = 512  # the most in one input of the teacher

    @property
    def multi_label(self) -> bool:
        return bool(self.stages[0].cutoffs)

    @property
    def passes(self) -> tuple[PassSpec, ...]:
        return self.reader.passes if self.reader else ()

    def required_reader(self) -> ReaderSpec:
        if self.reader is None:
            raise InputError(NO_READER)
        return self.reader

    @property
    def runs_graphs(self) -> bool:
        """Whether the cascade ever needs more than the core."""
        return self.gate is None or self.gate.kind == "mlp" or self.stages[0].threshold > 0

    def __post_init__(self) -> None:
        names = [stage.name for stage in self.stages]
        needed: set[str | None] = {"answer" if name == "reader" else name for name in names}
        needed |= {graph for walk in self.passes for graph in (walk.cell, walk.head)}
        linear = self.gate if self.gate and self.gate.kind == "ngram" else None
        faults = {
            "a graph is not listed": not needed <= {None, *self.graphs},
            "the stages are out of order": names not in _STAGE_ORDERS,
            "the gate and the stages disagree": ("gate" in names) != (self.gate is not None),
            "the reader and the stages disagree": ("reader" in names) != (self.reader is not None),
            "a bundle for a GPU has no reader": self.target == "gpu" and not self.reader,
            "a stage has the wrong number of mixing weights": any(
                len(stage.mix) != position + 1 for position, stage in enumerate(self.stages)
            ),
            "the cutoffs and the labels disagree": any(
                len(numbers) != len(self.labels) * self.multi_label
                for stage in self.stages
                for numbers in (stage.offsets, stage.own_offsets, stage.cutoffs)
            ),
            "the class weights and the labels disagree": len(self.class_weights) not in (0, len(self.labels)),
            "the labels and the graphs disagree": self.task == "classify"
            and any(
                graph.outputs["logits"].shape[1:] != (len(self.labels),)
                for graph in self.graphs.values()
                if "logits" in graph.outputs
            ),
            "a guided reader has no n-gram gate": self.reader and self.reader.head == "guided" and not linear,
            "the labels are too few or repeated": self.task == "classify"
            and not 2 <= len(self.labels) == len(set(self.labels)),
            "the gate and the labels disagree": linear and len(linear.bias) != len(self.labels),
            "a cloze model has more stages than its reader": self.task == "cloze" and names != ["reader"],
            "the gate's buckets are not a power of two from 2 up": linear
            and not linear.check_bits
            and (linear.buckets < 2 or linear.buckets.bit_count() != 1),
        }
        for fault, found in faults.items():
            if found:
                raise ValueError(fault)


_STAGE_ORDERS = (["gate"], ["reader"], ["gate", "reader"], ["gate", "teacher"], ["gate", "reader", "teacher"])
