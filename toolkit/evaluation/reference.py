"""The reference: what PyTorch did on some texts, kept so that parity can be checked without it."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np

from toolkit.data.examples import Examples
from toolkit.runtime import BundleError
from toolkit.runtime.bundle import store
from toolkit.runtime.bundle.reference import ReferenceIndex
from toolkit.runtime.ragged import Ragged
from toolkit.runtime.stages.base import StageScores

_TEXTS_FILE = "texts.json"
_ARRAYS_FILE = "arrays.npz"


class ForcedPath(NamedTuple):
    """Windows that the cell is made to read, in the first texts, and its state before and after each."""

    starts: np.ndarray  # [step, text], counted from the first text's first token
    ends: np.ndarray
    states: np.ndarray  # [pass, 1 + step, text, state]


class Reference(NamedTuple):
    model_id: str
    examples: Examples
    tokens: Ragged
    scores: dict[str, StageScores]
    windows: Ragged  # values are [window, (start, end)]
    margin: np.ndarray  # by how little each text's closest move was chosen
    forced: ForcedPath

    def files(self) -> dict[str, bytes]:
        parts: dict[str, tuple] = {"tokens": self.tokens, "windows": self.windows, "forced": self.forced}
        parts |= {f"stage_{name}": scores for name, scores in self.scores.items()}
        arrays = {
            f"{name}.{i}": x for name, part in parts.items() for i, x in enumerate(part) if x is not None
        }
        buffer = io.BytesIO()
        np.savez(buffer, margin=self.margin, **arrays)
        return {_TEXTS_FILE: self.examples.to_json(), _ARRAYS_FILE: buffer.getvalue()}

    @classmethod
    def load(cls, path: Path) -> "Reference":
        index, files = store.read(path, ReferenceIndex)
        try:
            arrays = np.load(io.BytesIO(files[_ARRAYS_FILE]), allow_pickle=False)
            parts: dict[str, list[np.ndarray]] = {}
            for key in arrays:
                parts.setdefault(key.partition(".")[0], []).append(arrays[key])
            return cls(
                index.model_id,
                Examples.from_json(files[_TEXTS_FILE]),
                Ragged(*parts["tokens"]),
                {name[6:]: StageScores(*part) for name, part in parts.items() if name.startswith("stage_")},
                Ragged(*parts["windows"]),
                parts["margin"][0],
                ForcedPath(*parts["forced"]),
            )
        except (KeyError, TypeError, ValueError, OSError) as error:
            raise BundleError(f"{path} is damaged: {error}.") from error
