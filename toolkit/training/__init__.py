"""Training in PyTorch."""

from toolkit.runtime.errors import needs_extra

with needs_extra("train"):
    import safetensors  # noqa: F401
    import torch  # noqa: F401

from toolkit.training.config import PRESETS, TrainConfig
from toolkit.training.pipeline import train
from toolkit.training.report import TrainReport

__all__ = ["PRESETS", "TrainConfig", "TrainReport", "train"]
