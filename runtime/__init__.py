"""Runs a bundle, without PyTorch."""

from toolkit.runtime.bundle import Bundle
from toolkit.runtime.classifier import Classifier
from toolkit.runtime.errors import BackendError, BundleError, InputError, MissingExtraError, ToolkitError
from toolkit.runtime.explanation import Explanation
from toolkit.runtime.prediction import Prediction
from toolkit.runtime.question import Question

__all__ = [
    "BackendError",
    "Bundle",
    "BundleError",
    "Classifier",
    "Explanation",
    "InputError",
    "MissingExtraError",
    "Prediction",
    "Question",
    "ToolkitError",
]
