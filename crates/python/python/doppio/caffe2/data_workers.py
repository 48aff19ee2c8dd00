"""Threads that feed a net from a Python function.

    workers --chunks--> buffer --> batching thread --batches--> FeedQueue --> DequeueBlobs

A chunk is what one call returns: an array for each input, with any number of examples. If a worker
raises, the net gets the whole batches so far, and then an error whose cause is that exception.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from doppio import FeedQueue
from doppio.caffe2 import core, scope, workspace
from doppio.caffe2.parallel_workers import (
    GlobalWorkerCoordinator,
    Metrics,
    State,
    Worker,
    WorkerCoordinator,
)

__all__ = ["GlobalCoordinator", "get_worker_ids", "global_coordinator", "init_data_input_workers"]

_READY_BATCHES = 4
_LOG_INTERVAL_SECONDS = 60

_Chunk = Sequence[Any]


class _Buffer:
    """A bounded queue of chunks, which can be closed."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._chunks: deque[_Chunk] = deque()
        self._changed = threading.Condition()
        self._is_closed = False
        self._error: BaseException | None = None

    def __len__(self) -> int:
        return len(self._chunks)

    def put(self, chunk: _Chunk) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._is_closed or not 0 < self._capacity <= len(self))
            if not self._is_closed:
                self._chunks.append(chunk)
                self._changed.notify_all()

    def get(self) -> _Chunk | None:
        """The next chunk. Once it is closed and empty, `None` or the error that closed it."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_closed or self._chunks)
            if self._chunks:
                self._changed.notify_all()
                return self._chunks.popleft()
            if self._error is not None:
                raise self._error
            return None

    def close(self, error: BaseException | None = None) -> None:
        with self._changed:
            if not self._is_closed:
                self._is_closed = True
                self._error = error
                self._changed.notify_all()


class _Feeder(State):
    """Takes the workers' chunks, and gives the net its batches."""

    def __init__(
        self,
        source: str,
        names: Sequence[Any],
        batch_size: int,
        axes: Sequence[int] | None,
        buffer: _Buffer,
        metrics: Metrics,
        timeout: float,
    ) -> None:
        """`axes` has each input's axis of examples. Without them, each chunk is a batch."""
        self.batch_size = batch_size
        self.name_scope = scope.CurrentNameScope()
        self.buffer = buffer
        self._names = names
        self._axes = axes
        self._metrics = metrics
        self._timeout = float(timeout)
        self._inputs = 0
        self._logged_at = time.monotonic()
        self._queue = FeedQueue(_READY_BATCHES, [None] * len(names))
        self._blob = core.ScopedBlobReference(f"{names[0]}_queue_{source}")
        workspace.FeedBlob(self._blob, self._queue)

    def add_dequeue(self, net: Any) -> None:
        net.DequeueBlobs(self._blob, self._names, timeout_secs=self._timeout)
        device = scope.CurrentDeviceScope()
        if device is not None and core.IsGPUDeviceType(device.device_type):
            for name in self._names:
                net.CopyFromCPUInput(name, name)

    def start(self) -> None:
        self._queue.start(self._rebatched() if self._axes else iter(self.buffer.get, None))

    def stop(self) -> None:
        self._queue.close()
        self.buffer.close()
        self._log_rate()

    def put(self, chunk: _Chunk) -> None:
        if len(chunk) != len(self._names) or not all(isinstance(a, np.ndarray) for a in chunk):
            found = [type(part).__name__ for part in chunk]
            raise TypeError(f"expected an array for each of {self._names}, found {found}")
        counts = [array.shape[axis] for array, axis in zip(chunk, self._axes or [])]
        if len(set(counts)) > 1:
            raise ValueError(f"the arrays for {self._names} have {counts} examples")
        self.buffer.put(chunk)
        self._inputs += counts[0] if counts else len(np.atleast_1d(chunk[0]))
        if time.monotonic() - self._logged_at >= _LOG_INTERVAL_SECONDS:
            self._log_rate()

    def _rebatched(self) -> Iterator[_Chunk]:
        axes = self._axes or []
        pending: list[_Chunk] = []
        count = 0
        while (chunk := self.buffer.get()) is not None:
            pending.append(chunk)
            count += chunk[0].shape[axes[0]]
            while count >= (size := self.batch_size):
                joined = pending[0]
                if len(pending) > 1:
                    joined = list(map(np.concatenate, zip(*pending), axes))
                batch, rest = zip(*(np.split(a, [size], axis) for a, axis in zip(joined, axes)))
                count -= size
                pending = [rest] if count else []
                yield batch

    def _log_rate(self) -> None:
        now = time.monotonic()
        seconds = now - self._logged_at
        self._logged_at = now
        self._metrics.put_metric("inputs_per_sec", int(self._inputs / max(seconds, 1e-9)), False)
        self._metrics.put_metric("queue_size", len(self.buffer), False)
        self._metrics.put_metric("time_elapsed", seconds, False)
        self._metrics.log_metrics()
        self._metrics.reset_metrics()
        self._inputs = 0


class _Fetcher(Worker):
    _coordinator: _Source

    def run(self) -> None:
        feeder = self._coordinator._state
        chunk = self._worker_fun(self._worker_id, feeder.batch_size)
        if chunk is not None:
            feeder.put(chunk)

    def finish(self) -> None:
        self._metrics.put_metric("fetcher_time", time.monotonic() - self._start_time)


class _Source(WorkerCoordinator):
    _state: _Feeder

    def is_active(self) -> bool:
        return super().is_active() and not self._state.buffer._is_closed

    def _fail(self, error: RuntimeError) -> None:
        self._state.buffer.close(error)


class GlobalCoordinator(GlobalWorkerCoordinator):
    """Starts and stops the workers of all sources of input."""

    def reset_data_input(self, namescope: str, name: str, net: Any, batch_size: int) -> None:
        """Has another net read a source, in batches of a new size after the five that are ready."""
        for source in self._coordinators:
            is_named = source._worker_name == name
            if is_named and isinstance(source, _Source) and source._state.name_scope == namescope:
                source._state.batch_size = _positive(batch_size)
                source._state.add_dequeue(net)


global_coordinator = GlobalCoordinator()


def _positive(batch_size: int) -> int:
    if batch_size < 1:
        raise ValueError(f"`batch_size` must be positive, found {batch_size}")
    return batch_size


def get_worker_ids(num_workers: int) -> list[int]:
    """The numbers of the first workers."""
    return list(range(num_workers))


def init_data_input_workers(
    net: Any,
    input_blob_names: Sequence[Any],
    fetch_fun: Callable[[int, int], _Chunk | None],
    batch_size: int,
    num_worker_threads: int = 2,
    input_source_name: str = "train",
    max_buffered_batches: int = 800,
    init_fun: Callable[[Any, Any], object] | None = None,
    external_loggers: Sequence[Any] | None = None,
    dont_rebatch: bool = False,
    batch_columns: Sequence[int] | None = None,
    timeout: float = 600,
) -> GlobalCoordinator:
    """Has each run of a net or a model take a batch. Returns what starts and stops the workers.

    They call `fetch_fun(worker_id, batch_size)` for chunks, which are joined and cut to that size
    along the axes `batch_columns`. A run fails after `timeout` seconds without a batch.
    """
    axes = batch_columns or [0] * len(input_blob_names)
    if not input_blob_names or len(axes) != len(input_blob_names):
        raise ValueError(f"expected inputs and an axis for each, found {input_blob_names}, {axes}")
    metrics = Metrics(external_loggers)
    feeder = _Feeder(
        input_source_name,
        input_blob_names,
        batch_size if dont_rebatch else _positive(batch_size),
        None if dont_rebatch else axes,
        _Buffer(max_buffered_batches),
        metrics,
        timeout,
    )
    feeder.add_dequeue(net)
    numbers = [global_coordinator.get_new_worker_id() for _ in range(num_worker_threads)]
    source = _Source(input_source_name, numbers, init_fun, feeder)
    for number in numbers:
        source._add(_Fetcher(source, number, fetch_fun, metrics))
    global_coordinator.add(source)
    return global_coordinator
