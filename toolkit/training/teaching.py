"""A teacher's lesson: its probabilities for the user's texts, for variants of them and for single words."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from toolkit.calib.forms import Form, fit_blend
from toolkit.calib.mixing import Blend
from toolkit.data import read_texts, text_keys
from toolkit.models.teacher import open_teacher
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.training.corpus import Corpus, Origin, Split, encode_all
from toolkit.training.fitting import Job
from toolkit.training.lexicon import build_lexicon
from toolkit.training.networks import Vectors
from toolkit.training.pieces import cut_into_pieces
from toolkit.training.rows import Rows
from toolkit.training.student import HeldOut
from toolkit.training.teacher_fitting import Opinion, Syllabus, opinions
from toolkit.training.variants import make_variants
from toolkit.training.vectors import SPREAD, reduced

_TEMPERATURE = 2.0  # over the teacher's calibrated one, if a text has one label
_TRUE_LABEL_SHARE = 0.3  # of a labelled row's target
_MOST_TARGETS = 8_000_000  # past so many, each row keeps only its likeliest classes
_FEWEST_TARGETS = 16


class Lesson(NamedTuple):
    splits: list[Split]
    vectors: list[Vectors]  # for each split
    held_out_logits: np.ndarray  # the teacher's own
    files: dict[str, bytes]  # the teacher itself, for the run


class _Texts(NamedTuple):
    """Rows that have no targets yet."""

    texts: list[str]
    keys: np.ndarray
    origins: np.ndarray
    owners: np.ndarray  # the labelled row that each is, or is a variant of; or -1

    def extended(
        self, texts: Sequence[str], keys: np.ndarray | int, origin: Origin, owners: np.ndarray | int
    ) -> "_Texts":
        more = (
            np.append(old, np.full(len(texts), new, old.dtype))
            for old, new in zip(self[1:], (keys, origin, owners), strict=True)
        )
        return _Texts([*self.texts, *texts], *more)

    def corpus(self, tokenizer: Tokenizer) -> Corpus:
        answers, weights = np.zeros(len(self.texts), np.int64), np.ones(len(self.texts), np.float32)
        return Corpus(
            self.texts, encode_all(tokenizer, self.texts), answers, weights, self.keys, self.origins
        )

    def for_rows(self, train: np.ndarray) -> np.ndarray:
        """The rows that owe nothing to any labelled row but these."""
        return np.flatnonzero(np.isin(self.owners, [-1, *train]))


def _given(rows: Rows, job: Job) -> _Texts:
    """The labelled texts, then the pieces of the unlabelled ones."""
    texts, keys = rows.examples.as_dataset().texts, rows.examples.keys()
    given = _Texts(texts, keys, np.full(len(texts), Origin.GIVEN, np.int8), np.arange(len(texts)))
    if not job.config.unlabelled:
        return given
    lengths = np.array([len(text) for text in rows.held_out.as_dataset().texts])
    raw = read_texts(job.config.unlabelled)
    sources = cut_into_pieces(compress(raw, ~np.isin(text_keys(raw), keys)), lengths, job.config.seed)
    pieces = list(compress(sources, ~np.isin(text_keys(sources), keys)))
    job.progress.note(f"Unlabelled text: {len(pieces):,} pieces.")
    return given.extended(pieces, np.array([sources[piece] for piece in pieces], np.uint64), Origin.GIVEN, -1)


def _soft_targets(logits: np.ndarray, form: Form) -> sparse.csr_matrix:
    count = max(_MOST_TARGETS // len(logits), _FEWEST_TARGETS)
    if count < logits.shape[1]:
        logits[logits < np.partition(logits, -count, axis=1)[:, [-count]]] = -np.inf
    return sparse.csr_matrix(
        form.probabilities(logits / _TEMPERATURE if form.exclusive else logits), dtype=np.float32
    )


def _taught(corpus: Corpus, rows: np.ndarray, labelled: Corpus, opinion: Opinion, blend: Blend) -> Corpus:
    """These rows, which open with those of `labelled`, with the teacher's targets. `blend` calibrates those."""
    logits, form, count = blend.of([opinion.logits[rows]]).astype(np.float32), labelled.form, labelled.rows
    taken = corpus.take(rows)._replace(answers=form.decide(form.probabilities(logits)))
    taken.answers[:count], taken.weights[:count] = labelled.answers, labelled.weights
    shares = np.where(np.arange(len(rows)) < count, _TRUE_LABEL_SHARE, 0).astype(np.float32)
    soft = sparse.diags(1 - shares) @ _soft_targets(logits, form) + sparse.diags(shares) @ taken.targets(
        logits.shape[1]
    )
    return taken._replace(soft=soft, meanings=None if opinion.meanings is None else opinion.meanings[rows])


def _word_vectors(
    words: Sequence[str], meanings: np.ndarray, width: int, _: Corpus, tokenizer: Tokenizer
) -> np.ndarray:
    """The teacher's vector for each word that is one token, and noise for any other token."""
    tokens = tokenizer.encode_texts(words)
    rows = tokenizer.rows_of(tokens.values[tokens.offsets[:-1]]) * (tokens.lengths == 1)
    vectors = np.random.default_rng(0).normal(0, SPREAD, (tokenizer.embedding_rows, width)).astype(np.float32)
    vectors[0] = 0
    if rows.any():
        known = reduced(meanings[rows > 0], width)
        vectors[rows[rows > 0]] = np.pad(known, ((0, 0), (0, width - known.shape[1])))
    return vectors


def teach(rows: Rows, splits: Sequence[Split], tokenizer: Tokenizer, job: Job) -> Lesson:
    config, texts = job.config, _given(rows, job)
    assert config.teacher is not None
    torch.manual_seed(config.seed)
    teacher = open_teacher(config.teacher, rows.labels).to(config.device)
    sources = texts.for_rows(rows.parts[-1].train)
    given = texts.corpus(tokenizer).take(sources)
    given.weights[: splits[-1].train.rows] = splits[-1].train.weights
    lexicon, run = (
        build_lexicon(teacher.tokenizer.entries(), given, tokenizer, config),
        teacher.meanings().quick_runner(),
    )
    word_meanings = teacher.meanings().outputs(lexicon.words, job.progress, run)
    variants = make_variants(
        [texts.texts[row] for row in sources], given.weights, lexicon, word_meanings, config.seed
    )
    job.progress.note(f"teacher: {len(lexicon.words):,} words, and {len(variants):,} variants of your texts")

    parents = sources[list(variants.values())]
    texts = texts.extended(list(variants), texts.keys[parents], Origin.VARIED, texts.owners[parents])
    syllabus = Syllabus(texts.texts, lexicon.words, word_meanings, run)
    teacher, found = opinions(teacher, syllabus, rows, splits, job)
    texts = texts.extended(lexicon.words[: lexicon.public], 0, Origin.PUBLIC_WORD, -1)
    texts = texts.extended(lexicon.words[lexicon.public :], 0, Origin.WORD, -1)

    held_out_logits = np.vstack(
        [own.logits[part.held_out] for own, part in zip(found, rows.parts, strict=True)]
    )
    blend, corpus = fit_blend([held_out_logits], *HeldOut.of(splits)), texts.corpus(tokenizer)
    return Lesson(
        [
            Split(_taught(corpus, texts.for_rows(part.train), split.train, opinion, blend), split.held_out)
            for part, split, opinion in zip(rows.parts, splits, found, strict=True)
        ],
        [partial(_word_vectors, lexicon.words, opinion.word_meanings, config.embedding) for opinion in found],
        held_out_logits,
        teacher.to_files(),
    )
