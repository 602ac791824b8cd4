"""What a teacher makes of some texts, after learning from each split's training rows if it has to."""

import copy
import hashlib
import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from toolkit.calib.forms import calibrated_loss, fit_blend
from toolkit.models.teacher import EncoderTeacher, Runner, Teacher
from toolkit.runtime.bundle.atomic import atomic_file
from toolkit.runtime.cache import cache_home
from toolkit.runtime.progress import Progress
from toolkit.training.checkpoint import Checkpoint
from toolkit.training.corpus import Corpus, Split
from toolkit.training.fine_tuning import fine_tune
from toolkit.training.fitting import Job, cross_entropy
from toolkit.training.rows import Part, Rows
from toolkit.training.student import HeldOut

_CACHE_EVERY_TEXTS = 20_000
_FREEDOMS = (0.3, 2.0, 12.0, 70.0)  # of the head's logistic regression: the inverse of its penalty
_CLEAR_GAIN = 0.02
_TWO_EPOCHS_UP_TO = 15_000  # rows
_CLEAR_LEAD = 2.0  # standard errors by which the fine-tuned teacher must beat the frozen one
_WORTH_THE_FOLDS = 0.4  # of the loss, that it must save if every fold has to be fine-tuned


class Syllabus(NamedTuple):
    """What to ask a teacher about."""

    texts: list[str]  # they open with the labelled rows
    words: list[str]
    word_meanings: np.ndarray  # by the teacher as it came
    run: Runner | None  # which gave those


class Opinion(NamedTuple):
    logits: np.ndarray  # for the texts, and then the words
    meanings: np.ndarray | None  # likewise, about their mean
    word_meanings: np.ndarray


def _cached_logits(
    teacher: Teacher, labels: Sequence[str], texts: list[str], progress: Progress
) -> np.ndarray:
    """Scored in blocks, each kept under a digest of the teacher and its texts. The cache holds no text."""
    files, folder = teacher.to_files(), cache_home() / "teacher"
    identity = hashlib.sha256(
        b"".join(files[name] for name in sorted(files)) + ascii(labels).encode()
    ).digest()
    blocks, run = [], None
    for start in range(0, len(texts), _CACHE_EVERY_TEXTS):
        block = texts[start : start + _CACHE_EVERY_TEXTS]
        digest = hashlib.sha256(identity + ascii((teacher.network.device.type, block)).encode()).hexdigest()
        if not (path := folder / f"{digest}.npy").exists():
            run, buffer = run or teacher.quick_runner(), io.BytesIO()
            np.save(buffer, teacher.outputs(block, progress, run))
            with atomic_file(path) as draft:
                draft.write_bytes(buffer.getvalue())
            progress.note(f"teacher: scored {start + len(block):,} of {len(texts):,} texts")
        blocks.append(np.load(path))
    return np.vstack(blocks)


def _fit_head(head: nn.Linear, meanings: np.ndarray, rows: Corpus, freedom: float) -> None:
    """Logistic regression. The meanings are first spread to unit length, since those of some encoders huddle."""
    centre = meanings.mean(axis=0)
    scale = 1 / max(np.sqrt(np.square(meanings - centre).sum(axis=1).mean()), 1e-6)
    inputs, row_weights = (
        torch.from_numpy((meanings - centre) * scale).float(),
        torch.from_numpy(rows.weights),
    )
    weights = torch.zeros(head.weight.shape, requires_grad=True)
    bias = torch.tensor(rows.form.first_bias(rows.answers, head.out_features), requires_grad=True)

    def loss() -> Tensor:
        weights.grad = bias.grad = None
        value = cross_entropy(inputs @ weights.T + bias, rows) @ row_weights + weights.square().sum() / (
            2 * freedom
        )
        value.backward()
        return value.detach()

    torch.optim.LBFGS([weights, bias], max_iter=100, history_size=10, line_search_fn="strong_wolfe").step(
        loss
    )
    scaled = weights.detach() * float(scale)
    head.load_state_dict({"weight": scaled, "bias": bias.detach() - scaled @ torch.from_numpy(centre)})


def _head_logits(head: nn.Linear, meanings: np.ndarray) -> np.ndarray:
    weights, bias = (x.detach().cpu().numpy() for x in (head.weight, head.bias))
    return meanings @ weights.T + bias


def _choose_freedom(
    head: nn.Linear, meanings: np.ndarray, parts: Sequence[Part], splits: Sequence[Split]
) -> float:
    """Relax the penalty for as long as that clearly lowers the loss on all the held-out rows."""

    def logits(freedom: float) -> Iterator[np.ndarray]:
        for part, split in zip(parts, splits, strict=True):
            if split.held_out:
                _fit_head(head, meanings[part.train], split.train, freedom)
                yield _head_logits(head, meanings[part.held_out])

    best, least = _FREEDOMS[0], np.inf
    for freedom in _FREEDOMS:
        if (loss := calibrated_loss(np.vstack([*logits(freedom)]), *HeldOut.of(splits))) > least * (
            1 - _CLEAR_GAIN
        ):
            break
        best, least = freedom, loss
    return best


def _fine_tuned(frozen: EncoderTeacher, train: Corpus, job: Job) -> EncoderTeacher:
    """A copy, trained on from its fitted head, which keeps a few rows from wrecking it."""
    table = frozen.network.get_input_embeddings()
    teacher = copy.deepcopy(frozen, {id(table): table})
    fine_tune(teacher, train, job, epochs=2 if train.rows <= _TWO_EPOCHS_UP_TO else 1)
    return teacher


def _clearly_better(logits: np.ndarray, than: np.ndarray, held_out: Corpus, saving: float) -> bool:
    """By a paired test of the rows' losses, and by at least this share of them."""

    def losses(own: np.ndarray) -> np.ndarray:
        calibrated = fit_blend([own], held_out.answers, held_out.weights).of([own])
        return cross_entropy(torch.from_numpy(calibrated), held_out).numpy()

    before = losses(than) * held_out.weights
    gains = before - losses(logits) * held_out.weights
    return bool(
        gains.mean() > max(_CLEAR_LEAD * gains.std() / np.sqrt(len(gains)), saving * before.mean())
        and len(gains) > 1
    )


def _centred(meanings: np.ndarray) -> np.ndarray:
    return (meanings - meanings.mean(axis=0)).astype(np.float16)


def _tuned_opinion(teacher: EncoderTeacher, syllabus: Syllabus, progress: Progress) -> Opinion:
    encoder = teacher.meanings()
    meanings = encoder.outputs(syllabus.texts + syllabus.words, progress, encoder.quick_runner())
    return Opinion(
        _head_logits(teacher.head, meanings), _centred(meanings), meanings[len(syllabus.texts) :].copy()
    )


def _encoder_opinions(
    frozen: EncoderTeacher, syllabus: Syllabus, parts: Sequence[Part], splits: Sequence[Split], job: Job
) -> tuple[Teacher, list[Opinion]]:
    """The first split's held-out rows choose between the frozen encoder and a fine-tuned one."""
    held_out, first = splits[0].held_out, parts[0]
    assert held_out is not None
    labelled = 1 + int(max(first.train.max(), first.held_out.max()))
    meanings = frozen.meanings().outputs(syllabus.texts[:labelled], job.progress, syllabus.run)
    freedom = _choose_freedom(frozen.head, meanings, parts, splits)

    def tuned_for(place: int) -> EncoderTeacher:
        _fit_head(frozen.head, meanings[parts[place].train], splits[place].train, freedom)
        own_job = job.for_fold(place + 1, len(parts) - 1) if len(parts) > 1 else job
        if len(parts) > 1:  # with so few rows it is quicker to tune again than to keep saving each copy
            own_job = replace(own_job, checkpoint=Checkpoint(None, ""))
        return _fine_tuned(frozen, splits[place].train, own_job)

    tuned, found = tuned_for(0), []
    trials = (
        tuned.outputs([syllabus.texts[row] for row in first.held_out]),
        _head_logits(frozen.head, meanings[first.held_out]),
    )
    tuning = _clearly_better(*trials, held_out, _WORTH_THE_FOLDS * (len(parts) > 1))
    accuracies = (held_out.right(logits).mean() for logits in trials)
    job.progress.note(
        "teacher: {:.1%} fine-tuned and {:.1%} frozen, on held-out rows. ".format(*accuracies)
        + ("It is fine-tuned." if tuning else "It stays frozen.")
    )
    if tuning:
        for place in range(len(parts)):
            tuned = tuned_for(place) if place else tuned
            found.append(_tuned_opinion(tuned, syllabus, job.progress))
        return tuned, found

    rest = syllabus.texts[labelled:]
    others = [frozen.meanings().outputs(rest, job.progress, syllabus.run)] if rest else []
    meanings = np.vstack([meanings, *others, syllabus.word_meanings])
    centred = _centred(meanings)
    for part, split in zip(parts, splits, strict=True):
        _fit_head(frozen.head, meanings[part.train], split.train, freedom)
        found.append(Opinion(_head_logits(frozen.head, meanings), centred, syllabus.word_meanings))
    return frozen, found


def opinions(
    teacher: Teacher, syllabus: Syllabus, rows: Rows, splits: Sequence[Split], job: Job
) -> tuple[Teacher, list[Opinion]]:
    """The teacher as it is for the last split, and its opinion for each."""
    if isinstance(teacher, EncoderTeacher):
        return _encoder_opinions(teacher, syllabus, rows.parts, splits, job)
    logits = _cached_logits(teacher, rows.labels, syllabus.texts + syllabus.words, job.progress)
    return teacher, [Opinion(logits, None, syllabus.word_meanings)] * len(splits)
