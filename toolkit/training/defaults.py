"""The settings that are chosen from the data."""

import math
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import msgspec
import numpy as np

from toolkit.models.spec import ModelSpec
from toolkit.runtime.bundle import store
from toolkit.runtime.bundle.manifest import PassSpec, ReaderSpec
from toolkit.runtime.core.gate import GateSpec
from toolkit.runtime.core.scheme import Unit
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.runtime.question import Item
from toolkit.training.config import TrainConfig
from toolkit.training.corpus import Corpus, Origin
from toolkit.training.features import allowed, counts_matrix, public_tokens
from toolkit.training.heads import FITTINGS
from toolkit.training.run import RunIndex

_OWN_ROW_TEXTS = 3  # distinct texts that a token must be in to get an embedding of its own
_LONGEST_WORD = 20  # characters
_MANY_CLASSES = 16
_TAUGHT_STEPS = 600
_MOST_ROWS_READ = 250_000  # over all the epochs, unless three take more
_WINDOW = {"word": 32, "character": 128, "sentence": 1}


def _sample_words(texts: Sequence[Item]) -> list[str]:
    words_of, sample = Tokenizer(unit="word").words_of, texts[:: math.ceil(len(texts) / 2000)]
    return [word for text in sample if isinstance(text, str) for word in words_of(text[:2000])]


def choose_unit(texts: Sequence[str]) -> Unit:
    """Words, unless the texts do not divide into any: letters that run on without spaces, say."""
    sizes = np.array([len(word) for word in _sample_words(texts)])
    return "character" if sizes[sizes > _LONGEST_WORD].sum() > sizes.sum() / 3 else "word"


def longest_ngram(unit: Unit, texts: Sequence[Item]) -> int:
    """Pairs of words; but where a token is one syllable, as in Chinese or Korean, a pair is barely a word."""
    if unit == "character":
        return 5
    words = _sample_words(texts)
    return 3 if sum(len(word) == 1 and not word.isascii() for word in words) > len(words) / 2 else 2


def fit_tokenizer(corpus: Corpus, config: TrainConfig) -> Tokenizer:
    assert config.unit is not None
    if config.reader == "none":
        return Tokenizer(unit=config.unit)
    keys, counts = counts_matrix(corpus.texts.tokens)
    fewest = max(_OWN_ROW_TEXTS, config.min_texts)
    kept = keys[allowed(keys, counts, corpus, public_tokens(corpus).values, fewest)[0][: config.vocabulary]]
    # Cloze must tell apart candidates that it has never seen; elsewhere one row for all rare words does best.
    shared = 4096 if config.task == "cloze" else 1
    vocabulary = tuple(sorted({*kept.tolist(), *range(1, config.slots + 1)}))
    return Tokenizer(unit=config.unit, vocabulary=vocabulary, shared_rows=shared, slots=config.slots)


def _hidden_units(config: TrainConfig, train: Corpus) -> int:
    """A cell of 64 takes little over half the time of one of 128, which pays only where there is more to learn."""
    if config.warm_start:
        donor = store.read(Path(config.warm_start), RunIndex)[0].model.reader
        assert donor is not None
        return donor.hidden
    demanding = config.teacher or config.embeddings or config.task == "cloze" or train.classes > _MANY_CLASSES
    return 128 if demanding else 64


def complete(config: TrainConfig, train: Corpus, held_out: Corpus) -> TrainConfig:
    """Fill in what the user left open."""
    assert config.unit is not None
    lengths = [part.texts.units.lengths[part.origins == Origin.GIVEN] for part in (train, held_out)]
    rows = int((train.origins < Origin.WORD).sum())
    long_text, longest = (
        max(1, *(math.ceil(np.percentile(part, q)) for part in lengths)) for q in (90, 99.5)
    )
    window = _WINDOW[config.unit]
    # A shuttle costs about as much as reading half a window, so short texts are best read in one.
    R = config.R or (min(longest, 4 * window) if long_text <= 2.5 * window else window)
    batch_size = config.batch_size or int(np.clip(rows // 400, 128 if config.teacher else 16, 256))
    steps = 1500 * max(math.log(train.classes, 4), 1)  # more classes take longer to tell apart
    steps = min(steps, _TAUGHT_STEPS if config.teacher else _MOST_ROWS_READ / batch_size)
    fewest_epochs = 1 if config.task == "cloze" else 3  # neighbouring questions share most of a passage
    chosen = {
        "R": R,
        "K": FITTINGS[config.head].longest_move(R),
        "N": int(np.clip(round(long_text / R / 3), 2, 12)),
        "ngrams": longest_ngram(
            config.unit,
            [*compress(train.items, train.origins == Origin.GIVEN)],
        ),
        "hidden": config.hidden or _hidden_units(config, train),
        "batch_size": batch_size,
        "epochs": int(np.clip(math.ceil(steps * batch_size / rows), fewest_epochs, 12)),
    }
    return msgspec.structs.replace(config, **{k: v for k, v in chosen.items() if getattr(config, k) is None})


def model_spec(
    config: TrainConfig, labels: tuple[str, ...], gate: GateSpec | None, multi_label: bool
) -> ModelSpec:
    assert config.R is not None and config.K is not None and config.N is not None and config.hidden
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
        reader=None if config.reader == "none" else reader,
        embedding=config.embedding,
        backward=config.reader == "shuttle",
        multi_label=multi_label,
        decision=config.strategy == "decision",
        dropout=config.dropout,
        embedding_dropout=config.embedding_dropout,
        word_dropout=config.word_dropout,
    )
