"""Trains the model that a run keeps. With a teacher, that is the taught one only if held-out rows prefer it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.runtime.stages.base import StageScores
from toolkit.training import defaults
from toolkit.training.config import TrainConfig
from toolkit.training.corpus import Corpus, Split, make_corpus
from toolkit.training.fitting import Job
from toolkit.training.linear_gate import FittedGate, fit_linear_gates
from toolkit.training.networks import Vectors
from toolkit.training.pretrained import overlay_pretrained
from toolkit.training.rows import Rows
from toolkit.training.student import HeldOut, Student, fit_student
from toolkit.training.vectors import starting_vectors

_TIE = 0.02  # held-out losses this close, as a share, do not tell two models apart
_BEYOND_REACH = 0.8  # of the untaught gate's loss: no reader that has only the labels would make that up


class Outcome(NamedTuple):
    student: Student
    taught: bool = False
    teacher_scores: dict[str, StageScores] = {}  # noqa: RUF012
    teacher_files: dict[str, bytes] = {}  # noqa: RUF012
    notes: tuple[str, ...] = ()


def _splits(rows: Rows, tokenizer: Tokenizer) -> list[Split]:
    corpus = make_corpus(rows.examples, tokenizer, rows.labels)

    def weighted(numbers: np.ndarray, class_weights: tuple[float, ...]) -> Corpus:
        taken = corpus.take(numbers)
        return (
            taken._replace(weights=np.array(class_weights, np.float32)[taken.answers])
            if class_weights
            else taken
        )

    return [
        Split(
            weighted(train, rows.class_weights),
            weighted(held_out, rows.held_out_weights) if len(held_out) else None,
        )
        for train, held_out in rows.parts
    ]


def _completed(job: Job, splits: Sequence[Split]) -> Job:
    assert splits[0].held_out is not None
    return replace(job, config=defaults.complete(job.config, splits[-1].train, splits[0].held_out))


def _overlaid(vectors: Vectors, job: Job) -> Vectors:
    def overlaid(corpus: Corpus, tokenizer: Tokenizer) -> np.ndarray:
        found = vectors(corpus, tokenizer)
        if job.config.embeddings:
            count = overlay_pretrained(found, job.config.embeddings, tokenizer, corpus.items)
            job.progress.note(f"Pretrained vectors for {count:,} of {len(tokenizer.vocabulary):,} words.")
        return found

    return overlaid


def _untaught(rows: Rows, splits: Sequence[Split], gates: Sequence[FittedGate], job: Job) -> Student:
    def from_own_text(corpus: Corpus, tokenizer: Tokenizer) -> np.ndarray:
        return starting_vectors(corpus, tokenizer, job.config.embedding, job.config.seed)

    return fit_student(rows.labels, splits, gates, [_overlaid(from_own_text, job)] * len(splits), job)


def _taught(
    rows: Rows, splits: Sequence[Split], gates: Sequence[FittedGate], tokenizer: Tokenizer, job: Job
) -> Outcome:
    from toolkit.training.teaching import teach

    lesson = teach(rows, splits, tokenizer, job)
    job = replace(_completed(job, lesson.splits), title="taught {}")
    gates = gates and fit_linear_gates(lesson.splits, tokenizer, job, gates)
    student = fit_student(
        rows.labels, lesson.splits, gates, [_overlaid(own, job) for own in lesson.vectors], job
    )
    return Outcome(student, True, {"teacher": StageScores(lesson.held_out_logits)}, lesson.files)


def fit_best(rows: Rows, job: Job, untaught_config: TrainConfig) -> Outcome:
    tokenizer = Tokenizer(unit=job.config.unit or "word", slots=job.config.slots)
    splits = _splits(rows, tokenizer)
    own_job = _completed(replace(job, config=untaught_config), splits)
    gates = fit_linear_gates(splits, tokenizer, own_job) if job.config.gate == "ngram" else []
    if not job.config.teacher:
        return Outcome(_untaught(rows, splits, gates, own_job))

    outcome, held_out = _taught(rows, splits, gates, tokenizer, job), HeldOut.of(splits)
    taught = held_out.standing([own.logits for own in outcome.student.scores.values()])
    kept = f"Kept the taught model: it scores {taught.accuracy:.1%} on held-out rows"
    if gates:
        pairs = zip(gates, splits, strict=True)
        alone = held_out.standing(
            [np.vstack([own.gate.logits(x.held_out.items) for own, x in pairs if x.held_out])]
        )
        if taught.loss < _BEYOND_REACH * alone.loss:
            return outcome._replace(notes=(f"{kept}, and an untaught gate {alone.accuracy:.1%}.",))
    student = _untaught(rows, splits, gates, own_job)
    untaught = held_out.standing([own.logits for own in student.scores.values()])
    losses = f"(loss {taught.loss:.3f} taught, {untaught.loss:.3f} untaught)"
    # A tie goes to a sound teacher, whose model also knows words that no row has.
    sound = held_out.standing([outcome.teacher_scores["teacher"].logits]).accuracy >= untaught.accuracy
    if taught.loss < untaught.loss * (1 - _TIE) or (sound and taught.accuracy >= untaught.accuracy):
        return outcome._replace(notes=(f"{kept}, and the untaught one {untaught.accuracy:.1%} {losses}.",))
    note = (
        f"Kept the untaught model, since the teacher did not help: it scores {untaught.accuracy:.1%} on held-out rows, "
        f"and the taught one {taught.accuracy:.1%} {losses}."
    )
    return outcome._replace(student=student, taught=False, notes=(note,))
