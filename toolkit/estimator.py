"""The toolkit as a scikit-learn classifier of raw texts."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

import numpy as np

from toolkit.data import Dataset
from toolkit.export import export
from toolkit.runtime import Classifier, InputError
from toolkit.runtime.bundle.manifest import Precision
from toolkit.runtime.errors import needs_extra
from toolkit.training import train

with needs_extra("tools"):
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, column_or_1d


def _texts(X: Iterable[str]) -> list[str]:
    """From a list, a series or a table of one column."""
    if isinstance(X, str):
        raise InputError("X must be a list of texts, not one string.")
    column = np.asarray(X if hasattr(X, "shape") else list(X), object)
    if column.ndim != 1 and column.shape[1:] != (1,):
        raise InputError(f"X must be one column of texts, but its shape is {column.shape}.")
    return column.ravel().tolist()


class ShuttleClassifier(ClassifierMixin, BaseEstimator):
    """`fit` trains and exports; `options` holds any further fields of `TrainConfig`.

    Afterwards `classifier_` is the runtime's `Classifier`, and `classifier_.bundle.save(path)` writes its bundle.
    """

    def __init__(
        self,
        reader: str = "shuttle",
        epochs: int | None = None,
        class_weight: str | dict[Any, float] | None = None,
        precision: Precision = "int8",
        random_state: int = 0,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.reader = reader
        self.epochs = epochs
        self.class_weight = class_weight
        self.precision = precision
        self.random_state = random_state
        self.options = options

    def fit(self, X: Iterable[str], y: Iterable[Any]) -> "ShuttleClassifier":
        labels = column_or_1d(y)
        check_classification_targets(labels)
        self.classes_, places = np.unique(labels, return_inverse=True)
        names, weights = [str(label) for label in self.classes_], self.class_weight
        if isinstance(weights, dict):
            weights = {str(label): weight for label, weight in weights.items()}
        settings: dict[str, Any] = {
            "reader": self.reader,
            "epochs": self.epochs,
            "class_weights": weights,
            "seed": self.random_state,
        }
        with tempfile.TemporaryDirectory() as folder:
            run, bundle = Path(folder, "run"), Path(folder, "bundle")
            train(
                Dataset(_texts(X), [names[place] for place in places]), run, **settings | (self.options or {})
            )
            export(run, bundle, precision=cast(Precision, str(self.precision)))
            self.classifier_ = Classifier.load(bundle)
        return self

    def predict_proba(self, X: Iterable[str]) -> np.ndarray:
        check_is_fitted(self)
        rows = [prediction.probabilities for prediction in self.classifier_.predict_batch(_texts(X))]
        columns = [self.classifier_.labels.index(str(label)) for label in self.classes_]
        return np.array(rows).reshape(-1, len(columns))[:, columns]

    def predict(self, X: Iterable[str]) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]
