"""The third stage, and its tokenizer, which training shares."""

import sys
from itertools import chain
from typing import cast

import numpy as np

from toolkit.runtime.backends import Backend
from toolkit.runtime.bundle import Bundle
from toolkit.runtime.core.folding import normal_form
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.runtime.errors import BackendError, BundleError, needs_extra
from toolkit.runtime.question import Item
from toolkit.runtime.ragged import offsets_of
from toolkit.runtime.stages.base import Scored

TEACHER_TOKENIZER_FILE = "teacher_tokenizer.json"


class TeacherTokenizer:
    """A Hugging Face `tokenizer.json` whose truncation is set to the model's longest input."""

    def __init__(self, definition: bytes) -> None:
        with needs_extra("teacher"):
            import tokenizers

        try:
            self._tokenizer = tokenizers.Tokenizer.from_buffer(definition)
        except Exception as error:  # the library raises nothing narrower
            raise BundleError(f"The teacher's tokenizer cannot be read: {error}") from error
        # The cutting is done here, because some releases of `tokenizers` drop what overflows.
        self.longest = (self._tokenizer.truncation or {}).get("max_length", sys.maxsize)
        self._tokenizer.no_truncation()

    def entries(self) -> list[str]:
        """The vocabulary as text, in order. Special tokens are empty."""
        return self._tokenizer.decode_batch([[entry] for entry in range(self._tokenizer.get_vocab_size())])

    def pieces(self, text: str) -> list[list[int]]:
        """The whole text, in as many inputs as it takes. Its logits are the mean of theirs, by length."""
        encoding = self._tokenizer.encode(text.encode(errors="replace").decode().strip())
        ids, own = (
            encoding.ids,
            [at for at, sequence in enumerate(encoding.sequence_ids) if sequence is not None],
        )
        if len(ids) <= self.longest or not own:
            return [ids or [0]]
        first, end = own[0], own[-1] + 1  # what is outside them is the special tokens that every input has
        room = max(self.longest - (len(ids) - (end - first)), 1)
        return [ids[:first] + ids[at : min(at + room, end)] + ids[end:] for at in range(first, end, room)]


class TeacherStage:
    def __init__(self, bundle: Bundle, tokenizer: Tokenizer, backend: Backend) -> None:
        self._own_tokenizer = TeacherTokenizer(bundle.files.get(TEACHER_TOKENIZER_FILE, b""))
        self._tokenizer, self._backend = tokenizer, backend
        if self._own_tokenizer.longest > bundle.manifest.teacher_tokens:
            raise BundleError("The bundle's teacher takes fewer tokens than its tokenizer gives.")

    def score(self, items: list[Item]) -> Scored:
        pieces = [self._own_tokenizer.pieces(normal_form(text)) for text in cast("list[str]", items)]
        inputs = list(chain.from_iterable(pieces))
        logits, sizes = self._backend.run_teacher(inputs), np.array([[len(ids)] for ids in inputs])
        if not np.isfinite(logits).all():
            raise BackendError("The teacher's arithmetic overflowed. Export it with --precision fp32.")
        firsts = offsets_of(np.array(list(map(len, pieces))))[:-1]
        means = np.add.reduceat(logits * sizes, firsts) / np.add.reduceat(sizes, firsts)
        return Scored(means, self._tokenizer.encode(items).tokens.lengths.tolist())
