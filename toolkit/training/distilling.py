"""A teacher's soft labels for the training rows and for unlabelled text."""

import hashlib
import io
from collections.abc import Callable
from itertools import compress
from typing import NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from toolkit.data import read_texts, text_keys
from toolkit.data.examples import Examples
from toolkit.models.teacher import Teacher
from toolkit.runtime.bundle.atomic import atomic_file
from toolkit.runtime.cache import cache_home
from toolkit.runtime.errors import needs_extra
from toolkit.runtime.progress import Progress
from toolkit.runtime.stages.cascade import softmax
from toolkit.training.fitting import Job, fit
from toolkit.training.pieces import cut_into_pieces
from toolkit.training.rows import Rows

_TEMPERATURE = 2.0
_TRUE_LABEL_SHARE = 0.3  # of a labelled row's target
_CACHE_EVERY_TEXTS = 20_000
_INT8_FROM_CHARACTERS = 200_000  # with less text, building the int8 graph takes longer than it saves
_FINE_TUNING = {"learning_rate": 5e-5, "batch_size": 16, "anneal": True}


class Lesson(NamedTuple):
    examples: Examples  # the training rows, then the unlabelled pieces with the teacher's labels
    soft: np.ndarray
    keys: np.ndarray  # the digest of the user's text that each row is, or is a piece of
    files: dict[str, bytes]  # the teacher itself, for the run


def _fine_tune(teacher: Teacher, rows: Rows, job: Job) -> None:
    inputs = [torch.tensor(teacher.pieces(text)[0]) for text in rows.train.as_dataset().texts]
    device, answers = teacher.network.device, torch.from_numpy(rows.train.answers(rows.labels))
    weights = torch.tensor(rows.class_weights, device=device) if rows.class_weights else None
    padding = teacher.network.config.pad_token_id or 0

    def loss(batch: np.ndarray) -> Tensor:
        ids = nn.utils.rnn.pad_sequence(
            [inputs[row] for row in batch], batch_first=True, padding_value=-1
        ).to(device)
        logits = teacher(ids.masked_fill(ids < 0, padding), (ids >= 0).long())
        return nn.functional.cross_entropy(logits, answers[batch].to(device), weights)

    def judge() -> tuple[float, str]:
        accuracy = _accuracy(teacher.logits(rows.held_out.as_dataset().texts), rows)
        return accuracy, f"held-out accuracy {accuracy:.1%}"

    tuning = Job(msgspec.structs.replace(job.config, **_FINE_TUNING), job.progress, job.checkpoint)
    epochs = int(np.clip(round(20_000 / len(inputs)), 1, 5))
    fit("teacher", teacher, loss, judge, np.array([len(ids) for ids in inputs]), tuning, epochs=epochs)


def _accuracy(held_out_logits: np.ndarray, rows: Rows) -> float:
    return float(np.mean(held_out_logits.argmax(axis=1) == rows.held_out.answers(rows.labels)))


def _int8_runner(teacher: Teacher) -> Callable[[np.ndarray], np.ndarray]:
    """On a CPU this scores about three times as fast as PyTorch."""
    with needs_extra("cpu"):
        import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = ort.InferenceSession(teacher.to_onnx(int8=True), options, ["CPUExecutionProvider"])
    return lambda ids: session.run(None, {"ids": ids})[0]


def _cached_logits(teacher: Teacher, identity: bytes, texts: list[str], progress: Progress) -> np.ndarray:
    """Scored in blocks, each kept under a digest of the teacher and its texts. The cache holds no text."""
    folder = cache_home() / "teacher"
    int8 = teacher.network.device.type == "cpu" and sum(map(len, texts)) > _INT8_FROM_CHARACTERS
    blocks, run = [], None
    for start in range(0, len(texts), _CACHE_EVERY_TEXTS):
        block = texts[start : start + _CACHE_EVERY_TEXTS]
        path = folder / f"{hashlib.sha256(identity + ascii((int8, block)).encode()).hexdigest()}.npy"
        if not path.exists():
            run = run or (_int8_runner(teacher) if int8 else None)
            buffer = io.BytesIO()
            np.save(buffer, teacher.logits(block, progress, run))
            with atomic_file(path) as draft:
                draft.write_bytes(buffer.getvalue())
            progress.note(f"teacher: scored {start + len(block):,} of {len(texts):,} texts")
        blocks.append(np.load(path))
    return np.vstack(blocks)


def teach(rows: Rows, job: Job) -> Lesson:
    config, held_out = job.config, rows.held_out.as_dataset().texts
    assert config.teacher is not None
    pieces, keys = [], rows.train.keys()
    if config.unlabelled:
        lengths = np.array([len(text) for text in held_out])
        sources = cut_into_pieces(read_texts(config.unlabelled), lengths, config.seed)
        new = ~np.isin(text_keys(sources), np.append(rows.held_out.keys(), keys))
        pieces = list(compress(sources, new))
        keys = np.append(keys, np.array([sources[piece] for piece in pieces], np.uint64))
        job.progress.note(f"Unlabelled text: {len(pieces):,} pieces.")

    torch.manual_seed(config.seed)
    teacher, bare = Teacher.open(config.teacher, rows.labels)
    teacher.to(config.device)
    if bare:
        _fine_tune(teacher, rows, job)
    files = teacher.to_files()
    identity = hashlib.sha256(
        b"".join(files[name] for name in sorted(files)) + ascii(rows.labels).encode()
    ).digest()
    accuracy = _accuracy(_cached_logits(teacher, identity, held_out, job.progress), rows)
    job.progress.note(f"teacher: held-out accuracy {accuracy:.1%}")

    texts = [*rows.train.as_dataset().texts, *pieces]
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    logits = _cached_logits(teacher, identity, list(places), job.progress)[[places[text] for text in texts]]
    soft, labelled = softmax(logits / _TEMPERATURE).astype(np.float32, order="C"), len(rows.train)
    soft[:labelled] *= 1 - _TRUE_LABEL_SHARE
    soft[np.arange(labelled), rows.train.answers(rows.labels)] += _TRUE_LABEL_SHARE
    labels = [*(rows.train.labels or ()), *(rows.labels[index] for index in soft[labelled:].argmax(axis=1))]
    return Lesson(Examples(list(texts), labels), soft, keys, files)
