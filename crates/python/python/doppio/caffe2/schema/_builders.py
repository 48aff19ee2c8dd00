"""Other ways to write down a record."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from doppio.caffe2.schema._fields import FIELD_SEPARATOR, Field, Metadata, Scalar, as_field
from doppio.caffe2.schema._groups import List, ListWithEvicted, Struct


def Map(
    keys: Any,
    values: Any,
    keys_name: str = "keys",
    values_name: str = "values",
    lengths_blob: Any = None,
) -> List:
    """A list of keys and values for each row."""
    return List(Struct((keys_name, keys), (values_name, values)), lengths_blob)


def MapWithEvicted(
    keys: Any,
    values: Any,
    keys_name: str = "keys",
    values_name: str = "values",
    lengths_blob: Any = None,
    evicted_values: Any = None,
) -> ListWithEvicted:
    """A `Map`, with a further column of the keys that a cache has dropped."""
    pairs = Struct((keys_name, keys), (values_name, values))
    return ListWithEvicted(pairs, lengths_blob, evicted_values)


def NamedTuple(name_prefix: str, *fields: Any) -> Struct:
    """A `Struct` whose fields are called `<name_prefix>_0`, `<name_prefix>_1` and so on."""
    return Struct(*((f"{name_prefix}_{index}", field) for index, field in enumerate(fields)))


def Tuple(*fields: Any) -> Struct:
    """A `Struct` whose fields are called `field_0`, `field_1` and so on."""
    return NamedTuple("field", *fields)


def RawTuple(num_fields: int, name_prefix: str = "field") -> Struct:
    """A `NamedTuple` of leaves of any type."""
    return NamedTuple(name_prefix, *(Scalar() for _ in range(num_fields)))


def from_dtype(dtype: Any, _outer_shape: tuple[int, ...] = ()) -> Field:
    """A leaf of a NumPy type, or a `Struct` for one that has fields."""
    dtype = np.dtype(dtype)
    shape = _outer_shape + dtype.shape
    if dtype.base.names is None:
        return Scalar((dtype.base, shape) if shape else dtype)
    return Struct(*((name, from_dtype(dtype.base[name], shape)) for name in dtype.base.names))


def as_record(value: Any) -> Field:
    """A field as it is; a `Struct` of a dict or of named pairs; a `Tuple` of another list."""
    if isinstance(value, Field):
        return value
    if isinstance(value, Mapping):
        return Struct(*((name, as_record(part)) for name, part in value.items()))
    if not isinstance(value, (list, tuple)):
        return as_field(value)
    if all(isinstance(p, tuple) and len(p) == 2 and isinstance(p[0], str) for p in value):
        return Struct(*((name, as_record(part)) for name, part in value))
    return Tuple(*map(as_record, value))


def _nested(leaves: list[tuple[str, Scalar]]) -> Field:
    """The record that has these leaves at these paths."""
    if [path for path, _ in leaves] == [""]:
        return leaves[0][1]
    branches: dict[str, list[tuple[str, Scalar]]] = {}
    for path, leaf in leaves:
        name, _, rest = path.partition(FIELD_SEPARATOR)
        if not name:
            raise ValueError("a column's name is repeated, or starts the name of another")
        branches.setdefault(name, []).append((rest, leaf))
    parts = {name: _nested(branch) for name, branch in branches.items()}
    if parts.keys() == {"lengths", "values"}:
        return List(parts["values"], parts["lengths"])
    if parts.keys() == {"lengths", "keys", "values"}:
        return Map(parts["keys"], parts["values"], lengths_blob=parts["lengths"])
    return Struct(*parts.items())


def from_column_list(
    col_names: Sequence[str],
    col_types: Sequence[Any] | None = None,
    col_blobs: Sequence[Any] | None = None,
    col_metadata: Sequence[Metadata | None] | None = None,
) -> Field:
    """The record whose `field_names()` these are. `lengths` beside `values` makes a `List`."""
    count = len(col_names)
    columns = [[None] * count if c is None else c for c in (col_types, col_blobs, col_metadata)]
    if any(len(column) != count for column in columns):
        raise ValueError(f"expected a type, a blob and metadata for each of {count} columns")
    return _nested(list(zip(col_names, map(Scalar, *columns))))
