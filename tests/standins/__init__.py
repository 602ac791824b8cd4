"""Strict stand-ins for NVIDIA's libraries, which compute through onnxruntime's CPU provider.

A misuse is an AssertionError, and is also kept in `Gpu.faults` in case the code under test swallows it.
"""

import sys

import onnxruntime

from . import providers, tensorrt
from .cuda import Gpu
from .nvml import Nvml


def install(monkeypatch, tensorrt_version="10.3.0"):
    gpu = Gpu()
    monkeypatch.setitem(sys.modules, "cuda.bindings.runtime", gpu)
    monkeypatch.setitem(sys.modules, "tensorrt", tensorrt.module(gpu, tensorrt_version))
    monkeypatch.setitem(sys.modules, "pynvml", Nvml())
    monkeypatch.setattr(onnxruntime, "InferenceSession", providers.session_factory(gpu))
    monkeypatch.setattr(onnxruntime, "RunOptions", providers.RunOptions)
    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: [*providers.OPTIONS, "CPUExecutionProvider"]
    )
    monkeypatch.setattr(
        onnxruntime, "preload_dlls", lambda: sys.stdout.write("Failed to load libcudnn"), raising=False
    )
    return gpu
