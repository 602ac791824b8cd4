"""Thresholds, score calibration and accuracy/cost curves. Needs no PyTorch."""

from toolkit.runtime.errors import needs_extra

with needs_extra("tools"):
    import scipy  # noqa: F401
