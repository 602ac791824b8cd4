"""What `train` returns."""

from dataclasses import dataclass
from pathlib import Path

from toolkit.calib.fitting import Fit
from toolkit.calib.forms import form_of, same
from toolkit.evaluation.intervals import interval
from toolkit.evaluation.metrics import ClassFigures, class_figures, is_skewed, macro_f1, micro_f1
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.runtime.stages.cascade import verdicts
from toolkit.training.choosing import Outcome
from toolkit.training.rows import FEW_ROWS, Rows
from toolkit.training.run import RunIndex

ENGLISH_TEACHER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_TEACHER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_ENGLISH_WORDS = frozenset(
    {"the", "and", "of", "you", "my", "it", "this", "that", "what", "with", "for", "how", "not"}
)
_ENGLISH_SHARE = 0.04  # of the words


@dataclass(frozen=True)
class TrainReport:
    """Figures are for held-out rows; in a cross-validation, each by the fold's model that never saw it."""

    run: str
    model_id: str
    device: str
    labels: tuple[str, ...]
    train_rows: int
    held_out_rows: int
    cross_validated: bool
    R: int | None  # None without a reader
    K: int | None
    N: int | None
    held_out_accuracy: dict[str, float]
    accuracy_interval: tuple[float, float]  # the cascade's, at 95%
    multi_label: bool  # if so, an accuracy is the share of exact matches
    micro_f1: float
    macro_f1: float | None
    per_class: dict[str, ClassFigures]
    skewed: bool
    stage_share: dict[str, float]
    taught: bool  # whether the model that was kept learnt from a teacher
    suggested_teacher: str | None  # if there are few rows and none was named
    seconds: float
    notes: tuple[str, ...]


def _suggested_teacher(texts: list[str]) -> str:
    words_of = Tokenizer(unit="word").words_of
    english = [word in _ENGLISH_WORDS for text in texts for word in words_of(text[:500])]
    return ENGLISH_TEACHER if sum(english) > _ENGLISH_SHARE * len(english) else MULTILINGUAL_TEACHER


def make_report(out: Path, info: RunIndex, rows: Rows, outcome: Outcome, fit: Fit) -> TrainReport:
    train, held_out, reader = rows.train, rows.held_out, info.model.reader
    answers, scores = held_out.answers(rows.labels), outcome.student.scores | outcome.teacher_scores
    form = form_of(answers)
    accuracy = {name: float(form.right(own.logits, answers).mean()) for name, own in scores.items()}
    for spec in fit.stages:  # by their cutoffs, if they have any
        probabilities = verdicts([spec.alone()], [scores[spec.name]])[0].probabilities
        accuracy[spec.name] = float(same(form.decide(probabilities, spec.cutoffs), answers).mean())
    truth, found = held_out.label_sets(), form.names(fit.answers, rows.labels) if rows.labels else []
    per_class = class_figures(rows.labels, truth, found) if found else {}
    could_use_one = rows.labels and len(train) <= FEW_ROWS and not outcome.teacher_files
    return TrainReport(
        run=str(out),
        model_id=info.model_id,
        device=str(outcome.student.job.config.device),
        labels=rows.labels,
        train_rows=len(train),
        held_out_rows=len(held_out),
        cross_validated=rows.cross_validated,
        R=reader.R if reader else None,
        K=reader.K if reader else None,
        N=reader.N if reader else None,
        held_out_accuracy=accuracy | {"cascade": fit.accuracy},
        accuracy_interval=interval(fit.accuracy, len(held_out)),
        multi_label=held_out.multi_label,
        micro_f1=micro_f1(truth, found) if found else fit.accuracy,
        macro_f1=macro_f1(per_class),
        per_class=per_class,
        skewed=is_skewed(rows.class_counts()),
        stage_share=fit.stage_share,
        taught=outcome.taught,
        suggested_teacher=_suggested_teacher(train.as_dataset().texts) if could_use_one else None,
        seconds=0.0,
        notes=(*outcome.notes, *fit.notes),
    )
