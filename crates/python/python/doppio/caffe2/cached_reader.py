"""Reading a slow source once, and from then on a copy on disk."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from doppio.caffe2 import core
from doppio.caffe2.dataio import Reader
from doppio.caffe2.db_file_reader import DBFileReader
from doppio.caffe2.pipeline import pipe
from doppio.caffe2.task import TaskGroup

__all__ = ["CachedReader"]

_COPYING_THREADS = 16


class CachedReader(DBFileReader):
    """A `DBFileReader` of the records of `original_reader`. Run `build_cache_step()` first."""

    default_name_suffix = "cached_reader"

    def __init__(
        self,
        original_reader: Reader,
        db_path: str | os.PathLike[str],
        db_type: str = "LevelDB",
        name: str | None = None,
        batch_size: int = 100,
        loop_over: bool = False,
    ) -> None:
        self.original_reader = original_reader
        super().__init__(db_path, db_type, name, batch_size, loop_over)

    def _init_reader_schema(self, field_names: Sequence[str] | None = None) -> Any:
        return self.original_reader.schema()

    def build_cache_step(self, overwrite: bool = False) -> core.ExecutionStep:
        """A step that writes the database. If that exists now, it does so only to `overwrite`."""
        if os.path.exists(self.db_path) and not overwrite:
            return core.execution_step("build_cache", [])
        clear = core.Net("clear_cache")
        with core.NameScope(self.name), TaskGroup() as copying:
            self.ds.init_empty(clear)
            pipe(self.original_reader, self.ds.writer(), num_runtime_threads=_COPYING_THREADS)
        save = core.Net("save_cache")
        save.Save(self.ds.get_blobs(), [], blob_name_overrides=self.ds.fields, **self._database())
        return core.execution_step("build_cache", [clear, copying, save])
