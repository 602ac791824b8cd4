"""PyTorch's weights as arrays, and their rounding to int8."""

import numpy as np
from torch import Tensor


def array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def quantised(weights: np.ndarray, limit: int = 127) -> tuple[np.ndarray, np.ndarray]:
    """Symmetric int8 values within `limit`, and the scale of each column."""
    scales = np.maximum(np.abs(weights).max(axis=0), 1e-12) / limit
    return np.round(weights / scales).astype(np.int8), scales.astype(np.float32)
