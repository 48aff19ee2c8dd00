"""A queue that threads fill from a reader, for plans that are put together by hand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from doppio.caffe2 import core, queue_util, workspace
from doppio.caffe2.core import BlobReference, ExecutionStep, Net
from doppio.caffe2.dataio import Reader, Writer
from doppio.caffe2.schema import Field, from_column_list

__all__ = ["RecordQueue"]


class _Reader(Reader):
    def __init__(self, queue: BlobReference, schema: Field) -> None:
        super().__init__(schema)
        self._queue = queue

    def read(self, read_net: Net) -> tuple[BlobReference, list[BlobReference]]:
        names = self.schema().field_names()
        blobs, stop = queue_util.dequeue(read_net, self._queue, len(names), field_names=names)
        return stop, blobs


class _Writer(Writer):
    def __init__(self, queue: BlobReference, schema: Field) -> None:
        self._queue = queue
        self._names = schema.field_names()

    def write(self, writer_net: Net, fields: Any) -> Any:
        """Returns the blob that says whether the queue was closed."""
        blobs = self._blobs(fields)
        writer_net.CheckDatasetConsistency(blobs, [], fields=self._names)
        return queue_util.enqueue(writer_net, self._queue, blobs)


class RecordQueue:
    """A queue of `capacity` batches, which is made at once in the current workspace."""

    def __init__(
        self,
        fields: Field | Sequence[str],
        name: str | None = None,
        capacity: int = 1,
        enforce_unique_name: bool = False,
        num_threads: int = 1,
    ) -> None:
        self.schema = fields if isinstance(fields, Field) else from_column_list(fields)
        self.name = name or "queue"
        self.num_threads = num_threads
        create = Net(f"{self.name}/init_net")
        self.blobs_queue = create.CreateBlobsQueue(
            [],
            capacity=capacity,
            num_blobs=len(self.schema.field_names()),
            enforce_unique_name=enforce_unique_name,
        )
        workspace.RunNetOnce(create)
        close = Net(f"{self.name}/exit_net")
        close.CloseBlobsQueue(self.blobs_queue, [])
        self.exit_step = core.execution_step(str(close), close)
        self.reader: Reader = _Reader(self.blobs_queue, self.schema)
        self.writer: Writer = _Writer(self.blobs_queue, self.schema)

    def build(
        self, reader: Reader, process: Callable[[Net, Any], Field] | None = None
    ) -> tuple[Reader, ExecutionStep, ExecutionStep, Field]:
        """Its reader, a step that fills it, a step that closes it, and its schema.

        `process(net, record)` adds operators, and returns the record to store.
        """

        def producer(thread: int) -> ExecutionStep:
            read = Net(f"{self.name}/read")
            stop, record = reader.read_record(read)
            write = Net(f"{self.name}/write")
            stored = process(write, record) if process else record
            is_closed = self.writer.write(write, self.writer._blobs(stored))
            write.Copy(is_closed, stop)
            return core.execution_step(f"producer_{thread}", [read, write], should_stop_blob=stop)

        producers = map(producer, range(self.num_threads))
        fill = core.execution_step("producers", producers, concurrent_substeps=True)
        return self.reader, fill, self.exit_step, self.schema
