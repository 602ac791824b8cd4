"""`train`: from labelled texts to a run."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy
import safetensors.torch
import torch

from toolkit.calib.fitting import Fit, Goal, fit_cascade
from toolkit.data.examples import Source, read_examples
from toolkit.data.seen import SEEN_FILE, seen_bytes
from toolkit.data.source import DataFile, LabelColumn, Place
from toolkit.runtime import InputError
from toolkit.runtime.bundle import TOKENIZER_FILE, store
from toolkit.runtime.bundle.manifest import StageSpec
from toolkit.runtime.progress import Progress
from toolkit.training import defaults
from toolkit.training.checkpoint import Checkpoint
from toolkit.training.choosing import Outcome, fit_best
from toolkit.training.config import TrainConfig, make_config
from toolkit.training.fitting import Job, repeatable
from toolkit.training.pretrained import check_embeddings
from toolkit.training.report import TrainReport, make_report
from toolkit.training.rows import Rows, choose_rows
from toolkit.training.run import GATE_FILE, HELD_OUT_FILE, SCORES_FILE, WEIGHTS_FILE, RunIndex
from toolkit.training.warm_start import check_warm_start


def _device(name: str | None) -> str:
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.zeros(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"PyTorch cannot use --device {name}: {str(error).splitlines()[0]}") from error
    return name


def _fingerprint(config: TrainConfig, rows: Rows) -> str:
    """A digest of all that training depends on. Named files count by size and time of change."""
    digest = hashlib.sha256(
        msgspec.json.encode(config) + rows.examples.to_json() + rows.parts[0].train.tobytes()
    )
    for name in filter(None, (config.embeddings, config.warm_start, config.teacher, config.unlabelled)):
        for path in sorted(filter(Path.is_file, [Path(name), *Path(name).glob("*")])):
            digest.update(f"{path} {path.stat().st_size} {path.stat().st_mtime_ns}".encode())
    return digest.hexdigest()


def _files(outcome: Outcome, rows: Rows) -> dict[str, bytes]:
    student = outcome.student
    files = outcome.teacher_files | {
        WEIGHTS_FILE: safetensors.torch.save(student.model.state_dict()),
        TOKENIZER_FILE: msgspec.json.encode(student.model.tokenizer),
        HELD_OUT_FILE: rows.held_out.to_json(),
        SEEN_FILE: seen_bytes(rows.examples.keys()[rows.parts[-1].train]),
    }
    if student.gate:
        files[GATE_FILE] = student.gate.weights.to_bytes()
    if rows.cross_validated:
        scores = student.scores | outcome.teacher_scores
        files[SCORES_FILE] = safetensors.numpy.save(
            {name: x.logits.astype(np.float32, order="C") for name, x in scores.items()}
        )
    return files


def _write(outcome: Outcome, rows: Rows, fit: Fit, options: TrainConfig, out: Path) -> RunIndex:
    files, spec = _files(outcome, rows), outcome.student.model.spec
    identity = files[WEIGHTS_FILE] + files[TOKENIZER_FILE] + msgspec.json.encode(spec)
    info = RunIndex(
        model_id=hashlib.sha256(identity).hexdigest()[:16],
        model=spec,
        stages=fit.stages,
        text_columns=rows.examples.text_columns,
        label_column=rows.examples.label_column,
        label_separator=rows.examples.label_separator,
        class_weights=rows.class_weights,
        class_shares=rows.class_shares(),
        held_out_weights=rows.held_out_weights,
        options=msgspec.to_builtins(options),
    )
    store.write(out, info, files)
    return info


def _train_on(
    rows: Rows, config: TrainConfig, untaught: TrainConfig, out: Path, force: bool, progress: Progress
) -> TrainReport:
    unit = config.unit or defaults.choose_unit(rows.train.as_dataset().texts)
    config, untaught = (
        msgspec.structs.replace(x, unit=unit, device=config.device) for x in (config, untaught)
    )
    check_warm_start(config, rows.labels)
    check_embeddings(config)
    place = out.resolve()
    checkpoint = Checkpoint(place.with_name(f"{place.name}.checkpoint"), _fingerprint(config, rows))
    if checkpoint.stale:
        progress.note("An unfinished run here used other data or settings, so training starts afresh.")
    tilt = np.log(rows.class_weights or np.ones(len(rows.labels)))
    with repeatable(config):
        outcome = fit_best(rows, Job(config, progress, checkpoint, tilt), untaught)

    model, scores = outcome.student.model, outcome.student.scores
    stages = [StageSpec(name="gate", rule="decision" if model.spec.decision else "confidence")] * (
        model.gate is not None
    )
    stages += [StageSpec(name="reader")] * (model.reader is not None)
    answers = rows.held_out.answers(rows.labels)
    fit = fit_cascade(
        stages,
        list(scores.values()),
        answers,
        Goal(multi_label=model.spec.multi_label),
        rows.held_out_weights,
    )
    used = msgspec.structs.replace(
        outcome.student.job.config, teacher=config.teacher, unlabelled=config.unlabelled
    )
    store.check_replaceable(out, RunIndex, force=force)  # training takes long enough for `out` to change
    info = _write(outcome, rows, fit, used, out)
    checkpoint.remove()
    return make_report(out, info, rows, outcome, fit)


def train(
    data: Source,
    out: str | Path,
    *,
    dev: Source | None = None,
    preset: str | None = None,
    text_columns: Sequence[str] = (),
    label_column: LabelColumn = None,
    label_separator: str | None = None,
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
    untaught = make_config(preset, **options | {"teacher": None, "unlabelled": None})
    with store.claiming(out, RunIndex, force=force):
        if label_separator is not None and isinstance(data, Place):
            data = replace(DataFile.of(data), label_separator=label_separator)
        given = read_examples(data, config.task, text_columns, label_column, progress=progress)
        # Columns given by number are in the same places in `dev`; names are remembered.
        numbers = ((), None) if given.text_columns else (text_columns, label_column)
        given_dev = None if dev is None else read_examples(dev, given, *numbers, progress=progress)
        report = _train_on(
            choose_rows(given, given_dev, config, progress), config, untaught, out, force, progress
        )
    return replace(report, seconds=time.perf_counter() - began)
