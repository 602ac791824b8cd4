"""A run: the trained weights, their settings, and the held-out texts. Nothing in it is pickled."""

from pathlib import Path
from typing import NamedTuple

import msgspec
import safetensors.numpy
import safetensors.torch

from toolkit.data.examples import Examples
from toolkit.models.model import Model
from toolkit.models.spec import ModelSpec
from toolkit.runtime import BundleError
from toolkit.runtime.bundle import TOKENIZER_FILE, store
from toolkit.runtime.bundle.manifest import StageSpec
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.runtime.stages.base import StageScores

WEIGHTS_FILE = "weights.safetensors"
HELD_OUT_FILE = "held_out.json"
GATE_FILE = "gate.safetensors"  # the n-gram gate before rounding, with its keys
SCORES_FILE = "out_of_fold.safetensors"  # each stage's logits, after a cross-validation


class RunIndex(store.Index, frozen=True, kw_only=True):
    KIND = "run"
    FILE = "run.json"

    model_id: str
    model: ModelSpec
    stages: tuple[StageSpec, ...]
    text_columns: tuple[str, ...]
    label_column: str | tuple[str, ...] | None
    label_separator: str | None = None
    class_weights: tuple[float, ...]
    class_shares: tuple[float, ...] = ()  # of the training rows, roughly
    held_out_weights: tuple[float, ...] = ()  # class weights that suit the mix of the held-out rows
    options: dict[str, object]  # a record of the training options; loading does not depend on it


class Run(NamedTuple):
    info: RunIndex
    model: Model
    held_out: Examples
    files: dict[str, bytes]

    @classmethod
    def load(cls, path: str | Path) -> "Run":
        info, files = store.read(Path(path), RunIndex)
        try:
            model = Model(info.model, msgspec.json.decode(files[TOKENIZER_FILE], type=Tokenizer))
            model.load_state_dict(safetensors.torch.load(files[WEIGHTS_FILE]))
            return cls(info, model.eval(), Examples.from_json(files[HELD_OUT_FILE]), files)
        except (KeyError, RuntimeError, msgspec.DecodeError, safetensors.SafetensorError) as error:
            raise BundleError(f"{path} is damaged: its files do not fit its settings ({error}).") from error

    def out_of_fold_scores(self) -> dict[str, StageScores] | None:
        if SCORES_FILE not in self.files:
            return None
        return {name: StageScores(x) for name, x in safetensors.numpy.load(self.files[SCORES_FILE]).items()}
