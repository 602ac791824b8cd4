"""`--warm-start`: a reader's first weights from another run."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from toolkit.models.reader import Reader
from toolkit.runtime import InputError
from toolkit.training.config import TrainConfig
from toolkit.training.corpus import Corpus, encode_all
from toolkit.training.run import Run


def check_warm_start(config: TrainConfig, labels: Sequence[str]) -> None:
    if not config.warm_start:
        return
    donor = Run.load(config.warm_start).model
    if (spec := donor.spec).reader is None:
        raise InputError(f"--warm-start needs a run with a reader, and {config.warm_start} has only a gate.")
    pairs = {
        "labels": (spec.labels, tuple(labels)),
        "unit": (donor.tokenizer.unit, config.unit),
        "embedding size": (spec.embedding, config.embedding),
        "layers": (spec.reader.layers, config.layers),
        "hidden units": (spec.reader.hidden, config.hidden or spec.reader.hidden),
    }
    for name, (theirs, ours) in pairs.items():
        if theirs != ours:
            raise InputError(
                f"--warm-start needs a run with the same labels, unit and sizes. {config.warm_start} has "
                f"{theirs!s:.200} as its {name}, and this run {ours!s:.200}."
            )


def _rows_in_both(model: Reader, donor: Reader, train: Corpus) -> tuple[np.ndarray, np.ndarray]:
    """The embedding rows that the two give the same token. Their keys differ if their formats do."""
    ours, theirs = train.texts.tokens, encode_all(donor.tokenizer, train.items).tokens
    alike = np.flatnonzero(ours.lengths == theirs.lengths)
    rows, first = np.unique(model.tokenizer.rows_of(ours.take(alike).values), return_index=True)
    donors = donor.tokenizer.rows_of(theirs.take(alike).values[first])
    own = (rows >= model.tokenizer.shared_rows) & (donors >= donor.tokenizer.shared_rows)
    shared = np.arange(min(model.tokenizer.shared_rows, donor.tokenizer.shared_rows))
    return np.append(shared, rows[own]), np.append(shared, donors[own])


def warm_start(reader: Reader, path: str, train: Corpus) -> None:
    """Copy the word vectors, the cell and the task head of another run's first pass into every pass."""
    donor = Run.load(Path(path)).model.required_reader()
    ours, theirs = _rows_in_both(reader, donor, train)
    reader.embedding.weight.data[ours] = donor.embedding.weight.data[theirs]
    for cell in reader.cells:
        cell.load_state_dict(donor.cell(0).state_dict())
    answer = donor.answer.linear.state_dict()
    answer["weight"] = answer["weight"][:, : reader.spec.hidden].repeat(1, len(reader.cells)) / len(
        reader.cells
    )
    reader.answer.linear.load_state_dict(answer)
