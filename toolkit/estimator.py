"""The toolkit as a scikit-learn classifier of raw texts."""

import tempfile
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any, cast

import numpy as np

from toolkit.data import Dataset
from toolkit.export import export
from toolkit.runtime import Classifier, InputError, Prediction
from toolkit.runtime.bundle.manifest import Precision
from toolkit.runtime.errors import needs_extra
from toolkit.training import train

with needs_extra("tools"):
    import scipy.sparse
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.preprocessing import MultiLabelBinarizer
    from sklearn.utils.multiclass import check_classification_targets, type_of_target
    from sklearn.utils.validation import check_is_fitted, column_or_1d


def _texts(X: Iterable[str]) -> list[str]:
    """From a list, a series or a table of one column."""
    if isinstance(X, str):
        raise InputError("X must be a list of texts, not one string.")
    column = np.asarray(X if hasattr(X, "shape") else list(X), object)
    if column.ndim != 1 and column.shape[1:] != (1,):
        raise InputError(f"X must be one column of texts, but its shape is {column.shape}.")
    return column.ravel().tolist()


def _is_indicator(rows: Iterable[Any]) -> bool:
    """Whether lists are the rows of a matrix of 0 and 1, and not each text's labels."""
    return len(set(map(len, rows))) == 1 and all(value in (0, 1) for row in rows for value in row)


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
        labels, weights = self._labels(y), self.class_weight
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
            train(Dataset(_texts(X), labels), run, **settings | (self.options or {}))
            export(run, bundle, precision=cast(Precision, str(self.precision)))
            self.classifier_ = Classifier.load(bundle)
        return self

    def _labels(self, y: Iterable[Any]) -> list[Any]:
        """Sets `classes_`. Several labels a text come as scikit-learn's matrix of 0 and 1, or as lists."""
        given: Any = y if hasattr(y, "shape") else list(y)
        lists = isinstance(given, list) or np.ndim(given) == 1
        lists = lists and all(isinstance(own, list | tuple | set | frozenset) for own in given)
        if lists and not _is_indicator(given):
            self.classes_ = MultiLabelBinarizer().fit(given).classes_
            return [list(map(str, own)) for own in given]
        if type_of_target(given) == "multilabel-indicator":
            rows = scipy.sparse.lil_matrix(given if scipy.sparse.issparse(given) else np.asarray(given))
            self.classes_ = np.arange(rows.shape[1])
            return [list(map(str, own)) for own in rows.rows]
        check_classification_targets(labels := column_or_1d(given))
        self.classes_, places = np.unique(labels, return_inverse=True)
        return [str(self.classes_[place]) for place in places]

    def _by_class(self, X: Iterable[str], figure: Callable[[Prediction], Mapping[str, float]]) -> np.ndarray:
        """[text, class]. A column of a matrix in which no row had a 1 stays 0."""
        check_is_fitted(self)
        names, found = list(map(str, self.classes_)), map(figure, self.classifier_.predict_batch(_texts(X)))
        return np.array([[own.get(name, 0) for name in names] for own in found]).reshape(-1, len(names))

    def predict_proba(self, X: Iterable[str]) -> np.ndarray:
        return self._by_class(X, attrgetter("scores"))

    def predict(self, X: Iterable[str]) -> np.ndarray:
        """With several labels a text, a matrix of 0 and 1 with a column for each of `classes_`."""
        check_is_fitted(self)
        if self.classifier_.bundle.manifest.multi_label:
            return self._by_class(X, lambda prediction: dict.fromkeys(prediction.labels, 1))
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
