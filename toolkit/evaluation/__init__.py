"""Metrics, analyses, and comparing a bundle with its reference. Needs no PyTorch."""

from toolkit.runtime.errors import needs_extra

with needs_extra("tools"):
    import scipy  # noqa: F401

from toolkit.evaluation.evaluating import evaluate
from toolkit.evaluation.metrics import EvalReport
from toolkit.evaluation.parity import ParityReport, compare
from toolkit.evaluation.reference import Reference

__all__ = ["EvalReport", "ParityReport", "Reference", "compare", "evaluate"]
