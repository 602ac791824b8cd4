"""What the GPU backends share: their frames, and a workspace that spends few launches, copies and waits."""

import logging
import math
import os
import threading
import weakref
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from toolkit.runtime.backends import Options
from toolkit.runtime.backends.base import Backend, Workspace
from toolkit.runtime.backends.device import Device
from toolkit.runtime.backends.frame import FLAT, FLAT_CAPACITY, Frame, Program, reader_graphs
from toolkit.runtime.backends.padding import Shape, padded_batches, teacher_shapes
from toolkit.runtime.bundle import Bundle
from toolkit.runtime.bundle.manifest import PADDED_IDS
from toolkit.runtime.errors import BackendError, BundleError, InputError
from toolkit.runtime.ragged import Arrays

# One for the process: while onnxruntime captures a CUDA graph, another thread's CUDA calls would spoil it.
_TURN = threading.RLock()
# Devices of backends that were dropped unclosed. The collector may run during a capture, so it frees nothing.
_abandoned: list[Device] = []


class GpuBackend(Backend):
    """Loads each graph for each batch size at the start, so that no later call builds anything."""

    batch_characters = 2_000_000

    def __init__(self, bundle: Bundle, threads: int, options: Options) -> None:
        self.bundle, self.options, self._threads = bundle, options, threads
        self.embedding_rows = bundle.tokenizer().embedding_rows
        self.frames: list[Frame] = []
        self._teacher_frames: dict[Shape, Frame] = {}
        self._process = os.getpid()
        try:
            self.device = Device(self.name)
            weakref.finalize(self, _abandoned.append, self.device)
            with _TURN:
                while _abandoned:
                    _abandoned.pop().close()
                self._open()
        except BackendError as error:
            raise BackendError(f"The {self.name} backend cannot start: {error}") from error

    def _open(self) -> None:
        manifest, flat = self.bundle.manifest, dict[str, int]()

        def load_frame(graphs: list[str], **sizes: int) -> Frame:
            try:
                frame = Frame(self.device, manifest, graphs, sizes, flat)
            except KeyError as error:
                raise BundleError(f"The bundle's graphs have a size that no GPU can fix: {error}.") from None
            frame.programs = {graph: self.load(graph, frame) for graph in graphs}
            return frame

        try:
            self.device.open()
            self.start()
            trail = max(manifest.required_reader().N, 1)
            for rows in sorted(set(self.options.batch_sizes)):
                self.frames.append(load_frame(reader_graphs(manifest), batch=rows, trail=trail))
            for rows, length in teacher_shapes(manifest, max(self.options.batch_sizes)):
                self._teacher_frames[rows, length] = load_frame(["teacher"], batch=rows, length=length)
        except BaseException:
            self.close()
            raise

    @abstractmethod
    def start(self) -> None:
        """Import and check the backend's library."""

    @abstractmethod
    def load(self, graph: str, frame: Frame) -> Program:
        """Make a graph ready to run on a frame's tensors."""

    @abstractmethod
    def launch(self, frame: Frame, graphs: tuple[str, ...]) -> None:
        """Queue these graphs, in order, as cheaply as the library allows."""

    @cached_property
    def _host(self) -> Backend:
        from toolkit.runtime.backends.cpu import CpuBackend

        return CpuBackend(self.bundle, self._threads)

    def call(self, graph: str, inputs: Arrays) -> list[np.ndarray]:
        return self._host.call(graph, inputs)

    def run_teacher(self, inputs: list[list[int]]) -> np.ndarray:
        if not self._teacher_frames:
            return super().run_teacher(inputs)
        logits = np.empty((len(inputs), len(self.bundle.manifest.labels)), np.float32)
        for places, ids in padded_batches(inputs, list(self._teacher_frames)):
            with self.workspace():
                logits[places] = self._teach(ids)[: len(places)]
        return logits

    def _teach(self, ids: np.ndarray) -> np.ndarray:
        frame = self._teacher_frames[len(ids), ids.shape[1]]
        logits = frame.tensors["logits"]
        self.device.upload(frame.tensors[PADDED_IDS].address, ids)
        self.launch(frame, ("teacher",))
        return self.device.download([logits.address], logits.size).view(logits.dtype).reshape(logits.shape)

    def note_failed_capture(self, graphs: Sequence[str], error: Exception) -> None:
        if self.caveat is None:
            self.caveat = (
                f"CUDA graph capture failed for {' and '.join(graphs)} ({error}). What cannot be captured runs on "
                "the same GPU without capture, which gives the same answers more slowly."
            )
            logging.getLogger(__name__).warning(self.caveat)

    @contextmanager
    def workspace(self) -> Iterator[Workspace]:
        if os.getpid() != self._process:
            raise BackendError("CUDA does not survive a fork. Load the bundle in the worker, or spawn it.")
        with _TURN:
            if not self.frames:
                raise BackendError(f"The {self.name} backend has been closed.")
            space = DeviceWorkspace(self)
            try:
                yield space
            finally:
                space.release()

    def warm_up(self) -> None:
        """Capture the CUDA graphs that the control loop asks for, on rows that read nothing."""
        manifest = self.bundle.manifest
        walks = manifest.passes
        sequences: list[tuple[str, ...]] = [(graph,) for graph in reader_graphs(manifest)]
        sequences += [(walk.cell, walk.head) for walk in walks if walk.head]
        if ("answer",) in sequences:
            sequences.append((walks[-1].cell, "answer"))
        with self.workspace():
            for frame in self.frames:
                self.device.upload(frame.address, np.zeros(frame.size, np.uint8))
                if window := frame.tensors.get("window"):  # a head divides by it
                    self.device.upload(window.address, np.array([manifest.required_reader().R], window.dtype))
                for graphs in sequences:
                    self.launch(frame, graphs)
            for shape in self._teacher_frames:
                self._teach(np.zeros(shape, np.int32))
            self.device.wait()

    def close(self) -> None:
        with _TURN:
            try:
                if self.frames:
                    self.device.wait()
            finally:
                for frame in (*self.frames, *self._teacher_frames.values()):
                    frame.programs.clear()
                self.frames.clear()
                self.device.close()


class DeviceWorkspace(Workspace):
    """Holds back runs until a result is wanted or an input changes, and then launches them together.

    Padding rows are zeros: an empty window, which the graphs leave alone. A batch larger than every frame is
    kept on the device as tiles, which take turns in the largest frame.
    """

    def __init__(self, backend: GpuBackend) -> None:
        self._backend, self._device = backend, backend.device
        self._frame, self._rows = backend.frames[0], 0
        self._shifts = [0]  # from an address in the frame to the same place in each tile
        self._queue: list[str] = []
        self._unsent: Arrays = {}
        self._scalars: dict[str, bytes] = {}
        self._on_host: Arrays = {}

    def _choose_frame(self, rows: int) -> None:
        frames = self._backend.frames
        self._rows, self._frame = rows, next((frame for frame in frames if frame.rows >= rows), frames[-1])
        tiles, size = math.ceil(rows / self._frame.rows), self._frame.size
        if tiles > 1:
            first = self._device.allocate(tiles * size) - self._frame.address
            self._shifts = [first + tile * size for tile in range(tiles)]

    def release(self) -> None:
        if len(self._shifts) > 1:
            self._device.free(self._frame.address + self._shifts[0])

    def put(self, arrays: Arrays) -> None:
        for name, array in arrays.items():
            self._check(name, array)
            if name not in self._frame.tensors:
                self._on_host[name] = array
                continue
            if name in self._frame.by_row:
                if not self._rows:
                    self._choose_frame(len(array))
            elif name not in FLAT:
                if self._scalars.get(name) == array.tobytes():
                    continue
                self._scalars[name] = array.tobytes()
            if self._queue:
                self._flush()
            self._unsent[name] = array

    def _check(self, name: str, array: np.ndarray) -> None:
        """A GPU's gather gives zeros for an index out of range, and no error."""
        limit = self._backend.embedding_rows
        if name in ("tokens", "candidates") and array.size and not 0 <= array.min() <= array.max() < limit:
            raise InputError(f"A token id is out of range: the embedding has {limit:,} rows.")
        if name in FLAT and len(array) > FLAT_CAPACITY:
            raise InputError(f"{len(array):,} tokens are too many for a GPU; the limit is {FLAT_CAPACITY:,}.")

    def run(self, graph: str) -> None:
        if graph in self._frame.programs:
            self._queue.append(graph)
            return
        spec = self._backend.bundle.manifest.graphs[graph]
        inputs = dict(zip(spec.inputs, self.get(*spec.inputs), strict=True))
        self._on_host.update(zip(spec.outputs, self._backend.call(graph, inputs), strict=True))

    def _send(self) -> None:
        frame, unsent, tiles = self._frame, self._unsent, len(self._shifts)
        for name in unsent.keys() & FLAT:
            tensor = frame.tensors[name]
            self._device.upload(tensor.address, np.ascontiguousarray(unsent.pop(name), tensor.dtype))
        for span in frame.spans(unsent):
            data = np.zeros((tiles, span.size), np.uint8)
            for name in span.names:
                tensor, values = frame.tensors[name], unsent.pop(name).reshape(-1)
                at = tensor.address - span.address
                places = data[:, at : at + tensor.size].view(tensor.dtype)
                if name in frame.by_row:
                    whole, rest = divmod(len(values), places.shape[1])
                    places[:whole] = values[: len(values) - rest].reshape(whole, places.shape[1])
                    places[whole:, :rest] = values[len(values) - rest :]
                else:
                    places[:] = values
            for shift, part in zip(self._shifts, data, strict=True):
                self._device.upload(span.address + shift, part)

    def _flush(self) -> None:
        frame, device, graphs = self._frame, self._device, tuple(self._queue)
        if self._unsent:
            with device.timing("copy"):
                self._send()
        self._queue.clear()
        for shift in self._shifts if graphs else ():
            with device.timing("compute"):
                if shift:
                    device.copy(frame.address, frame.address + shift, frame.size)
                self._backend.launch(frame, graphs)
                if shift:
                    device.copy(frame.address + shift, frame.address, frame.size)

    def get(self, *names: str) -> list[np.ndarray]:
        self._flush()
        frame, found = self._frame, dict(self._on_host)
        with self._device.timing("copy"):
            for span in frame.spans(name for name in names if name not in found):
                data = self._device.download([span.address + shift for shift in self._shifts], span.size)
                for name in span.names:
                    tensor = frame.tensors[name]
                    at = tensor.address - span.address
                    values = data[:, at : at + tensor.size].view(tensor.dtype)
                    found[name] = values.reshape(-1, *tensor.shape[1:])[: self._rows]
        return [found[name] for name in names]
