"""Filling, feeding, fetching and comparing records."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from doppio.caffe2.core import BlobReference, DataType, Net
from doppio.caffe2.schema._builders import as_record
from doppio.caffe2.schema._fields import Field, Metadata
from doppio.caffe2.workspace import Workspace

NUMPY_TYPES: dict[int, type] = {
    DataType.STRING: str,
    DataType.BOOL: bool,
    DataType.FLOAT16: np.float16,
    DataType.FLOAT: np.float32,
    DataType.DOUBLE: np.float64,
    DataType.INT8: np.int8,
    DataType.INT16: np.int16,
    DataType.INT32: np.int32,
    DataType.INT64: np.int64,
    DataType.UINT8: np.uint8,
    DataType.UINT16: np.uint16,
}


def data_type_for_dtype(dtype: Any) -> int:
    """The `core.DataType` of a NumPy type's elements."""
    element = np.dtype(dtype).base
    for data_type, known in NUMPY_TYPES.items():
        if element == known or (element.kind == "U" and known is str):
            return data_type
    raise TypeError(f"no tensor holds elements of type {element}")


def dtype_for_core_type(core_type: int) -> type:
    """The NumPy type of a `core.DataType`."""
    if core_type not in NUMPY_TYPES:
        raise TypeError(f"data type {core_type} has no counterpart in NumPy")
    return NUMPY_TYPES[core_type]


def from_blob_list(
    schema: Field, values: Iterable[Any] | BlobReference, throw_on_type_mismatch: bool = False
) -> Any:
    """A copy of `schema` whose leaves hold `values`."""
    listed = [values] if isinstance(values, BlobReference) else list(values)
    names = schema.field_names()
    if len(listed) != len(names):
        raise ValueError(f"expected {len(names)} values for {names}, found {len(listed)}")
    return schema._with_blobs(listed, throw_on_type_mismatch)


def NewRecord(net: Net, schema: Field) -> Any:
    """A copy of `schema` whose leaves hold blobs that are new to `net`."""
    return schema._with_new_blobs(net)


def ConstRecord(net: Net, array_record: Field) -> Any:
    """A record of new blobs, which `net` fills with the arrays of `array_record`."""
    record = NewRecord(net, array_record)
    for array, blob in zip(array_record.field_blobs(), record.field_blobs()):
        net.Const(array, blob)
    return record


def InitEmptyRecord(net: Net, schema_or_record: Field, enforce_types: bool = False) -> Any:
    """Makes `net` fill a record's blobs, or else new ones, with no rows.

    A leaf of no known type becomes `float32`, or with `enforce_types` is an error.
    """
    has_blobs = schema_or_record.has_blobs()
    record = schema_or_record if has_blobs else NewRecord(net, schema_or_record)
    for leaf in record.all_scalars():
        try:
            data_type = data_type_for_dtype(leaf.dtype)
        except TypeError:
            if enforce_types:
                raise
            data_type = DataType.FLOAT
        net.ConstantFill([], leaf.get(), shape=[0, *leaf.dtype.shape], dtype=data_type)
    return record


def FeedRecord(
    blob_record: Field, arrays: Field | Iterable[Any], ws: Workspace | None = None
) -> None:
    """Feeds a record's blobs from a list of arrays, or from a record of them."""
    blobs = blob_record.field_blobs()
    listed = arrays.field_blobs() if isinstance(arrays, Field) else list(arrays)
    if len(listed) != len(blobs):
        raise ValueError(f"expected {len(blobs)} arrays for {blobs}, found {len(listed)}")
    for blob, array in zip(blobs, listed):
        (ws or Workspace.current).feed_blob(blob, array)


def FetchRecord(
    blob_record: Field, ws: Workspace | None = None, throw_on_type_mismatch: bool = False
) -> Any:
    """A copy of a record that holds its blobs' arrays."""
    arrays = map((ws or Workspace.current).fetch_blob, blob_record.field_blobs())
    return from_blob_list(blob_record, arrays, throw_on_type_mismatch)


def attach_metadata_to_scalars(field: Field, metadata: Metadata) -> None:
    """Gives every leaf the same metadata."""
    for leaf in field.all_scalars():
        leaf.set_metadata(metadata)


def is_schema_subset(schema: Field, original_schema: Field) -> bool:
    """Whether the second has a leaf of the name of each of the first's."""
    return set(schema.field_names()) <= set(original_schema.field_names())


def equal_schemas(
    schema: Field,
    original_schema: Field,
    check_field_names: bool = True,
    check_field_types: bool = True,
    check_field_metas: bool = False,
) -> bool:
    """Whether their leaves agree in the chosen respects."""
    respects = (
        (check_field_names, Field.field_names),
        (check_field_types, Field.field_types),
        (check_field_metas, Field.field_metadata),
    )
    return all(of(schema) == of(original_schema) for counts, of in respects if counts)


def schema_check(schema: Any, previous: Field | None = None) -> Field:
    """`as_record(schema)`, which must have the names and types of any `previous` record."""
    record = as_record(schema)
    assert previous is None or equal_schemas(record, previous), f"{record} is unlike {previous}"
    return record
