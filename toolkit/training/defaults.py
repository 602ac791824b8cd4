"""The settings that are chosen from the data."""

import math
from collections.abc import Sequence

import msgspec
import numpy as np
import scipy.sparse

from toolkit.models.spec import ModelSpec
from toolkit.runtime.encoding import Tokenizer
from toolkit.runtime.hashing import ID_SPACE
from toolkit.runtime.manifest import GateSpec, PassSpec, ReaderSpec, Unit
from toolkit.runtime.ragged import Ragged
from toolkit.runtime.tokenizer import words_of
from toolkit.training.config import TrainConfig
from toolkit.training.corpus import Corpus

_OWN_ROW_TEXTS = 3  # distinct texts that a token must be in to get an embedding of its own
_LONGEST_WORD = 20  # characters
_WINDOW = {"word": 32, "character": 128, "sentence": 1}


def choose_unit(texts: Sequence[str]) -> Unit:
    """Words, unless the texts do not divide into any: letters that run on without spaces, say."""
    sample = texts[:: math.ceil(len(texts) / 2000)]
    sizes = np.array([len(word) for text in sample for word in words_of(text[:2000])])
    return "character" if sizes[sizes > _LONGEST_WORD].sum() > sizes.sum() / 3 else "word"


def counts_matrix(rows: Ragged, columns: int) -> scipy.sparse.csr_matrix:
    """How often each value occurs in each row."""
    ones = np.ones(len(rows.values), np.float32)
    counts = scipy.sparse.csr_matrix((ones, rows.values, rows.offsets), (rows.rows, columns), copy=True)
    counts.sum_duplicates()
    return counts


def fit_tokenizer(corpus: Corpus, config: TrainConfig) -> Tokenizer:
    assert config.unit is not None
    distinct = corpus.texts.tokens.take(np.unique(corpus.keys, return_index=True)[1])
    texts_with = np.bincount(counts_matrix(distinct, ID_SPACE).indices, minlength=ID_SPACE)
    common = np.flatnonzero(texts_with >= _OWN_ROW_TEXTS)
    kept = common[np.argsort(-texts_with[common], kind="stable")[: config.vocabulary]]
    # Cloze must tell apart names that it has never seen; elsewhere one row for all rare words does best.
    shared = 4096 if config.task == "cloze" else 1
    return Tokenizer(unit=config.unit, vocabulary=tuple(sorted(kept.tolist())), shared_rows=shared)


def complete(config: TrainConfig, train: Corpus, held_out: Corpus) -> TrainConfig:
    """Fill in what the user left open."""
    assert config.unit is not None
    lengths = [part.texts.units.lengths for part in (train, held_out)]
    long_text, longest = (
        max(1, *(math.ceil(np.percentile(part, q)) for part in lengths)) for q in (90, 99.5)
    )
    window = _WINDOW[config.unit]
    # A shuttle costs about as much as reading half a window, so short texts are best read in one.
    R = config.R or (min(longest, 4 * window) if long_text <= 2.5 * window else window)
    batch_size = config.batch_size or int(np.clip(train.rows // 400, 16, 256))
    steps = 1500 * max(math.log(train.answers.max() + 1, 4), 1)  # more classes take longer to tell apart
    chosen = {
        "R": R,
        "K": 32 if config.head == "guided" else 2 * R,
        "N": int(np.clip(round(long_text / R / 3), 2, 12)),
        "ngrams": 5 if config.unit == "character" else 2,
        "batch_size": batch_size,
        "epochs": int(np.clip(math.ceil(steps * batch_size / train.rows), 3, 12)),
    }
    return msgspec.structs.replace(config, **{k: v for k, v in chosen.items() if getattr(config, k) is None})


def model_spec(config: TrainConfig, labels: tuple[str, ...], gate: GateSpec | None) -> ModelSpec:
    assert config.R is not None and config.K is not None and config.N is not None
    head = None if config.reader == "lstm" else config.head
    suffixes = ("", "_reverse") if config.reader == "bijump" else ("",)
    walks = tuple(
        PassSpec(cell=f"cell{s}", head=head and f"shuttle{s}", reverse=bool(s), prefix=config.task == "cloze")
        for s in suffixes
    )
    reader = ReaderSpec(
        passes=walks,
        head=head,
        R=config.R,
        K=config.K,
        N=config.N,
        layers=config.layers,
        hidden=config.hidden,
    )
    return ModelSpec(
        task=config.task,
        labels=labels,
        gate=gate,
        reader=reader,
        embedding=config.embedding,
        backward=config.reader == "shuttle",
        decision=config.strategy == "decision",
        dropout=config.dropout,
        embedding_dropout=config.embedding_dropout,
        word_dropout=config.word_dropout,
    )
