"""Blob queues as the pipes between tasks.

Whichever side of a queue finishes first closes it. So the end of the data travels down a pipeline,
and an early stop travels up.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from doppio.caffe2 import core
from doppio.caffe2.core import BlobReference, ExecutionStep, Net
from doppio.caffe2.dataio import Pipe, Reader, Writer
from doppio.caffe2.dataio._base import Reading
from doppio.caffe2.schema import Field
from doppio.caffe2.task import TaskGroup

__all__ = ["Queue", "QueueWrapper", "close_queue", "dequeue", "enqueue"]


def enqueue(net: Net, queue: Any, data_blobs: Sequence[Any], status: Any = None) -> Any:
    """Adds the moving of blobs into a queue. Returns the blob that says whether it was closed."""
    # A queue takes each blob's contents, so a blob that is listed again must be copied first.
    blobs = [net.Copy(b) if b in data_blobs[:at] else b for at, b in enumerate(data_blobs)]
    return net.SafeEnqueueBlobs([queue, *blobs], [*blobs, status or net.NextName("status")])[-1]


def dequeue(
    net: Net,
    queue: Any,
    num_blobs: int,
    status: Any = None,
    field_names: Sequence[str] | None = None,
    num_records: int = 1,
) -> tuple[list[BlobReference], BlobReference]:
    """Adds the taking of records. Returns their fields, and the blob that is true at the end."""
    if field_names is not None and len(field_names) != num_blobs:
        raise ValueError(f"expected {num_blobs} names of fields, found {field_names}")
    names = [net.NextName("data", index) for index in range(num_blobs)]
    if field_names is not None:
        names = [net.NextName(f"data/{name}") for name in field_names]
    outputs = [*names, status or net.NextName("status")]
    *blobs, stop = net.SafeDequeueBlobs(queue, outputs, num_records=num_records)
    return blobs, stop


def close_queue(step: ExecutionStep, *queues: Any) -> ExecutionStep:
    """A step that runs another, and then closes queues."""
    net = Net("close_queues")
    for queue in queues:
        net.CloseBlobsQueue(queue, [])
    return core.execution_step(f"{step}:{net}", [step, net])


class _Reader(Reader):
    def __init__(self, pipe: QueueWrapper) -> None:
        super().__init__(pipe.schema())
        self._pipe = pipe

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        finish_net.CloseBlobsQueue(self._pipe.queue(), [])

    def read(self, read_net: Net) -> tuple[BlobReference, list[BlobReference]]:
        self._set_schema(self._pipe.schema())
        names = self.schema().field_names()
        records = self._pipe._num_dequeue_records
        blobs, stop = dequeue(read_net, self._pipe.queue(), len(names), None, names, records)
        return stop, blobs

    def read_ex(self, local_init_net: Net, local_finish_net: Net) -> Reading:
        self._pipe._new_reader(local_init_net)
        return super().read_ex(local_init_net, local_finish_net)


class _Writer(Writer):
    def __init__(self, pipe: QueueWrapper) -> None:
        self._pipe = pipe

    def commit(self, finish_net: Net) -> None:
        finish_net.CloseBlobsQueue(self._pipe.queue(), [])

    def write_ex(
        self, fields: Any, local_init_net: Net, local_finish_net: Net, stop_blob: Any
    ) -> list[Net]:
        self._pipe._new_writer(self.schema(), local_init_net)
        net = Net("enqueue")
        enqueue(net, self._pipe.queue(), fields, stop_blob)
        return [net]


class QueueWrapper(Pipe):
    """The queue in the blob `handler`. A reader joins `num_dequeue_records` batches into one."""

    def __init__(
        self, handler: Any, schema: Field | None = None, num_dequeue_records: int = 1
    ) -> None:
        super().__init__(schema, TaskGroup.LOCAL_SETUP)
        self._queue = handler
        self._num_dequeue_records = num_dequeue_records

    def queue(self) -> Any:
        """Its blob."""
        return self._queue

    def reader(self) -> Reader:
        """A reader, which closes the queue when its pipe ends."""
        return _Reader(self)

    def writer(self) -> Writer:
        """A writer, which closes the queue when its pipe ends."""
        return _Writer(self)


class Queue(QueueWrapper):
    """A queue of `capacity` batches, which the first group of tasks that uses it makes."""

    def __init__(
        self,
        capacity: int,
        schema: Field | None = None,
        name: str = "queue",
        num_dequeue_records: int = 1,
    ) -> None:
        super().__init__(BlobReference(f"{Net(name)}/handler"), schema, num_dequeue_records)
        self.capacity = capacity

    def setup(self, global_init_net: Net) -> None:
        """Adds what makes it."""
        if self._schema is None:
            raise ValueError(f"queue `{self._queue}` has no schema, and no writer of records")
        fields = len(self._schema.field_names())
        global_init_net.CreateBlobsQueue([], self._queue, capacity=self.capacity, num_blobs=fields)
