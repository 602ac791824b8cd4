"""Texts and questions as arrays. Training and every backend read these and nothing else."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Annotated, NamedTuple, cast

import msgspec
import numpy as np

from toolkit.runtime import tokenizer
from toolkit.runtime.hashing import ID_SPACE
from toolkit.runtime.manifest import Size, Unit
from toolkit.runtime.question import Item, Question
from toolkit.runtime.ragged import Ragged, offsets_of


class Encoded(NamedTuple):
    """A batch, with one row of each field for each text."""

    tokens: Ragged
    sentences: Ragged | None = None  # the tokens in each sentence, if the reader moves by sentence
    evidence: Ragged | None = None  # the gate's, for each token, if it guides the reader
    gate_logits: Ragged | None = None  # likewise; values are [text, class]
    query: Ragged | None = None
    candidates: Ragged | None = None  # values are [candidate, token]; -1 fills a short candidate

    @property
    def rows(self) -> int:
        return self.tokens.rows

    @property
    def units(self) -> Ragged:
        """What the reader moves by: sentences if it has them, or else tokens."""
        return self.sentences or self.tokens

    def take(self, rows: np.ndarray) -> "Encoded":
        tokens, *rest = self
        assert tokens is not None
        return Encoded(tokens.take(rows), *(field and field.take(rows) for field in rest))

    @classmethod
    def join(cls, parts: Sequence["Encoded"]) -> "Encoded":
        tokens, *rest = zip(*parts, strict=True)
        return cls(Ragged.join(tokens), *(field[0] and Ragged.join(field) for field in rest))


CANDIDATE_TOKENS = 8  # a candidate's vector is the mean over this many of its tokens at most


class Tokenizer(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """The contents of `tokenizer.json`: how texts are cut, and which ids have an embedding of their own."""

    unit: Unit
    vocabulary: tuple[Annotated[int, msgspec.Meta(ge=0, lt=ID_SPACE)], ...] = ()
    shared_rows: Size = 1  # embeddings that all other ids share, by remainder

    @property
    def embedding_rows(self) -> int:
        return self.shared_rows + len(self.vocabulary)

    @cached_property
    def _own_rows(self) -> np.ndarray:
        rows = np.zeros(ID_SPACE, np.min_scalar_type(self.embedding_rows))
        rows[np.array(self.vocabulary, np.int64)] = np.arange(self.shared_rows, self.embedding_rows)
        return rows

    def rows_of(self, ids: np.ndarray) -> np.ndarray:
        """The embedding row of each id."""
        own = self._own_rows.take(ids)
        return (np.where(own, own, ids % self.shared_rows) if self.shared_rows > 1 else own).astype(np.int32)

    def encode_texts(self, texts: Sequence[str]) -> Ragged:
        return (tokenizer.encode_characters if self.unit == "character" else tokenizer.encode_words)(texts)

    def encode(self, items: Sequence[Item]) -> Encoded:
        if items and isinstance(items[0], Question):
            return self._encode_questions(cast("Sequence[Question]", items))
        texts = cast("Sequence[str]", items)
        if self.unit == "sentence":
            return self._encode_passages([tokenizer.split_sentences(text) for text in texts])
        return Encoded(self.encode_texts(texts))

    def _encode_passages(self, passages: Sequence[Sequence[str]]) -> Encoded:
        sentences = self.encode_texts(list(chain.from_iterable(passages)))
        firsts = offsets_of([len(passage) for passage in passages])
        lengths = sentences.lengths
        kept = Ragged(lengths[lengths > 0], offsets_of(lengths > 0)[firsts])
        tokens = Ragged(sentences.values, sentences.offsets[firsts])
        return Encoded(tokens, kept if self.unit == "sentence" else None)

    def _encode_questions(self, questions: Sequence[Question]) -> Encoded:
        words = self.encode_texts([word for question in questions for word in question.candidates])
        places = np.arange(CANDIDATE_TOKENS)
        positions = np.where(places < words.lengths[:, None], words.offsets[:-1, None] + places, -1)
        counts = [len(question.candidates) for question in questions]
        return self._encode_passages([question.passage for question in questions])._replace(
            query=self.encode_texts([question.query for question in questions]),
            candidates=Ragged(np.append(words.values, -1)[positions], offsets_of(counts)),
        )

    def candidate_inputs(self, candidates: Ragged) -> dict[str, np.ndarray]:
        """Embedding rows and their shares of the mean, both [batch, candidate, token]."""
        counts = candidates.lengths
        ids = np.full((len(counts), counts.max(), CANDIDATE_TOKENS), -1)
        ids[np.arange(counts.max()) < counts[:, None]] = candidates.values
        present = ids >= 0
        shares = present / np.maximum(present.sum(-1, keepdims=True), 1)
        return {"candidates": self.rows_of(np.maximum(ids, 0)), "shares": shares.astype(np.float32)}

    def locate(self, item: Item) -> tuple[str, list[tuple[int, int]]]:
        """The text in normal form, and the character span of each of its tokens."""
        spans_in = tokenizer.character_spans if self.unit == "character" else tokenizer.word_spans
        text = tokenizer.normal_form("\n".join(item.passage) if isinstance(item, Question) else item)
        return text, spans_in(text)
