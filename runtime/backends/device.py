"""One CUDA stream, with the memory and the CUDA graphs that belong to it."""

import ctypes
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from toolkit.runtime.backends.machine import library
from toolkit.runtime.errors import BackendError

_STAGING_BYTES = 8 << 20


@dataclass
class Meter:
    """What the host has asked of the device."""

    synchronised: bool = False  # wait after each step and time it, which slows the whole
    launches: int = 0
    copies: int = 0
    syncs: int = 0
    seconds: dict[str, float] = field(default_factory=lambda: {"copy": 0.0, "compute": 0.0})


class Device:
    """The first visible GPU. All work is queued on one stream, and only `wait` and `download` block."""

    def __init__(self, backend: str) -> None:
        self._cuda = library("cuda.bindings.runtime", backend)
        self._kinds = self._cuda.cudaMemcpyKind
        self._owned: list[tuple[str, Any]] = []  # each with the function that frees it
        self.meter = Meter()
        try:
            self._call("cudaGetDeviceCount")
            properties = self._call("cudaGetDeviceProperties", 0)
        except (BackendError, RuntimeError) as error:  # the bindings raise if there is no driver to load
            raise BackendError(
                f"CUDA finds no usable GPU ({str(error).rstrip('.')}). Install an NVIDIA driver for the CUDA "
                "version of cuda-bindings, check CUDA_VISIBLE_DEVICES and give a container the GPU, or use "
                "--backend cpu."
            ) from error
        self.name = properties.name.decode()
        self.pci_address = (
            f"{properties.pciDomainID:08x}:{properties.pciBusID:02x}:{properties.pciDeviceID:02x}.0"
        )
        self.identity = {
            "gpu": self.name,
            "compute capability": f"{properties.major}.{properties.minor}",
            "multiprocessors": str(properties.multiProcessorCount),
            "CUDA driver": str(self._call("cudaDriverGetVersion")),
        }

    def open(self) -> None:
        self._free_at_open = self._call("cudaMemGetInfo")[0]
        self.stream = int(
            self._own("cudaStreamDestroy", "cudaStreamCreateWithFlags", self._cuda.cudaStreamNonBlocking)
        )
        self._staging_address = int(self._own("cudaFreeHost", "cudaMallocHost", _STAGING_BYTES))
        self._staging = np.ctypeslib.as_array(
            (ctypes.c_uint8 * _STAGING_BYTES).from_address(self._staging_address)
        )
        self._staged = 0  # pinned bytes that a queued copy may still use

    def _call(self, function: str, *arguments: Any) -> Any:
        status, *results = getattr(self._cuda, function)(*arguments)
        if status != self._cuda.cudaError_t.cudaSuccess:
            raise BackendError(f"{function} failed with {status.name}.")
        return results[0] if len(results) == 1 else results

    def _own(self, release: str, function: str, *arguments: Any) -> Any:
        handle = self._call(function, *arguments)
        self._owned.append((release, handle))
        return handle

    def allocate(self, size: int) -> int:
        """The address of zeroed device memory, which lasts until `free` or `close`."""
        address = self._own("cudaFree", "cudaMalloc", size)
        self._call("cudaMemsetAsync", address, 0, size, self.stream)
        return address

    def free(self, address: int) -> None:
        self.wait()
        self._owned.remove(("cudaFree", address))
        self._call("cudaFree", address)

    def memory_taken(self) -> int:
        """How far the GPU's free memory has fallen since `open`, whichever process took it."""
        return self._free_at_open - self._call("cudaMemGetInfo")[0]

    def _copy(self, target: int, source: int, size: int, kind: Any) -> None:
        self.meter.copies += 1
        self._call("cudaMemcpyAsync", target, source, size, kind, self.stream)

    def copy(self, target: int, source: int, size: int) -> None:
        self._copy(target, source, size, self._kinds.cudaMemcpyDeviceToDevice)

    def upload(self, address: int, array: np.ndarray) -> None:
        data = array.reshape(-1).view(np.uint8)
        for at in range(0, len(data), _STAGING_BYTES):
            part = data[at : at + _STAGING_BYTES]
            if self._staged + len(part) > _STAGING_BYTES:
                self.wait()
            self._staging[self._staged : self._staged + len(part)] = part
            source = self._staging_address + self._staged
            self._staged += len(part)
            self._copy(address + at, source, len(part), self._kinds.cudaMemcpyHostToDevice)

    def download(self, addresses: Sequence[int], size: int) -> np.ndarray:
        """`size` bytes from each address, as [address, byte]."""
        data, filled = np.empty(len(addresses) * size, np.uint8), 0
        queued = 0  # the stream finishes every upload before these copies overwrite its pinned bytes
        for address in addresses:
            for at in range(0, size, _STAGING_BYTES):
                count = min(size - at, _STAGING_BYTES)
                if queued + count > _STAGING_BYTES:
                    self.wait()
                    data[filled : filled + queued] = self._staging[:queued]
                    filled, queued = filled + queued, 0
                self._staged = _STAGING_BYTES
                self._copy(
                    self._staging_address + queued, address + at, count, self._kinds.cudaMemcpyDeviceToHost
                )
                queued += count
        self.wait()
        data[filled:] = self._staging[:queued]
        return data.reshape(-1, size)

    def wait(self) -> None:
        self.meter.syncs += 1
        self._call("cudaStreamSynchronize", self.stream)
        self._staged = 0

    def capture(self, work: Callable[[], None]) -> Any:
        """A CUDA graph of what `work` queues. None of it runs now."""
        mode = self._cuda.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        self._call("cudaStreamBeginCapture", self.stream, mode)
        try:
            work()
        finally:
            graph = self._own("cudaGraphDestroy", "cudaStreamEndCapture", self.stream)
        return self._own("cudaGraphExecDestroy", "cudaGraphInstantiate", graph, 0)

    def abandon_capture(self) -> None:
        """A failed capture may leave the stream capturing, and leaves an error for the next kernel to report."""
        if self._call("cudaStreamIsCapturing", self.stream):
            with suppress(BackendError):  # one that was invalidated ends with an error
                self._own("cudaGraphDestroy", "cudaStreamEndCapture", self.stream)
        self._cuda.cudaGetLastError()

    def replay(self, graph: Any) -> None:
        self.meter.launches += 1
        self._call("cudaGraphLaunch", graph, self.stream)

    @contextmanager
    def timing(self, kind: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        if self.meter.synchronised:
            self._call("cudaStreamSynchronize", self.stream)
            self.meter.seconds[kind] += time.perf_counter() - began

    def close(self) -> None:
        """Free everything, newest first. The first failure is raised once all has been tried."""
        failures = []
        while self._owned:
            try:
                self._call(*self._owned.pop())
            except BackendError as error:
                failures.append(error)
        if failures:
            raise failures[0]
