"""From encoded rows to a trained model: the order in which its parts are fitted."""

import numpy as np
import torch

from toolkit.models.gates import LinearGate, MlpGate
from toolkit.models.model import Model
from toolkit.runtime import InputError
from toolkit.runtime.core.gate import GateSpec
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.training.corpus import Corpus, encode_all
from toolkit.training.defaults import model_spec
from toolkit.training.features import find_features
from toolkit.training.fitting import Job
from toolkit.training.heads import FITTINGS
from toolkit.training.linear_gate import fit_linear_gate
from toolkit.training.mlp_gate import fit_decision, fit_mlp_gate
from toolkit.training.reader import fit_reader
from toolkit.training.warm_start import warm_start

_DECISION_FOLDS = 5  # one of them, 20% of the rows, is kept for the decision network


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
        features = find_features(train, tokenizer, config.ngrams, config.min_texts)
        fitted = fit_linear_gate(features, tokenizer, train, held_out, len(labels), job.progress)
        gate = fitted.gate.spec

    torch.manual_seed(config.seed)
    model = Model(model_spec(config, labels, gate), tokenizer)
    for part in (model.reader, model.gate):
        if isinstance(part, LinearGate) and fitted:
            part.load_state_dict({name: torch.from_numpy(x) for name, x in fitted.gate.arrays.items()})
        elif part is not None and not isinstance(part, LinearGate):
            part.embedding.weight.data += torch.from_numpy(vectors)
    if config.warm_start:
        warm_start(model, config.warm_start, train)
    fitting = FITTINGS[model.spec.reader.head]
    train = fitting.prepare(model.reader, fitted, train, job)
    held_out = held_out._replace(texts=encode_all(model.encoder(), held_out.items))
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
    fitting.finish(model.reader, held_out, job)
    return model.cpu().eval()
