"""What every reader, writer and pipe has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from doppio.caffe2 import core
from doppio.caffe2.core import BlobReference, ExecutionStep, Net
from doppio.caffe2.schema import Field, from_blob_list

Reading = tuple[list[Any], BlobReference, Any]
"""The nets or steps that read a batch, the blob that says that there was none, and its blobs."""


class Reader:
    """A source of batches. A subclass overrides `read`, or `read_ex` if one net is not enough."""

    _schema: Field | None = None

    def __init__(self, schema: Field | None = None) -> None:
        if schema is not None and not isinstance(schema, Field):
            raise TypeError(f"expected a schema, found {schema!r}")
        self._schema = schema

    def schema(self) -> Any:
        """The fields of its records."""
        if self._schema is None:
            raise ValueError(f"this {type(self).__name__} has no schema yet")
        return self._schema

    def _set_schema(self, schema: Field | None) -> None:
        self._schema = schema

    def _record(self, blobs: Any) -> Any:
        return from_blob_list(self._schema, blobs) if self._schema else blobs

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        """Adds what runs once before all threads read, and once after."""

    def read(self, read_net: Net) -> tuple[BlobReference, Sequence[BlobReference]]:
        """Adds the reading of a batch. Returns a blob that is true at the end, and the fields."""
        raise NotImplementedError(f"{type(self).__name__} has no `read`")

    def read_record(self, read_net: Net) -> tuple[BlobReference, Any]:
        """Like `read`, with the fields as a record."""
        stop, blobs = self.read(read_net)
        return stop, self._record(blobs)

    def read_ex(self, local_init_net: Net, local_finish_net: Net) -> Reading:
        """Like `read`, for one thread and in nets of its own, which come first in the result.

        The stop blob is tested after each net.
        """
        net = Net("reader_body")
        stop, blobs = self.read(net)
        return [net], stop, blobs

    def read_record_ex(self, local_init_net: Net, local_finish_net: Net) -> Reading:
        """Like `read_ex`, with the fields as a record."""
        nets, stop, blobs = self.read_ex(local_init_net, local_finish_net)
        return nets, stop, self._record(blobs)

    def reset(self, net: Net) -> None:
        """Adds what makes it start again."""
        raise NotImplementedError(f"{type(self).__name__} cannot start again")

    def execution_step(
        self, reader_net_name: str | None = None, external_should_stop: Any = None
    ) -> tuple[ExecutionStep, Any]:
        """A step that reads until the end, to which nets can be added, and its record."""
        net = Net(reader_net_name or "reader")
        stop, record = self.read_record(net)
        if external_should_stop is not None:
            stop = net.Or([external_should_stop, stop])
        return core.execution_step(f"{net}_step", net, should_stop_blob=stop), record


def as_reader(source: Any) -> Reader:
    """A reader as it is, or one of a queue or a dataset."""
    if isinstance(source, Reader):
        return source
    if not callable(getattr(source, "reader", None)):
        raise ValueError(f"expected a reader, or something that has one, found {source!r}")
    reader: Reader = source.reader()
    return reader


class Writer:
    """A destination of batches. A subclass overrides `write`, or `write_ex`."""

    _schema: Field | None = None

    def schema(self) -> Any:
        """The last record that it was given, if any."""
        return self._schema

    def _blobs(self, fields: Any) -> Any:
        if not isinstance(fields, Field):
            return fields
        self._schema = fields
        return fields.field_blobs()

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        """Adds what runs once before all threads write, and once after: by default, `commit`."""
        self.commit(finish_net)

    def write(self, writer_net: Net, fields: Sequence[BlobReference]) -> Any:
        """Adds the writing of a batch."""
        raise NotImplementedError(f"{type(self).__name__} has no `write`")

    def write_record(self, writer_net: Net, fields: Any) -> None:
        """Like `write`, with the fields as a record."""
        self.write(writer_net, self._blobs(fields))

    def write_ex(
        self, fields: Any, local_init_net: Net, local_finish_net: Net, stop_blob: Any
    ) -> list[Net]:
        """Like `write`, for one thread and in nets of its own. They may set `stop_blob`."""
        net = Net("write_net")
        self.write(net, fields)
        return [net]

    def write_record_ex(
        self, fields: Any, local_init_net: Net, local_finish_net: Net, stop_blob: Any = None
    ) -> tuple[list[Net], Any]:
        """Like `write_ex`, with the fields as a record. Also returns the stop blob."""
        stop = local_init_net.NextName("stop") if stop_blob is None else stop_blob
        return self.write_ex(self._blobs(fields), local_init_net, local_finish_net, stop), stop

    def commit(self, finish_net: Net) -> None:
        """Adds what must follow the last batch."""


class Pipe:
    """What connects writers to readers.

    With an `obj_key`, such as `TaskGroup.LOCAL_SETUP`, its `setup` runs before its first user.
    """

    def __init__(self, schema: Field | None = None, obj_key: str | None = None) -> None:
        self._schema = schema
        self._obj_key = obj_key
        self._num_readers = 0
        self._num_writers = 0

    def schema(self) -> Any:
        """The fields that it was given, or else those of its first writer."""
        return self._schema

    def setup(self, global_init_net: Net) -> None:
        """Adds what makes it."""

    def reader(self) -> Reader:
        """A new reader."""
        raise NotImplementedError(f"{type(self).__name__} has no `reader`")

    def writer(self) -> Writer:
        """A new writer."""
        raise NotImplementedError(f"{type(self).__name__} has no `writer`")

    def num_readers(self) -> int:
        """How many sets of nets read from it."""
        return self._num_readers

    def num_writers(self) -> int:
        """How many sets of nets write to it."""
        return self._num_writers

    def _new_reader(self, reader_init_net: Net) -> None:
        self._attach(reader_init_net)
        self._num_readers += 1

    def _new_writer(self, writer_schema: Field | None, writer_init_net: Net) -> None:
        if self._schema is None:
            self._schema = writer_schema
        self._attach(writer_init_net)
        self._num_writers += 1

    def _attach(self, init_net: Net) -> None:
        # A later group that uses it must find it as the first one left it.
        if self._obj_key is not None and not self._num_readers + self._num_writers:
            init_net.add_attribute(self._obj_key, self)
