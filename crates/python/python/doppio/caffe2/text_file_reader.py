"""Reading a file that has a record on each line, with tabs between its fields."""

from __future__ import annotations

import os

from doppio.caffe2 import core
from doppio.caffe2.core import BlobReference, Net
from doppio.caffe2.dataio import Reader
from doppio.caffe2.schema import Scalar, Struct, data_type_for_dtype

__all__ = ["TextFileReader"]


class TextFileReader(Reader):
    """`init_net` opens the file. `schema` is a `Struct` of strings and numbers."""

    def __init__(
        self,
        init_net: Net,
        filename: str | os.PathLike[str],
        schema: Struct,
        num_passes: int = 1,
        batch_size: int = 1,
    ) -> None:
        is_struct = isinstance(schema, Struct)
        if not is_struct or not all(isinstance(field, Scalar) for field in schema.fields.values()):
            raise TypeError(f"a line holds a Struct of Scalars, not {schema!r}")
        super().__init__(schema)
        self._batch_size = batch_size
        self._file = init_net.CreateTextFileReader(
            [],
            filename=os.fspath(filename),
            num_passes=num_passes,
            field_types=list(map(data_type_for_dtype, schema.field_types())),
        )

    def read(self, net: Net) -> tuple[BlobReference, list[BlobReference]]:
        """Adds the reading of a batch of lines."""
        fields = net.TextFileReaderRead(self._file, len(self.schema()), batch_size=self._batch_size)
        blobs = core.output_to_list(fields)
        return net.IsEmpty(blobs[0]), blobs
