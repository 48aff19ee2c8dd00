"""Tasks that move batches from a reader, through a processor, to a writer.

A processor is a `core.Net` with an input record, or a function that is called while the plan is
built. It gets a record of blobs, adds operators through `net_builder.ops` or in nets of its own,
and returns one of these:

| result | meaning |
| --- | --- |
| `None`, or nets | There is nothing to write. |
| a record | That is written. |
| `(record, stop_blob)` | The thread also ends once the blob is true. |
| `(nets, record)`, `(nets, record, stop_blob)`, an `Output` | The same, after those nets. |
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from doppio.caffe2 import core
from doppio.caffe2.core import BlobReference, Net
from doppio.caffe2.dataio import Reader, Writer
from doppio.caffe2.dataio._base import Reading, as_reader
from doppio.caffe2.net_builder import NetBuilder, ops
from doppio.caffe2.queue_util import Queue
from doppio.caffe2.schema import Field, as_record
from doppio.caffe2.task import Task, TaskGroup

__all__ = [
    "DEFAULT_QUEUE_CAPACITY",
    "NetProcessor",
    "Output",
    "ProcessingReader",
    "make_processor",
    "normalize_processor_output",
    "pipe",
    "pipe_and_output",
    "processor_name",
]

DEFAULT_QUEUE_CAPACITY = 100


class Output:
    """A processor's result. Without `nets`, they are what it has added through `ops`."""

    def __init__(self, nets: Any = None, record: Any = None, should_stop: Any = None) -> None:
        added = NetBuilder.current().get()
        if nets is not None and added:
            raise ValueError("a processor must either use `ops` or return nets, not both")
        self.nets: list[Any] = [nets] if isinstance(nets, Net) else list(nets or added)
        self.record = None if record is None else as_record(record)
        self.should_stop = should_stop


def normalize_processor_output(output: Any) -> Output:
    """Any result of a processor as an `Output`."""
    if isinstance(output, Output):
        return output
    parts = output if isinstance(output, tuple) else (output,)
    return Output(None, *parts) if parts and isinstance(parts[0], Field) else Output(*parts)


class NetProcessor:
    """Runs a copy of `net` on each thread, from its input record to its output record.

    Each copy has blobs of its own. Copies of `thread_init_nets` run before the group of tasks.
    """

    def __init__(
        self,
        net: Net,
        stop_signal: BlobReference | None = None,
        thread_init_nets: Sequence[Net] | None = None,
        name: str | None = None,
    ) -> None:
        self.net = net
        self.name = name or str(net)
        self.thread_init_nets = list(thread_init_nets or [])
        self._stop_signal = stop_signal
        self._copied_init_nets: list[Net] = []
        self._blob_maps: list[dict[str, str]] = []

    def schema(self) -> Field | None:
        """The net's output record."""
        return self.net.output_record()

    def setup(self, init_net: Net) -> list[Net]:
        """The copies of `thread_init_nets`."""
        return self._copied_init_nets

    def blob_maps(self) -> list[dict[str, str]]:
        """For each copy, the names that the net's blobs have there."""
        return self._blob_maps

    def __call__(self, rec: Field) -> Output:
        """Makes a copy that reads a record."""
        prefix = f"{NetBuilder.current().name}/"
        names: dict[str, str] = {}
        for net in self.thread_init_nets:
            copy, names = core.clone_and_bind_net(net, str(net), prefix, names)
            self._copied_init_nets.append(copy)
        copy, names = core.clone_and_bind_net(self.net, str(self.net), prefix, names, rec)
        self._blob_maps.append(names)
        stop = self._stop_signal
        if stop is not None:
            stop = BlobReference(names.get(str(stop), stop))
        return Output([copy], copy.output_record(), stop)


def make_processor(processor: Any, reader: Reader | None = None) -> Any:
    """A processor as a function. `None` passes records on, and a net becomes a `NetProcessor`."""
    if processor is None:
        return lambda record: record
    if isinstance(processor, Net):
        return NetProcessor(processor)
    if reader is not None and hasattr(processor, "schema_func"):
        processor.schema = lambda: processor.schema_func(reader)
    return processor


def processor_name(processor: Any) -> str:
    """What a task that uses a processor, a reader or a writer is called after."""
    if isinstance(processor, Net):
        return str(processor)
    return str(getattr(processor, "name", type(processor).__name__))


class ProcessingReader(Reader):
    """Reads what a processor makes of another reader's batches, on the same thread."""

    def __init__(self, reader: Reader, processor: Any) -> None:
        super().__init__()
        self.reader = reader
        self.processor = make_processor(processor, reader)

    def schema(self) -> Any:
        """The processor's `schema()`, or else the record that it last returned."""
        return self.processor.schema() if hasattr(self.processor, "schema") else super().schema()

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        """Adds the inner reader's setup."""
        self.reader.setup_ex(init_net, finish_net)

    def read_ex(self, init_net: Net, exit_net: Net) -> Reading:
        """The inner reader's nets, and then the processor's."""
        nets, stop, record = self.reader.read_record_ex(init_net, exit_net)
        with NetBuilder() as block:
            result = normalize_processor_output(self.processor(record))
        nets = [*nets, *result.nets]
        if reasons := [blob for blob in (result.should_stop, block._stop_blob) if blob is not None]:
            nets.append(Net("stop"))
            for reason in reasons:
                nets[-1].Or([stop, reason], stop)
        if hasattr(self.processor, "setup"):
            init_net.add_attribute(TaskGroup.LOCAL_SETUP, self.processor)
        self._set_schema(result.record)
        return nets, stop, result.record.field_blobs() if result.record else None


class _Transfer:
    """Adds one pipe's nets to the current task."""

    def __init__(self, reader: Reader, output: Any, capacity: int | None) -> None:
        if output is not None and not isinstance(output, Writer) and not hasattr(output, "writer"):
            raise ValueError(f"expected a writer, or something that has one, found {output!r}")
        if output is not None and capacity is not None:
            raise ValueError("`capacity` is that of a new queue, so it goes with no `output`")
        self._reader = reader
        self._output = output
        self._capacity = DEFAULT_QUEUE_CAPACITY if capacity is None else capacity
        self._writer: Writer | None = None
        self._before = Net("init")
        self._after = Net("exit")
        reader.setup_ex(self._before, self._after)

    def result(self) -> Any:
        """What it writes to, if that can be read from."""
        return None if self._writer in (None, self._output) else self._output

    def _shared_writer(self) -> Writer:
        if self._writer is None:
            if self._output is None:
                self._output = Queue(self._capacity)
            writer = self._output if isinstance(self._output, Writer) else self._output.writer()
            writer.setup_ex(self._before, self._after)
            self._writer = writer
        return self._writer

    def _thread(self) -> tuple[Net, core.ExecutionStep, Net]:
        """What one thread runs first, its loop, and what it runs last."""
        first = Net("thread_init")
        last = Net("thread_exit")
        nets, stop, record = self._reader.read_record_ex(first, last)
        first.Const(False, stop)
        if record is not None:
            nets = [*nets, *self._shared_writer().write_record_ex(record, first, last, stop)[0]]
        return first, core.execution_step("batches", nets, should_stop_blob=stop), last

    def add_copies(self, count: int) -> None:
        """Threads that each have nets of their own, in the task's workspace."""
        threads = []
        for number in range(count):
            with NetBuilder(f"t:{number}"):
                threads.append(core.execution_step(f"thread {number}", self._thread()))
        together = core.execution_step("threads", threads, concurrent_substeps=True)
        for part in (self._before, together, self._after):
            ops.net(part)

    def add_instances(self) -> None:
        """One set of nets, which each instance of the task runs in a workspace of its own."""
        first, loop, last = self._thread()
        with ops.task_init():
            ops.net(self._before)
        with ops.task_instance_init():
            ops.net(first)
        ops.net(loop)
        with ops.task_instance_exit():
            ops.net(last)
        with ops.task_exit():
            ops.net(self._after)


def pipe_and_output(
    input: Any,
    output: Any = None,
    num_threads: int = 1,
    processor: Any = None,
    name: str | None = None,
    capacity: int | None = None,
    group: TaskGroup | None = None,
    num_runtime_threads: int = 1,
    final_outputs: Any = None,
) -> tuple[Any, Any]:
    """Like `pipe`. It also returns a `TaskOutput` for a blob, or for each of a list."""
    if min(num_threads, num_runtime_threads) != 1:
        raise ValueError("one of `num_threads` and `num_runtime_threads` must be 1, and neither 0")
    reader = as_reader(input)
    if processor is not None:
        reader = ProcessingReader(reader, processor)
        name = name or processor_name(processor)
    elif output is not None:
        name = name or f"pipe_into:{processor_name(output)}"
    name = name or f"pipe_from:{processor_name(input)}"

    with Task(name=name, group=group, num_instances=num_runtime_threads) as task:
        outputs = None if final_outputs is None else task.add_outputs(final_outputs)
        transfer = _Transfer(reader, output, capacity)
        if num_threads > 1:
            transfer.add_copies(num_threads)
        else:
            transfer.add_instances()
    return transfer.result(), outputs


def pipe(
    input: Any,
    output: Any = None,
    num_threads: int = 1,
    processor: Any = None,
    name: str | None = None,
    capacity: int | None = None,
    group: TaskGroup | None = None,
    num_runtime_threads: int = 1,
) -> Any:
    """Adds a task that reads `input` to its end and writes `output`, by default a new `Queue`.

    Returns the queue or the dataset that it writes. With `num_threads`, the processor is called for
    each thread. With `num_runtime_threads` it is called once, and each thread has a workspace. With
    zero of either there is no task: the result is a reader, which processes on its user's thread.
    """
    if num_threads == 0 or num_runtime_threads == 0:
        if output is not None:
            raise ValueError("a pipe without threads writes nothing, so it takes no `output`")
        reader = as_reader(input)
        return reader if processor is None else ProcessingReader(reader, processor)
    threads = num_runtime_threads
    return pipe_and_output(input, output, num_threads, processor, name, capacity, group, threads)[0]
