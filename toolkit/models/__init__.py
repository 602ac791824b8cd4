"""Gates, readers and heads in PyTorch."""

from toolkit.runtime.errors import needs_extra

with needs_extra("train"):
    import torch  # noqa: F401
