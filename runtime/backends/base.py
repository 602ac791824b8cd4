"""The backend interface: named tensors that live on a device, and graphs that update them."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager

import numpy as np

from toolkit.runtime.bundle import Bundle
from toolkit.runtime.ragged import Arrays


class Workspace(ABC):
    """The tensors of one batch. A graph reads its inputs here, and its output `next_x` replaces `x`."""

    @abstractmethod
    def put(self, arrays: Arrays) -> None:
        """Set tensors from the host."""

    @abstractmethod
    def run(self, graph: str) -> None:
        """Run a graph of the manifest."""

    @abstractmethod
    def get(self, *names: str) -> list[np.ndarray]:
        """Wait for the device, and copy tensors to the host."""

    def plan_rows(self, work: np.ndarray | None) -> None:  # noqa: B027
        """A hint for later runs: the tokens that each row has to read, or None for every row alike.

        A backend may leave out the rows with no work, and run the others in groups of like size. That changes no
        result: the graphs keep a finished row as it is, and `get` returns every row.
        """


class Backend(ABC):
    """Runs a bundle's graphs on one kind of device. Safe to share between threads."""

    name: str
    provider: str  # what really runs the reader, as its library names it
    bundle: Bundle
    batch_characters = 200_000  # the budget of one batch; a longer text goes alone
    caveat: str | None = None  # why it is slower than it should be

    @abstractmethod
    def workspace(self) -> AbstractContextManager[Workspace]:
        """A workspace for the calling thread alone."""

    @abstractmethod
    def call(self, graph: str, inputs: Arrays) -> list[np.ndarray]:
        """Run a graph once on the host."""

    def run_teacher(self, inputs: list[list[int]]) -> np.ndarray:
        """The logits of each input. One a call: int8 ranges would otherwise depend on the rest of the batch."""
        ((name, spec),) = self.bundle.manifest.graphs["teacher"].inputs.items()
        return np.vstack([self.call("teacher", {name: np.array([ids], spec.dtype)})[0] for ids in inputs])

    @abstractmethod
    def warm_up(self) -> None:
        """Do now whatever would otherwise slow down the first calls."""

    @abstractmethod
    def close(self) -> None:
        """Free what the backend holds."""
