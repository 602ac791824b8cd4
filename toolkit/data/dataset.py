"""Labelled texts in memory, and what makes two texts the same."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolkit.runtime.core.folding import normal_form


@dataclass(frozen=True)
class Dataset:
    """Texts, their labels, and the columns that they came from if the source has named columns."""

    texts: list[str]
    labels: list[Any]  # a string for each text; or, if a text may have any number, a list of them
    text_columns: tuple[str, ...] = ()
    label_column: str | tuple[str, ...] | None = None
    notes: tuple[str, ...] = field(default=(), compare=False)  # what was left out or decided in reading it
    label_separator: str | None = field(default=None, compare=False)

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def multi_label(self) -> bool:
        return len(self.labels) > 0 and not isinstance(self.labels[0], str)

    def label_sets(self) -> list[list[str]]:
        return self.labels if self.multi_label else [[label] for label in self.labels]

    def label_counts(self) -> Counter[str]:
        return Counter(chain.from_iterable(self.labels) if self.multi_label else self.labels)

    def stratified(self) -> "Dataset":
        """With one label a text to split by: its rarest, or an empty one if it has none."""
        if not self.multi_label:
            return self
        counts = self.label_counts()
        return replace(
            self,
            labels=[min(own, key=lambda label: (counts[label], label), default="") for own in self.labels],
        )

    @cached_property
    def keys(self) -> NDArray[np.uint64]:
        return text_keys(self.texts)

    def take(self, rows: Iterable[int]) -> "Dataset":
        """The given rows, in the given order."""
        rows = list(rows)
        return replace(
            self, texts=[self.texts[row] for row in rows], labels=[self.labels[row] for row in rows]
        )


def _digest(text: str) -> bytes:
    plain = " ".join(normal_form(text).casefold().split())
    return hashlib.blake2b(plain.encode(errors="surrogatepass"), digest_size=8).digest()


def text_keys(texts: Iterable[str]) -> NDArray[np.uint64]:
    """A digest of each text that ignores Unicode form, case and spacing, and is the same on any machine."""
    return np.frombuffer(b"".join(map(_digest, texts)), dtype="<u8").astype(np.uint64)
