"""The default gate: a linear model over words, word pairs and the sub-words of unknown words."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from toolkit.runtime.core.kernel import KeyTable, Scorer, Speller
from toolkit.runtime.core.tokenizer import Encoded, Tokenizer
from toolkit.runtime.question import Item
from toolkit.runtime.ragged import Arrays, Ragged, offsets_of

ALIGNMENT = 64  # of each array in `weights.bin`

Count = Annotated[int, Meta(ge=0, lt=2**31)]
Weight = Annotated[float, Meta(ge=-1e6, le=1e6)]


class GateSpec(Struct, frozen=True, kw_only=True):
    """A linear model over n-grams, or an MLP over the mean word vector, which uses no other field."""

    kind: Literal["ngram", "mlp"]
    ngrams: Annotated[int, Meta(ge=1, le=8)] = 2
    scale: Weight = 0.0  # the score that one step of the int8 table stands for
    bias: tuple[Weight, ...] = ()
    buckets: Count = 0  # the table's slots
    groups: Count = 0  # its multipliers
    entries: Count = 0  # weights in a sparse table; 0 if every slot has a weight for every class
    check_bits: Literal[0, 32] = 0  # with none, every key counts, in the slot of its low bits
    multi_label: bool = False
    subwords: bool = False
    spelt_words: Count = 0  # known words that a misspelt one can be taken for
    spelling_buckets: Count = 0
    spelling_groups: Count = 0
    any_edit_from: Count = 0  # letters from which a wrong or stray letter is corrected too

    @property
    def columns(self) -> int:
        """Two classes that exclude each other need only the difference of their scores."""
        return 1 if len(self.bias) == 2 and not self.multi_label else len(self.bias)

    def layout(self) -> dict[str, tuple[str, tuple[int, ...]]]:
        """The type and shape of each array, in the order in which they open `weights.bin`."""
        arrays = {
            "table": ("int8", (self.entries,) if self.entries else (self.buckets, self.columns)),
            "starts": ("int32", (self.buckets + 1 if self.entries else 0,)),
            "classes": ("int16", (self.entries,)),
            "multipliers": ("int32", (self.groups,)),
            "checks": ("int32", (self.buckets if self.check_bits else 0,)),
            "spelling_multipliers": ("int32", (self.spelling_groups,)),
            "spelling_checks": ("int32", (self.spelling_buckets,)),
            "spelling_ranks": ("int16", (self.spelling_buckets,)),
            "spelt_words": ("int64", (self.spelt_words,)),
        }
        return {name: (dtype, shape) for name, (dtype, shape) in arrays.items() if shape[0]}

    def arrays_in(self, data: bytes) -> Arrays:
        arrays, offset = {}, 0
        for name, (dtype, shape) in self.layout().items():
            arrays[name] = np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)
            offset += arrays[name].nbytes + -arrays[name].nbytes % ALIGNMENT
        return arrays


def key_arrays(spec: GateSpec, arrays: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """The table's multipliers and checks. Those of one without check bits give every key its low bits as a slot."""
    if spec.check_bits:
        return arrays["multipliers"], arrays["checks"]
    return np.array([2**32 // spec.buckets], np.uint32).view(np.int32), np.zeros(spec.buckets, np.int32)


class NgramGate:
    """Raises `KeyError` or `ValueError` if the arrays do not fit the spec or each other."""

    def __init__(self, spec: GateSpec, arrays: Arrays, tokenizer: Tokenizer) -> None:
        self.spec, self.arrays, self.tokenizer = spec, arrays, tokenizer
        speller = None
        if spec.spelt_words:
            spellings = KeyTable(arrays["spelling_multipliers"], arrays["spelling_checks"])
            speller = Speller(
                tokenizer.cutter,
                spellings,
                arrays["spelling_ranks"],
                arrays["spelt_words"],
                spec.any_edit_from,
            )
        table = KeyTable(*key_arrays(spec, arrays))
        self.scorer = Scorer(tokenizer.cutter, table, arrays, speller, spec)

    def logits(self, texts: Sequence[Item]) -> np.ndarray:
        return self.scorer.score(list(texts))[0]

    def encode(self, texts: Sequence[Item]) -> Encoded:
        """What the tokenizer gives, but respelt, and with the gate's evidence and logits."""
        keys, offsets, evidence, logits = self.scorer.scan(list(texts))
        sentences = self.tokenizer.encode(texts).sentences if self.tokenizer.unit == "sentence" else None
        return Encoded(Ragged(keys, offsets), sentences, Ragged(evidence, offsets), logits)

    def pieces(self, texts: Sequence[Item]) -> Ragged:
        """The keys of the sub-words that count in each text."""
        found = [self.scorer.pieces(text) for text in texts]
        keys = np.array([key for row in found for key in row], np.int64)
        return Ragged(keys, offsets_of([len(row) for row in found]))
