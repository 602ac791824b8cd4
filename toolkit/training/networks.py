"""From one split's encoded rows to a trained model: the order in which its parts are fitted."""

from collections.abc import Callable

import numpy as np
import torch

from toolkit.models.gates import LinearGate, MlpGate
from toolkit.models.model import Model
from toolkit.models.reader import Reader
from toolkit.runtime import InputError
from toolkit.runtime.core.gate import GateSpec
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.training.config import TrainConfig
from toolkit.training.corpus import Corpus, Origin, Split, encode_all
from toolkit.training.defaults import fit_tokenizer, model_spec
from toolkit.training.fitting import Job
from toolkit.training.heads import FITTINGS
from toolkit.training.linear_gate import FittedGate
from toolkit.training.mlp_gate import fit_decision, fit_mlp_gate
from toolkit.training.reader import fit_reader
from toolkit.training.slots import start_tallies
from toolkit.training.warm_start import warm_start

_DECISION_FOLDS = 5  # one of them, 20% of the rows, is kept for the decision network

Vectors = Callable[[Corpus, Tokenizer], np.ndarray]  # the first weights of an embedding


def _fit_networks(model: Model, reader: Reader, split: Split, job: Job, tuning: bool = False) -> None:
    if isinstance(model.gate, MlpGate):
        assert split.held_out is not None
        fit_mlp_gate(model.gate, split.train, split.held_out, job, tuning)
    fit_reader(reader, split, job, tuning)


def _fit_all(model: Model, reader: Reader, split: Split, job: Job) -> None:
    if not (isinstance(model.gate, MlpGate) and model.gate.decision):
        return _fit_networks(model, reader, split, job)
    train, held_out = split
    unseen = train.folds(_DECISION_FOLDS) == 0
    if unseen.all() or not unseen.any() or held_out is None:
        raise InputError("There are too few rows to set a fifth aside for the decision network.")
    _fit_networks(model, reader, Split(train.take(np.flatnonzero(~unseen)), held_out), job)
    fit_decision(model.gate, reader, train.take(np.flatnonzero(unseen)), held_out, job)
    return _fit_networks(model, reader, split, job, tuning=True)


def _initialise(reader: Reader, train: Corpus, config: TrainConfig) -> None:
    for index, walk in enumerate(reader.spec.passes):
        if config.memory:
            reader.cell(index).remember_for(config.memory)
        if walk.head and config.first_move:
            reader.head(index).favour(config.first_move)
        if walk.head:
            reader.head(index).trains_cell = config.policy_trains_cell
    if config.slots:
        start_tallies(reader)
    if config.warm_start:
        warm_start(reader, config.warm_start, train)


def fit_model(
    labels: tuple[str, ...], split: Split, fitted: FittedGate | None, vectors: Vectors, job: Job
) -> Model:
    config, (train, held_out) = job.config, split
    gate = fitted.gate.spec if fitted else GateSpec(kind="mlp") if config.gate == "mlp" else None
    torch.manual_seed(config.seed)
    model = Model(model_spec(config, labels, gate, not train.form.exclusive), fit_tokenizer(train, config))
    if isinstance(model.gate, LinearGate) and fitted:
        model.gate.load_arrays(fitted.gate.arrays)
    if (reader := model.reader) is None:
        return model.eval()

    first = torch.from_numpy(vectors(train, model.tokenizer))
    for part in (reader, model.gate):
        if isinstance(part, Reader | MlpGate):
            # Noise would only blur a teacher's vectors.
            part.embedding.weight.data = first + part.embedding.weight.data * (train.soft is None)
    if labels:
        reader.answer.linear.bias.data += torch.from_numpy(train.form.first_bias(train.answers, len(labels)))
    _initialise(reader, train, config)
    fitting = FITTINGS[reader.spec.head]
    train = fitting.prepare(reader, fitted, train.take(np.flatnonzero(train.origins < Origin.WORD)), job)
    held_out = held_out and held_out._replace(texts=encode_all(model.encoder(), held_out.items))
    model.to(config.device)
    _fit_all(model, reader, Split(train, held_out), job)
    if held_out:
        fitting.finish(reader, held_out, job)
    return model.cpu().eval()
