"""Batching, and the errors by which a service tells a bad request from a fault."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from doppio import _doppio

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from doppio.caffe2.workspace import Predictor
    from doppio.onnx import InferenceSession

__all__ = ["Batcher", "InvalidInput", "OverMemoryLimit", "QueueFull", "TimedOut"]


class InvalidInput(RuntimeError, ValueError):
    """An input is missing, unknown or not what the model declares, or an operator refused it."""


class OverMemoryLimit(RuntimeError, MemoryError):
    """A run needed more memory than the model's `memory_limit`."""


class TimedOut(RuntimeError, TimeoutError):
    """A run was stopped at its `timeout`."""


class QueueFull(RuntimeError):
    """A `Batcher` had no room for a request."""


class Batcher:
    """Runs the requests of many threads in batches, on a thread of its own.

    The first axis of every input and output must count rows that do not affect each other.
    Requests share a batch if their inputs agree in type and in all other axes. A batch starts when
    it has `max_rows` rows, or when its oldest request has waited `max_wait` seconds. At most
    `capacity` requests may wait.
    """

    def __init__(
        self,
        model: Predictor | InferenceSession,
        *,
        max_rows: int = 32,
        max_wait: float = 0.002,
        capacity: int = 1024,
    ) -> None:
        native = model if isinstance(model, _doppio.Predictor) else model._session
        self._batcher = _doppio.Batcher(native, max_rows, max_wait, capacity)

    def run(
        self, inputs: Sequence[object] | Mapping[str, object], *, timeout: float | None = None
    ) -> list[NDArray[Any]]:
        """All the outputs for a list of arrays, or a dict of them by name.

        `timeout` counts the seconds in the queue too.
        """
        return self._batcher.run(inputs, timeout)
