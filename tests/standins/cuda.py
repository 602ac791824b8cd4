"""`cuda.bindings.runtime`. Queued work runs only when the host waits, so a missing wait gives wrong answers."""

import enum
import functools
import itertools
from collections import Counter
from types import SimpleNamespace

import numpy as np

_SPACING = 1 << 32  # between device allocations, whose addresses are not the host's
_MEMORY = 8 << 30


def _api(function):
    """Returns a status before the results, and fails on request."""

    @functools.wraps(function)
    def call(gpu, *arguments):
        if gpu.fails(function.__name__):
            return gpu.cudaError_t.cudaErrorUnknown, None
        return gpu.cudaError_t.cudaSuccess, *(function(gpu, *arguments) or ())

    return call


class Gpu:
    cudaError_t = enum.IntEnum("cudaError_t", {"cudaSuccess": 0, "cudaErrorUnknown": 999})
    cudaMemcpyKind = enum.IntEnum(
        "cudaMemcpyKind", ["cudaMemcpyHostToDevice", "cudaMemcpyDeviceToHost", "cudaMemcpyDeviceToDevice"]
    )
    cudaStreamCaptureMode = enum.IntEnum("cudaStreamCaptureMode", ["cudaStreamCaptureModeThreadLocal"])
    cudaStreamCaptureStatus = enum.IntEnum(
        "cudaStreamCaptureStatus", {"cudaStreamCaptureStatusNone": 0, "cudaStreamCaptureStatusActive": 1}
    )
    cudaStreamNonBlocking = 1

    def __init__(self):
        self.name = "Stand-in GPU"
        self.failing = set()  # names of the calls that report a failure
        self.faults = []
        self.calls = Counter()
        self.moved = Counter()  # bytes, by the name of the copy's kind
        self.builds = []
        self.recording = None  # the work of a capture that is under way
        self.spoilt = False  # a capture has failed, and its error has not been fetched
        self.provider_error = False  # likewise in onnxruntime's own CUDA runtime, where only a run fetches it
        self._handles = itertools.count(1)
        self._device, self._pinned, self._streams, self._graphs, self._executables = {}, {}, {}, {}, {}

    def require(self, condition, fault):
        if not condition:
            self.faults.append(fault)
            raise AssertionError(fault)

    def fails(self, name):
        self.calls[name] += 1
        return name in self.failing

    @property
    def held(self):
        return sum(map(len, (self._device, self._pinned, self._streams, self._graphs, self._executables)))

    def _bytes(self, blocks, address, size):
        for start, block in blocks.items():
            if start <= address and address + size <= start + len(block):
                return block[address - start : address - start + size]
        return self.require(False, f"{size} bytes at {address:#x} are not in memory of the right kind")

    def view(self, address, dtype, shape):
        self.require(address % 256 == 0, "a tensor is not aligned")
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        return self._bytes(self._device, address, size).view(dtype).reshape(shape)

    def queue(self, stream, work):
        self.require(stream in self._streams, "work was given to the default stream, or to none")
        self.require(not self.spoilt, "a kernel's launch reports the error of an earlier capture")
        (self._streams[stream] if self.recording is None else self.recording).append(work)

    def _outside_capture(self):
        self.require(self.recording is None, "a call that is not allowed during a capture")

    def _keep(self, table, value):
        handle = next(self._handles) * _SPACING
        table[handle] = value
        return (handle,)

    def _drop(self, table, handle):
        self._outside_capture()
        self.require(table.pop(handle, None) is not None, "freed twice, or never allocated")

    @_api
    def cudaGetDeviceCount(self):
        return (1,)

    @_api
    def cudaDriverGetVersion(self):
        return (12060,)

    @_api
    def cudaGetDeviceProperties(self, device):
        place = {"pciDomainID": 0, "pciBusID": 0x3B, "pciDeviceID": 0}
        return (SimpleNamespace(name=self.name.encode(), major=8, minor=7, multiProcessorCount=8, **place),)

    @_api
    def cudaMemGetInfo(self):
        return _MEMORY - sum(map(len, self._device.values())), _MEMORY

    @_api
    def cudaStreamCreateWithFlags(self, flags):
        return self._keep(self._streams, [])

    @_api
    def cudaStreamDestroy(self, stream):
        self._drop(self._streams, stream)

    @_api
    def cudaStreamSynchronize(self, stream):
        self._outside_capture()
        while self._streams[stream]:
            self._streams[stream].pop(0)()

    @_api
    def cudaMalloc(self, size):
        self._outside_capture()
        block = np.zeros(size, np.uint8)
        block[: 1 << 16] = 0x7F  # new memory holds anything
        return self._keep(self._device, block)

    @_api
    def cudaFree(self, devPtr):
        self._drop(self._device, devPtr)

    @_api
    def cudaMallocHost(self, size):
        block = np.zeros(size, np.uint8)
        self._pinned[block.ctypes.data] = block
        return (block.ctypes.data,)

    @_api
    def cudaFreeHost(self, ptr):
        self._drop(self._pinned, ptr)

    @_api
    def cudaMemsetAsync(self, devPtr, value, count, stream):
        self.require(
            value == 0 and count == len(self._device[devPtr]), "only zeroing a whole block is modelled"
        )
        self.queue(stream, lambda: self._device.update({devPtr: np.zeros(count, np.uint8)}))

    @_api
    def cudaMemcpyAsync(self, dst, src, count, kind, stream):
        source, target = (
            self._pinned if side in kind.name else self._device for side in ("HostTo", "ToHost")
        )

        def copy():
            self.moved[kind.name] += count
            self._bytes(target, dst, count)[:] = self._bytes(source, src, count)

        self.queue(stream, copy)

    @_api
    def cudaStreamBeginCapture(self, stream, mode):
        self._outside_capture()
        self.recording = []

    def cudaStreamEndCapture(self, stream):
        self.require(self.recording is not None, "no capture is under way")
        work, self.recording = self.recording, None
        if self.spoilt:
            return self.cudaError_t.cudaErrorUnknown, None
        return self.cudaError_t.cudaSuccess, *self._keep(self._graphs, work)

    @_api
    def cudaStreamIsCapturing(self, stream):
        return (self.cudaStreamCaptureStatus(self.recording is not None),)

    def cudaGetLastError(self):
        spoilt, self.spoilt = self.spoilt, False
        return (self.cudaError_t.cudaErrorUnknown if spoilt else self.cudaError_t.cudaSuccess,)

    @_api
    def cudaGraphInstantiate(self, graph, flags):
        return self._keep(self._executables, self._graphs[graph])

    @_api
    def cudaGraphLaunch(self, graphExec, stream):
        self._outside_capture()
        for work in self._executables[graphExec]:
            self.queue(stream, work)

    @_api
    def cudaGraphDestroy(self, graph):
        self._drop(self._graphs, graph)

    @_api
    def cudaGraphExecDestroy(self, graphExec):
        self._drop(self._executables, graphExec)
