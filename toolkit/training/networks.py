"""From encoded rows to a trained model: the order in which its parts are fitted."""

from pathlib import Path

import numpy as np
import torch

from toolkit.models.gates import LinearGate, MlpGate
from toolkit.models.heads import GuidedHead
from toolkit.models.model import Model
from toolkit.runtime import InputError
from toolkit.runtime.encoding import Tokenizer
from toolkit.runtime.manifest import GateSpec
from toolkit.training.corpus import Corpus
from toolkit.training.defaults import model_spec
from toolkit.training.fitting import Job
from toolkit.training.linear_gate import FittedGate, cross_fitted_evidence, fit_linear_gate
from toolkit.training.mlp_gate import fit_decision, fit_mlp_gate
from toolkit.training.reader import fit_reader, fit_stopping
from toolkit.training.run import Run

_DECISION_FOLDS = 5  # one of them, 20% of the rows, is kept for the decision network


def _warm_start(model: Model, path: str) -> None:
    """Copy the word vectors, the cell and the task head of another run's first pass into every pass."""
    donor, reader = Run.load(Path(path)).model, model.reader
    shapes = {
        (m.tokenizer.unit, m.spec.labels, m.spec.embedding, m.spec.reader.layers, m.spec.reader.hidden)
        for m in (donor, model)
    }
    if len(shapes) > 1:
        raise InputError(
            f"--warm-start needs a run with the same labels, unit and sizes, and {path} is not one."
        )
    known = np.intersect1d(donor.tokenizer.vocabulary, model.tokenizer.vocabulary).astype(np.int64)
    ours, theirs = (
        np.append(np.arange(m.tokenizer.shared_rows), m.tokenizer.rows_of(known)) for m in (model, donor)
    )
    reader.embedding.weight.data[ours] = donor.reader.embedding.weight.data[theirs]
    for cell in reader.cells:
        cell.load_state_dict(donor.reader.cell(0).state_dict())
    answer = donor.reader.answer.linear.state_dict()
    answer["weight"] = answer["weight"][:, : reader.spec.hidden].repeat(1, len(reader.cells)) / len(
        reader.cells
    )
    reader.answer.linear.load_state_dict(answer)


def _guide(model: Model, fitted: FittedGate, train: Corpus, job: Job) -> Corpus:
    """The training rows with the evidence that a guided head will be given."""
    head, spec = model.reader.head(0), model.spec.reader
    assert isinstance(head, GuidedHead)
    lengths, texts = train.texts.units.lengths, model.guide(train.texts)
    if np.mean(lengths > spec.R) > 0.05:  # or else hardly any text has a second window to choose
        job.progress.note("gate: cross-fitting its evidence")
        texts = texts._replace(evidence=cross_fitted_evidence(train, fitted))
    assert texts.evidence is not None
    head.evidence_unit.fill_(max(float(texts.evidence.values.sum()), 1.0) / max(lengths.sum(), 1) * spec.R)
    return train._replace(texts=texts)


def _fit_networks(model: Model, train: Corpus, held_out: Corpus, job: Job, tuning: bool = False) -> None:
    if isinstance(model.gate, MlpGate):
        fit_mlp_gate(model.gate, train, held_out, job, tuning)
    fit_reader(model.reader, train, held_out, job, tuning)


def fit_model(
    labels: tuple[str, ...],
    tokenizer: Tokenizer,
    vectors: np.ndarray,
    train: Corpus,
    held_out: Corpus,
    job: Job,
) -> Model:
    config, fitted = job.config, None
    gate = GateSpec(kind="mlp") if config.gate == "mlp" else None
    if config.gate == "ngram":
        assert config.ngrams is not None
        fitted = fit_linear_gate(train, held_out, len(labels), config.ngrams, job.progress)
        gate = fitted.scorer.spec

    torch.manual_seed(config.seed)
    model = Model(model_spec(config, labels, gate), tokenizer)
    for part in (model.reader, model.gate):
        if isinstance(part, LinearGate) and fitted:
            part.table.copy_(torch.tensor(fitted.scorer.table))
        elif part is not None and not isinstance(part, LinearGate):
            part.embedding.weight.data += torch.from_numpy(vectors)
    if config.warm_start:
        _warm_start(model, config.warm_start)
    guided = model.spec.reader.head == "guided"
    if guided and fitted:
        train, held_out = (
            _guide(model, fitted, train, job),
            held_out._replace(texts=model.guide(held_out.texts)),
        )
    model.to(config.device)

    if isinstance(model.gate, MlpGate) and model.gate.decision:
        unseen = train.folds(_DECISION_FOLDS) == 0
        if unseen.all() or not unseen.any():
            raise InputError("There are too few rows to set a fifth aside for the decision network.")
        _fit_networks(model, train.take(np.flatnonzero(~unseen)), held_out, job)
        fit_decision(model.gate, model.reader, train.take(np.flatnonzero(unseen)), held_out, job)
        _fit_networks(model, train, held_out, job, tuning=True)
    else:
        _fit_networks(model, train, held_out, job)
    if guided:
        fit_stopping(model.reader, held_out, config.token_cost)
    return model.cpu().eval()
