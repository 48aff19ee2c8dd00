"""Reading a dataset that `Save` stored, with each field under its name."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from doppio.caffe2 import core, workspace
from doppio.caffe2.core import BlobReference, Net
from doppio.caffe2.dataio import Reader
from doppio.caffe2.dataset import Dataset
from doppio.caffe2.schema import from_column_list

__all__ = ["DBFileReader"]


class DBFileReader(Reader):
    """Loads the whole dataset when its pipe starts, and reads it in a shuffled order.

    Without `field_names`, the fields are all those in the database, sorted by name.
    """

    default_name_suffix = "db_file_reader"

    def __init__(
        self,
        db_path: str | os.PathLike[str],
        db_type: str,
        name: str | None = None,
        batch_size: int = 100,
        loop_over: bool = False,
        field_names: Sequence[str] | None = None,
    ) -> None:
        self.db_path = os.path.expanduser(db_path)
        self.db_type = db_type
        stem = os.path.splitext(os.path.basename(self.db_path))[0]
        self.name = name or f"{stem}_{self.default_name_suffix}"
        self.batch_size = batch_size
        self.loop_over = loop_over
        super().__init__(self._init_reader_schema(field_names))
        self.ds = Dataset(self.schema().clone_schema(), f"{self.name}_dataset")
        self.ds_reader: Any = None

    def _database(self) -> dict[str, Any]:
        return {"db": self.db_path, "db_type": self.db_type, "absolute_path": True}

    def _init_reader_schema(self, field_names: Sequence[str] | None = None) -> Any:
        if not field_names:
            scratch = workspace.Workspace()
            scratch.run(core.CreateOperator("Load", [], [], load_all=True, **self._database()))
            field_names = sorted(scratch.blobs)
        return from_column_list(field_names)

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        """Adds the loading and the shuffling, the first time."""
        if self.ds_reader is not None:
            return
        with core.NameScope(self.name):
            self.ds.init_empty(init_net)
        init_net.Load([], self.ds.get_blobs(), source_blob_names=self.ds.fields, **self._database())
        self.ds_reader = self.ds.random_reader(
            init_net, batch_size=self.batch_size, loop_over=self.loop_over
        )
        self.ds_reader.sort_and_shuffle(init_net)
        self.ds_reader.computeoffset(init_net)

    def read(self, read_net: Net) -> tuple[BlobReference, list[BlobReference]]:
        """Adds the reading of a batch."""
        if self.ds_reader is None:
            raise ValueError("call the reader's `setup_ex` first, or use it in a pipe")
        stop, blobs = self.ds_reader.read(read_net)
        return stop, blobs
