"""Texts and questions as arrays. Training and every backend read these and nothing else."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple, cast

import msgspec
import numpy as np

from toolkit.runtime.core.folding import folded, normal_form, split_sentences
from toolkit.runtime.core.kernel import Cutter
from toolkit.runtime.core.scheme import SCHEME, Key, Scheme, Size, Slots, Unit
from toolkit.runtime.core.tables import Positions
from toolkit.runtime.question import Item, Question
from toolkit.runtime.ragged import Ragged, offsets_of

_BETWEEN_WORDS = bytes([*range(33), 127])
_WHITE_SPACE = bytes(byte for byte in range(128) if chr(byte).isspace())


class Encoded(NamedTuple):
    """A batch, with one row of each field for each text."""

    tokens: Ragged
    sentences: Ragged | None = None  # the tokens in each sentence, if the reader moves by sentence
    evidence: Ragged | None = None  # the n-gram gate's, for each token
    gate_logits: np.ndarray | None = None  # likewise, [text, class]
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
        tokens, sentences, evidence, gate_logits, query, candidates = self
        return Encoded(
            tokens.take(rows),
            sentences and sentences.take(rows),
            evidence and evidence.take(rows),
            None if gate_logits is None else gate_logits[rows],
            query and query.take(rows),
            candidates and candidates.take(rows),
        )

    def mirrored(self) -> "Encoded":
        """Each text from its last token to its first."""
        tokens, sentences, evidence = self[:3]
        return self._replace(
            tokens=tokens.mirrored(),
            sentences=sentences and sentences.mirrored(),
            evidence=evidence and evidence.mirrored(),
        )

    @classmethod
    def join(cls, parts: Sequence["Encoded"]) -> "Encoded":
        tokens, sentences, evidence, gate_logits, query, candidates = zip(*parts, strict=True)
        return cls(
            Ragged.join(tokens),
            sentences[0] and Ragged.join(sentences),
            evidence[0] and Ragged.join(evidence),
            None if gate_logits[0] is None else np.vstack(gate_logits),
            query[0] and Ragged.join(query),
            candidates[0] and Ragged.join(candidates),
        )


CANDIDATE_TOKENS = 8  # a candidate's vector is the mean over this many of its tokens at most


class Tokenizer(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """The contents of `tokenizer.json`: how texts are cut, and which keys have an embedding of their own."""

    unit: Unit
    scheme: Scheme = SCHEME
    vocabulary: tuple[Key, ...] = ()
    shared_rows: Size = 1  # embeddings that all other keys share, by remainder
    slots: Slots = 0  # the keys from 1 to this stand for a cloze question's entities

    def __post_init__(self) -> None:
        if len(set(self.vocabulary)) < len(self.vocabulary):
            raise ValueError("a token stands twice in the vocabulary")

    @property
    def embedding_rows(self) -> int:
        return self.shared_rows + len(self.vocabulary)

    @cached_property
    def cutter(self) -> Cutter:
        return Cutter(self.scheme, self.unit == "character")

    @cached_property
    def _own_rows(self) -> Positions:
        return Positions(np.array(self.vocabulary, np.int64), self.shared_rows)

    def rows_of(self, keys: np.ndarray) -> np.ndarray:
        """The embedding row of each key."""
        own = self._own_rows.of(keys)
        return np.where(own, own, keys % self.shared_rows).astype(np.int32) if self.shared_rows > 1 else own

    def encode_texts(self, texts: Sequence[str]) -> Ragged:
        return Ragged(*self.cutter.encode(list(texts)))

    def encode(self, items: Sequence[Item]) -> Encoded:
        if items and isinstance(items[0], Question):
            return self._encode_questions(cast("Sequence[Question]", items))
        texts = cast("Sequence[str]", items)
        if self.unit == "sentence":
            return self._encode_passages([split_sentences(text) for text in texts])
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
        batch = self._encode_passages([question.passage for question in questions])
        query = self.encode_texts([question.query for question in questions])
        candidates = Ragged(np.append(words.values, -1)[positions], offsets_of(counts))
        if not self.slots:
            return batch._replace(query=query, candidates=candidates)
        tokens, query = (keys.holding(keys.values.copy()) for keys in (batch.tokens, query))
        for row, question in enumerate(questions):
            self._fill_slots(question, candidates.row(row), tokens.row(row), query.row(row))
        return batch._replace(tokens=tokens, query=query, candidates=candidates)

    def _fill_slots(self, question: Question, candidates: np.ndarray, *texts: np.ndarray) -> None:
        """Put slots in place of the keys of one question's entities, so that unseen names work like any other."""
        is_name = np.array([not word.islower() for word in question.candidates])
        own = candidates[is_name] if is_name.any() else candidates
        entities = np.unique(own[own >= 0])[: self.slots]
        for keys in (candidates, *texts):
            found = np.isin(keys, entities)
            keys[found] = entities.searchsorted(keys[found]) + 1

    def candidate_inputs(self, candidates: Ragged) -> dict[str, np.ndarray]:
        """Embedding rows and their shares of the mean, both [batch, candidate, token]."""
        counts = candidates.lengths
        ids = np.full((len(counts), counts.max(), CANDIDATE_TOKENS), -1)
        ids[np.arange(counts.max()) < counts[:, None]] = candidates.values
        present = ids >= 0
        shares = present / np.maximum(present.sum(-1, keepdims=True), 1)
        return {"candidates": self.rows_of(np.maximum(ids, 0)), "shares": shares.astype(np.float32)}

    def _cut_up(self, text: str) -> list[tuple[int, bytes]]:
        """Each token's place in the folded text, and its bytes."""
        data, starts = self.cutter.places(text)
        between = _WHITE_SPACE if self.unit == "character" else _BETWEEN_WORDS
        bounds = pairwise([*starts.tolist(), len(data)])
        return [(start, data[start:end].rstrip(between) or data[start:end]) for start, end in bounds]

    def words_of(self, text: str) -> list[str]:
        """The tokens themselves, folded."""
        return [token.decode(errors="surrogatepass") for _, token in self._cut_up(text)]

    def locate(self, item: Item) -> tuple[str, list[tuple[int, int]]]:
        """The text in normal form, and the character span of each of its tokens."""
        text = normal_form("\n".join(item.passage) if isinstance(item, Question) else item)
        sizes = {part: len(folded(part, self.scheme, self.unit == "character")) for part in set(text)}
        owners = np.arange(len(text)).repeat([sizes[character] for character in text]).tolist()
        return text, [(owners[at], owners[at + len(token) - 1] + 1) for at, token in self._cut_up(text)]
