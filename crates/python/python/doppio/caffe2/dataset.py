"""Records in memory, as one blob for each field, with readers and a writer that threads share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from doppio.caffe2 import core, workspace
from doppio.caffe2.core import BlobReference, ExecutionStep, Net
from doppio.caffe2.dataio import Reader, Writer
from doppio.caffe2.schema import Field, InitEmptyRecord, from_blob_list, from_column_list

__all__ = ["Const", "Dataset", "execution_step_with_progress"]


def Const(net: Net, value: Any, dtype: Any = None, name: str | None = None) -> Any:
    """Feeds a value to the current workspace now, as a new external input of `net`."""
    blob = net.AddExternalInput(net.NextName(name))
    workspace.FeedBlob(blob, np.array(value, dtype))
    return blob


def execution_step_with_progress(
    name: str, init_net: Net, substeps: Any, rows_read: BlobReference
) -> ExecutionStep:
    """A step that runs others side by side, and prints a blob every five seconds."""
    report = Net("report_net")
    report.Print(rows_read, [])
    return core.execution_step(
        name, substeps, report_net=report, report_interval=5, concurrent_substeps=True
    )


class _Reader(Reader):
    """Reads the records in their order."""

    def __init__(self, dataset: Dataset, name: str | None, **options: Any) -> None:
        super().__init__(dataset.content())
        self.dataset = dataset
        self.name = name or f"{dataset.name}_cursor"
        self.cursor: Any = None
        self._options = options

    def setup_ex(self, init_net: Net, finish_net: Net | None = None) -> None:
        # A cursor that an earlier net has made keeps its position from one pipe to the next.
        if self.cursor is None:
            cursor = init_net.NextScopedBlob(self.name)
            self.cursor = init_net.CreateTreeCursor([], cursor, fields=self.dataset.fields)

    def _inputs(self, *between: BlobReference) -> list[BlobReference]:
        if self.cursor is None:
            raise ValueError("the reader has no cursor; give it an `init_net`, or use it in a pipe")
        return [self.cursor, *between, *self.dataset.get_blobs()]

    def _read_batch(self, net: Net) -> Any:
        return net.ReadNextBatch(self._inputs(), self.dataset.fields, **self._options)

    def read(self, read_net: Net) -> tuple[BlobReference, list[BlobReference]]:
        with core.NameScope(read_net.NextName(self.name)):
            blobs = core.output_to_list(self._read_batch(read_net))
            return read_net.IsEmpty(blobs[0]), blobs

    def reset(self, net: Net) -> None:
        net.ResetCursor(self._inputs()[0], [])


class _RandomReader(_Reader):
    """Reads the records that a blob lists."""

    indices: Any = None
    offsets: Any = None

    def computeoffset(self, net: Net) -> None:
        """Adds the search for each record's rows, which must run before any read."""
        self.offsets = net.ComputeOffset(self._inputs(), self.cursor + "/offsets")

    def sort_and_shuffle(
        self, net: Net, sort_by_field: str | None = None, shuffle_size: int = 1, batch_size: int = 1
    ) -> None:
        """Adds a `SortAndShuffle`, whose order it then reads in, from the start."""
        fields = self.dataset.fields
        if sort_by_field and sort_by_field not in fields:
            raise ValueError(f"cannot sort by `{sort_by_field}`; the fields are {fields}")
        self.reset(net)
        self.indices = net.SortAndShuffle(
            self._inputs(),
            self.cursor + "/indices",
            sort_by_field_idx=fields.index(sort_by_field) if sort_by_field else -1,
            shuffle_size=shuffle_size,
            batch_size=batch_size,
        )

    def _read_batch(self, net: Net) -> Any:
        if self.indices is None or self.offsets is None:
            raise ValueError("reading takes `indices` or `sort_and_shuffle`, and `computeoffset`")
        inputs = self._inputs(self.indices, self.offsets)
        return net.ReadRandomBatch(inputs, self.dataset.fields, **self._options)


class _Writer(Writer):
    def __init__(self, content: Field) -> None:
        self._content = content
        self.mutex: Any = None

    def setup_ex(self, init_net: Net, finish_net: Net | None = None) -> None:
        if self.mutex is None:
            self.mutex = init_net.CreateMutex([])

    def write(self, writer_net: Net, fields: Sequence[BlobReference]) -> None:
        names = self._content.field_names()
        if self.mutex is None:
            raise ValueError("the writer has no mutex; give it an `init_net`, or use it in a pipe")
        if len(fields) != len(names):
            raise ValueError(f"expected a blob for each of {names}, found {len(fields)}")
        stored = self._content.field_blobs()
        writer_net.CheckDatasetConsistency(fields, [], fields=names)
        writer_net.AtomicAppend([self.mutex, *stored, *fields], stored)


class Dataset:
    """The records of a schema, or of a list of fields' names. A record keeps its blobs."""

    def __init__(self, fields: Field | Sequence[str], name: str | None = None) -> None:
        self.schema = fields if isinstance(fields, Field) else from_column_list(fields)
        self.name = name or "dataset"
        self.fields = self.schema.field_names()
        self.field_types = self.schema.field_types()
        self.field_blobs = self.schema.field_blobs() if self.schema.has_blobs() else None

    def init_empty(self, init_net: Net) -> None:
        """Gives it new blobs, which `init_net` fills with no rows."""
        self.field_blobs = InitEmptyRecord(init_net, self.schema.clone_schema()).field_blobs()

    def init_from_dataframe(self, net: Net, dataframe: Any) -> None:
        """Feeds its fields, in order, from the columns of a pandas table."""
        if len(dataframe.columns) != len(self.fields):
            raise ValueError(f"expected columns for {self.fields}, found {list(dataframe.columns)}")
        columns = (dataframe[column] for column in dataframe.columns)
        self.field_blobs = [Const(net, values, name=f) for f, values in zip(self.fields, columns)]

    def field_names(self) -> list[str]:
        """Each field's path."""
        return self.fields

    def get_blobs(self) -> list[BlobReference]:
        """The blob of each field."""
        if self.field_blobs is None:
            raise ValueError(f"dataset `{self.name}` has no blobs; call `init_empty` first")
        return self.field_blobs

    def content(self) -> Any:
        """Its blobs as a record."""
        return from_blob_list(self.schema, self.get_blobs())

    def trim(self, net: Net, multiple_of: int) -> None:
        """Adds the dropping of its last records, down to a multiple."""
        blobs = self.get_blobs()
        net.TrimDataset(blobs, blobs, fields=self.fields, multiple_of=multiple_of)

    def reader(
        self,
        init_net: Net | None = None,
        cursor_name: str | None = None,
        batch_size: int = 1,
        enforce_batch_size: bool = False,
    ) -> _Reader:
        """A reader in order. `init_net` makes its cursor, or else its first pipe does."""
        reader = _Reader(
            self, cursor_name, batch_size=batch_size, enforce_batch_size=enforce_batch_size
        )
        if init_net is not None:
            reader.setup_ex(init_net)
        return reader

    def random_reader(
        self,
        init_net: Net | None = None,
        indices: Any = None,
        cursor_name: str | None = None,
        batch_size: int = 1,
        loop_over: bool = False,
        enforce_batch_size: bool = False,
    ) -> _RandomReader:
        """A reader of the records in the blob `indices`, or in the order of its `sort_and_shuffle`.

        Call its `computeoffset` before reading.
        """
        reader = _RandomReader(
            self,
            cursor_name,
            batch_size=batch_size,
            enforce_batch_size=enforce_batch_size,
            loop_over=loop_over,
        )
        reader.indices = indices
        if init_net is not None:
            reader.setup_ex(init_net)
        return reader

    def writer(self, init_net: Net | None = None) -> Writer:
        """A writer that adds to the end. `init_net` sets it up, or else its first pipe does."""
        writer = _Writer(self.content())
        if init_net is not None:
            writer.setup_ex(init_net)
        return writer
