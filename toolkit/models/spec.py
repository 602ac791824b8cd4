"""Everything that fixes a model's shape."""

from msgspec import Struct

from toolkit.runtime.bundle.manifest import ReaderSpec, Task
from toolkit.runtime.core.gate import GateSpec
from toolkit.runtime.core.scheme import Size


class ModelSpec(Struct, frozen=True, kw_only=True):
    task: Task
    labels: tuple[str, ...]
    gate: GateSpec | None
    reader: ReaderSpec | None
    embedding: Size
    backward: bool  # whether the head may go back: Shuttle, not Jump
    multi_label: bool = False
    decision: bool = False  # whether the gate has a decision network
    gate_hidden: Size = 64
    dropout: float = 0.0
    embedding_dropout: float = 0.0
    word_dropout: float = 0.0
