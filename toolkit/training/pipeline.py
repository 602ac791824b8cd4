"""`train`: from labelled texts to a run."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.torch
import torch

from toolkit.calib.fitting import Goal, fit_cascade
from toolkit.data.examples import Examples, Source, read_examples
from toolkit.data.seen import SEEN_FILE, seen_bytes
from toolkit.models.model import Model
from toolkit.runtime import InputError
from toolkit.runtime.bundle import TOKENIZER_FILE, store
from toolkit.runtime.bundle.manifest import StageSpec
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.runtime.progress import Progress
from toolkit.training import defaults
from toolkit.training.checkpoint import Checkpoint
from toolkit.training.config import TrainConfig, make_config
from toolkit.training.corpus import Corpus, encode_all, make_corpus
from toolkit.training.fitting import Job, repeatable
from toolkit.training.networks import fit_model
from toolkit.training.pretrained import check_embeddings, overlay_pretrained
from toolkit.training.rows import Rows, choose_rows
from toolkit.training.run import HELD_OUT_FILE, WEIGHTS_FILE, RunIndex
from toolkit.training.vectors import starting_vectors
from toolkit.training.warm_start import check_warm_start


@dataclass(frozen=True)
class TrainReport:
    run: str
    model_id: str
    device: str
    labels: tuple[str, ...]
    train_rows: int
    held_out_rows: int
    R: int
    K: int
    N: int
    held_out_accuracy: dict[str, float]
    stage_share: dict[str, float]
    seconds: float
    notes: tuple[str, ...]


def _device(name: str | None) -> str:
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.zeros(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"PyTorch cannot use --device {name}: {str(error).splitlines()[0]}") from error
    return name


def _fingerprint(config: TrainConfig, rows: Rows) -> str:
    """A digest of all that training depends on. Named files count by size and time of change."""
    digest = hashlib.sha256(msgspec.json.encode(config) + rows.train.to_json() + rows.held_out.to_json())
    for name in filter(None, (config.embeddings, config.warm_start, config.teacher, config.unlabelled)):
        for path in sorted(filter(Path.is_file, [Path(name), *Path(name).glob("*")])):
            digest.update(f"{path} {path.stat().st_size} {path.stat().st_mtime_ns}".encode())
    return digest.hexdigest()


def _fit(rows: Rows, job: Job) -> tuple[Model, Corpus, dict[str, bytes], TrainConfig]:
    """The model, the held-out rows encoded, the teacher's files if there is one, and the settings used."""
    config, examples, plain = job.config, rows.train, Tokenizer(unit=job.config.unit or "word")
    files: dict[str, bytes] = {}
    taught: dict[str, Any] = {}
    if config.teacher:
        from toolkit.training.distilling import teach

        examples, taught["soft"], taught["keys"], files = teach(rows, job)
    corpus = make_corpus(examples, plain, rows.labels, rows.class_weights)._replace(**taught)
    held_out = make_corpus(rows.held_out, plain, rows.labels, rows.class_weights)
    config = defaults.complete(config, corpus, held_out)
    tokenizer = defaults.fit_tokenizer(corpus, config)
    vectors = starting_vectors(corpus, tokenizer, config.embedding, config.seed)
    if config.embeddings:
        count = overlay_pretrained(vectors, config.embeddings, tokenizer, examples.as_dataset().texts)
        job.progress.note(f"Pretrained vectors for {count:,} of {len(tokenizer.vocabulary):,} words.")
    model = fit_model(rows.labels, tokenizer, vectors, corpus, held_out, replace(job, config=config))
    return model, held_out, files, config


def _files(model: Model, train: Examples, held_out: Examples) -> dict[str, bytes]:
    return {
        WEIGHTS_FILE: safetensors.torch.save(model.state_dict()),
        TOKENIZER_FILE: msgspec.json.encode(model.tokenizer),
        HELD_OUT_FILE: held_out.to_json(),
        SEEN_FILE: seen_bytes(train),
    }


def _train_on(rows: Rows, config: TrainConfig, out: Path, force: bool, progress: Progress) -> TrainReport:
    unit = config.unit or defaults.choose_unit(rows.train.as_dataset().texts)
    config = msgspec.structs.replace(config, unit=unit)
    check_warm_start(config, rows.labels)
    check_embeddings(config)
    place = out.resolve()
    checkpoint = Checkpoint(place.with_name(f"{place.name}.checkpoint"), _fingerprint(config, rows))
    if checkpoint.stale:
        progress.note("An unfinished run here used other data or settings, so training starts afresh.")
    with repeatable(config):
        model, held_out, files, config = _fit(rows, Job(config, progress, checkpoint))

    scores, _ = model.scores(held_out.items, encode_all(model.encoder(), held_out.items))
    stages = [StageSpec(name="reader")]
    if model.gate is not None:
        stages.insert(0, StageSpec(name="gate", rule="decision" if model.spec.decision else "confidence"))
    fit = fit_cascade(stages, list(scores.values()), held_out.answers, Goal(), rows.class_weights)
    files |= _files(model, rows.train, rows.held_out)
    identity = files[WEIGHTS_FILE] + files[TOKENIZER_FILE] + msgspec.json.encode(model.spec)
    info = RunIndex(
        model_id=hashlib.sha256(identity).hexdigest()[:16],
        model=model.spec,
        stages=fit.stages,
        text_columns=rows.train.text_columns,
        label_column=rows.train.label_column,
        class_weights=rows.class_weights,
        class_shares=rows.class_shares(),
        options=msgspec.to_builtins(config),
    )
    store.check_replaceable(out, RunIndex, force=force)  # training takes long enough for `out` to change
    store.write(out, info, files)
    checkpoint.remove()

    accuracy = {
        name: float(np.mean(own.logits.argmax(axis=1) == held_out.answers)) for name, own in scores.items()
    }
    return TrainReport(
        run=str(out),
        model_id=info.model_id,
        device=str(config.device),
        labels=rows.labels,
        train_rows=len(rows.train),
        held_out_rows=len(rows.held_out),
        R=model.spec.reader.R,
        K=model.spec.reader.K,
        N=model.spec.reader.N,
        held_out_accuracy=accuracy | {"cascade": fit.accuracy},
        stage_share=fit.stage_share,
        seconds=0.0,
        notes=fit.notes,
    )


def train(
    data: Source,
    out: str | Path,
    *,
    dev: Source | None = None,
    preset: str | None = None,
    text_columns: Sequence[str] = (),
    label_column: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> TrainReport:
    """Train on a file or a `Dataset` and write a run to `out`. `options` are the fields of `TrainConfig`.

    An interrupted call resumes from its last epoch when it is repeated with the same data and settings.
    """
    began, out, progress = time.perf_counter(), Path(out), progress or Progress()
    config = make_config(preset, **options)
    config = msgspec.structs.replace(config, device=_device(config.device))
    with store.claiming(out, RunIndex, force=force):
        given = read_examples(data, config.task, text_columns, label_column, progress=progress)
        # Columns given by number are in the same places in `dev`; names are remembered.
        numbers = ((), None) if given.text_columns else (text_columns, label_column)
        given_dev = None if dev is None else read_examples(dev, given, *numbers, progress=progress)
        report = _train_on(choose_rows(given, given_dev, config, progress), config, out, force, progress)
    return replace(report, seconds=time.perf_counter() - began)
