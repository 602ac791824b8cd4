"""For each row, the answer of a gate that was trained without it."""

from typing import NamedTuple

import numpy as np

from toolkit.data.examples import Examples
from toolkit.data.splitting import folds
from toolkit.runtime import InputError
from toolkit.runtime.core.tokenizer import Tokenizer
from toolkit.runtime.progress import Progress
from toolkit.training.config import make_config
from toolkit.training.corpus import Split, make_corpus
from toolkit.training.defaults import choose_unit, longest_ngram
from toolkit.training.linear_gate import fold_gates
from toolkit.training.rows import FOLDS, NOTHING_TO_HOLD_OUT, classes_of, folds_to_run

_SCORED_ROWS = 2000  # at once, since there may be thousands of classes


class OutOfFold(NamedTuple):
    answers: list[list[str]]
    belief: (
        np.ndarray
    )  # the probability of the row's own label; with several, of the least likely part of them
    unchecked: list[str]  # classes of one text. Their rows keep their own labels


def out_of_fold(examples: Examples, progress: Progress) -> OutOfFold:
    labels, data = classes_of(examples), examples.as_dataset()
    (numbers, lone), tokenizer = folds(data, FOLDS, 0), Tokenizer(unit=choose_unit(data.texts))
    held = [np.flatnonzero(numbers == fold) for fold in np.unique(numbers[numbers >= 0])]
    if not held:
        raise InputError(NOTHING_TO_HOLD_OUT)
    corpus, found = (
        make_corpus(examples, tokenizer, labels),
        OutOfFold([*data.label_sets()], np.ones(len(data)), lone),
    )
    splits = (
        Split(corpus.take(np.setdiff1d(np.arange(len(data)), rows)), corpus.take(rows)) for rows in held
    )
    config = make_config(ngrams=longest_ngram(tokenizer.unit, data.texts))
    gates = fold_gates(splits, folds_to_run(len(data)), len(labels), tokenizer, config, progress)
    for rows, gate in zip(progress.track(held, "folds"), gates, strict=True):
        for part in np.array_split(rows, len(rows) // _SCORED_ROWS + 1):
            probabilities = corpus.form.probabilities(gate.logits([data.texts[row] for row in part]))
            found.belief[part] = corpus.form.least_belief(probabilities, corpus.answers[part])
            for row, names in zip(
                part, corpus.form.names(corpus.form.decide(probabilities), labels), strict=True
            ):
                found.answers[row] = names
    return found
