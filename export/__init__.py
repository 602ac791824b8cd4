"""Turns a run into ONNX graphs and a bundle."""

from toolkit.runtime.errors import needs_extra

with needs_extra("train"):
    import onnx  # noqa: F401
    import torch  # noqa: F401

from toolkit.export.pipeline import ExportReport, export, record_reference

__all__ = ["ExportReport", "export", "record_reference"]
