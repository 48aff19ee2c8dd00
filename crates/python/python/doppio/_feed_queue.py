"""The queue through which NumPy batches enter a net."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from doppio import _doppio

if TYPE_CHECKING:
    from doppio.caffe2._objects import Workspace


class FeedQueue(_doppio.FeedQueue):
    """A bounded queue of batches, each a list with one array for each of `shapes`.

    A dimension of -1 is free, and so is the type unless `dtypes` gives it. A shape of `None` is
    free in its rank and its batch size too. `place` is where pushes copy their batches to.
    `workspace.FeedBlob(name, queue)` lets the dequeue operators read it.
    """

    def start(self, batches: Iterable[Sequence[object]]) -> threading.Thread:
        """Pushes `batches` from a background thread, and then closes the queue.

        If that raises, consumers get the batches so far and then an error whose `__cause__` is the
        exception. The thread ends early if the queue is closed, and never keeps Python alive.
        """
        if self.closed:
            raise RuntimeError("the queue is closed; reopen it to start another epoch")
        iterator = iter(batches)
        thread = threading.Thread(
            target=_produce, args=(self._producer(), iterator), name="doppio-feed", daemon=True
        )
        thread.start()
        return thread

    def __iter__(self) -> Iterator[list[Any]]:
        """Pops until the end."""
        while (batch := self.pop()) is not None:
            yield batch


def _produce(producer: _doppio.Producer, batches: Iterator[Sequence[object]]) -> None:
    try:
        for batch in batches:
            if not producer.push(batch):
                break
    except BaseException as error:
        producer.finish(error)
    else:
        producer.finish(None)


def queue_stats(workspace: Workspace | None = None) -> list[_doppio.QueueStats]:
    """The stats of every queue in a workspace, by default the current one, sorted by blob name."""
    # It brings protobuf, which a program that only serves ONNX need not wait for.
    from doppio.caffe2._objects import Workspace

    return _doppio.queue_stats((Workspace.current if workspace is None else workspace)._native)
