"""The state of an unfinished training run, kept beside its output folder."""

import copy
import io
import pickle
from pathlib import Path
from typing import Any

import torch

from toolkit.runtime.bundle.atomic import atomic_file
from toolkit.runtime.errors import InputError


class Checkpoint:
    """Holds each network's last epoch. One made from other data or settings is not used."""

    def __init__(self, path: Path | None, fingerprint: str) -> None:
        self._path = path
        self._state: dict[str, Any] = {"fingerprint": fingerprint}
        self.stale = False
        if path is None or not path.exists():
            return
        try:
            found = torch.load(path, "cpu", weights_only=True)
            self.stale = found["fingerprint"] != fingerprint
        except (pickle.UnpicklingError, RuntimeError, LookupError, EOFError, TypeError) as error:
            raise InputError(
                f"{path} is in the way, and is not a training checkpoint. Move or delete it."
            ) from error
        if not self.stale:
            self._state = found

    def load(self, name: str) -> dict[str, Any] | None:
        return self._state.get(name)

    def save(self, name: str, state: dict[str, Any]) -> None:
        if self._path is None:
            return
        self._state[name] = copy.deepcopy(state)
        buffer = io.BytesIO()  # torch reports a full disk as a RuntimeError that does not say so
        torch.save(self._state, buffer)
        with atomic_file(self._path) as draft:
            draft.write_bytes(buffer.getbuffer())

    def remove(self) -> None:
        if self._path is not None:
            self._path.unlink(missing_ok=True)
