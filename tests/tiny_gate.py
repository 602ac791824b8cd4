"""A gate with random weights for a few words, built without PyTorch."""

from itertools import product
from types import SimpleNamespace

import numpy as np

from toolkit.runtime.bundle.manifest import StageSpec
from toolkit.runtime.core.gate import GateSpec, NgramGate
from toolkit.runtime.core.kernel import Spelling
from toolkit.runtime.core.tables import table_for
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.runtime.stages.cascade import router_for

KNOWN = ["my", "invoice", "late", "parcel", "flat", "счёт"]
TOKENIZER = Tokenizer(unit="word")


def key_of(ngram):
    return int(TOKENIZER.cutter.ngram_keys(*TOKENIZER.encode_texts([ngram]), len(ngram.split()))[-1, -1])


def router_of(gate):
    labels = tuple(map(str, range(len(gate.spec.bias))))
    return router_for({"gate": SimpleNamespace(scorer=gate.scorer)}, [StageSpec(name="gate")], labels, None)


class TinyGate:
    def __init__(self, classes, sparse=False):
        rng, self.describe = np.random.default_rng(classes), Spelling(TOKENIZER.cutter).describe
        ngrams = [*KNOWN, *map(" ".join, product([".", *KNOWN[:3]], KNOWN))]
        keys = np.unique([*map(key_of, ngrams), *self.describe("invoice")[0]])
        rows = rng.integers(-128, 128, (len(keys), classes))
        rows[:, 0] = 0 if classes == 2 else -128  # the most that a sum can be
        rows *= rng.random(rows.shape) < (0.4 if sparse else 1)
        self.rows, self.bias = dict(zip(keys.tolist(), rows, strict=True)), rng.normal(size=classes)
        multipliers, checks, slots = table_for(keys)
        table = np.zeros((len(checks), classes), np.int8)
        table[slots] = rows
        ranks = {key: rank for rank, word in reversed([*enumerate(KNOWN)]) for key in self.describe(word)[1]}
        spelling_multipliers, spelling_checks, slots = table_for(np.array(list(ranks)))
        spelling_ranks = np.zeros(len(spelling_checks), np.int16)
        spelling_ranks[slots] = list(ranks.values())
        arrays = {
            "table": table[:, classes == 2 :].copy(),
            "multipliers": multipliers,
            "checks": checks,
            "spelling_multipliers": spelling_multipliers,
            "spelling_checks": spelling_checks,
            "spelling_ranks": spelling_ranks,
            "spelt_words": np.array([key_of(word) for word in KNOWN]),
        }
        if sparse:
            starts = np.append(0, np.count_nonzero(table, axis=1).cumsum()).astype(np.int32)
            places = {"starts": starts, "classes": table.nonzero()[1].astype(np.int16)}
            arrays = {"table": None} | places | arrays | {"table": table[table != 0]}
        spec = GateSpec(
            entries=len(arrays.get("classes", ())),
            kind="ngram",
            scale=0.01,
            bias=tuple(self.bias.tolist()),
            buckets=len(checks),
            groups=len(multipliers),
            check_bits=32,
            subwords=True,
            spelt_words=len(KNOWN),
            spelling_buckets=len(spelling_checks),
            spelling_groups=len(spelling_multipliers),
            any_edit_from=6,
        )
        self.gate = NgramGate(spec, arrays, TOKENIZER)
        self.router = router_of(self.gate)

    def row(self, ngram):
        return self.rows.get(key_of(ngram), np.zeros(len(self.bias), int))

    def rows_of_pieces(self, word):
        return sum(self.rows.get(key, 0) for key in self.describe(word)[0])
