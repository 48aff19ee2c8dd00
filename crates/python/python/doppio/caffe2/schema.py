"""Records: nested names for the blobs that hold one batch of structured data."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from doppio.caffe2 import workspace
from doppio.caffe2.core import BlobReference

if TYPE_CHECKING:
    from doppio.caffe2.core import Net

__all__ = [
    "FIELD_SEPARATOR",
    "FeedRecord",
    "FetchRecord",
    "Field",
    "List",
    "Map",
    "NewRecord",
    "Scalar",
    "Struct",
    "from_blob_list",
]

FIELD_SEPARATOR = ":"


class Field:
    """A tree whose leaves are `Scalar`s. Each leaf may hold a blob, or an array."""

    def _leaves(self) -> Iterator[tuple[str, Scalar]]:
        raise NotImplementedError

    def _with_blobs(self, blobs: Iterator[Any]) -> Field:
        raise NotImplementedError

    def _with_new_blobs(self, net: Net) -> Field:
        return self._with_blobs(net.NextScopedBlob(n or "unnamed") for n in self.field_names())

    def _renamed(self, names: Mapping[str, str]) -> Field:
        return self._with_blobs(BlobReference(names.get(b, b)) for b in self.field_blobs())

    def all_scalars(self) -> list[Scalar]:
        """The leaves, in order."""
        return [leaf for _, leaf in self._leaves()]

    def field_names(self) -> list[str]:
        """Each leaf's path, joined by colons."""
        return [name for name, _ in self._leaves()]

    def field_types(self) -> list[Any]:
        """Each leaf's NumPy type."""
        return [leaf.dtype for leaf in self.all_scalars()]

    def field_blobs(self) -> list[Any]:
        """What each leaf holds."""
        return [leaf.get() for leaf in self.all_scalars()]

    def has_blobs(self) -> bool:
        """Whether every leaf holds something."""
        return all(leaf._blob is not None for leaf in self.all_scalars())

    def clone(self, keep_blobs: bool = True) -> Field:
        """A copy, with or without what the leaves hold."""
        return self._with_blobs(leaf._blob if keep_blobs else None for leaf in self.all_scalars())

    def clone_schema(self) -> Field:
        """A copy whose leaves hold nothing."""
        return self.clone(keep_blobs=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Field) and repr(self) == repr(other)

    def __repr__(self) -> str:
        leaves = (f"{name}: {leaf.dtype} = {leaf._blob!r}" for name, leaf in self._leaves())
        return f"{type(self).__name__}({', '.join(leaves)})"


class Scalar(Field):
    """One column. Calling it gives what it holds."""

    def __init__(self, dtype: Any = None, blob: Any = None) -> None:
        self.dtype = np.dtype(np.void if dtype is None else dtype)
        self._blob = blob

    def _leaves(self) -> Iterator[tuple[str, Scalar]]:
        yield "", self

    def _with_blobs(self, blobs: Iterator[Any]) -> Field:
        return Scalar(self.dtype, next(blobs))

    def get(self) -> Any:
        """The blob or the array."""
        if self._blob is None:
            raise ValueError("this field holds nothing; `NewRecord` gives a schema its blobs")
        return self._blob

    __call__ = get


class Struct(Field):
    """Named fields, given as `(name, field or type)` and reached by attribute or index."""

    def __init__(self, *fields: tuple[str, Any]) -> None:
        self.fields = {name: f if isinstance(f, Field) else Scalar(f) for name, f in fields}
        if len(self.fields) != len(fields):
            raise ValueError(f"field names must differ, found {[name for name, _ in fields]}")

    def _leaves(self) -> Iterator[tuple[str, Scalar]]:
        for name, field in self.fields.items():
            for path, leaf in field._leaves():
                yield (name + FIELD_SEPARATOR + path if path else name), leaf

    def _with_blobs(self, blobs: Iterator[Any]) -> Field:
        twin = copy.copy(self)
        twin.fields = {name: field._with_blobs(blobs) for name, field in self.fields.items()}
        return twin

    def __getitem__(self, key: str | int) -> Any:
        if isinstance(key, int):
            return list(self.fields.values())[key]
        name, _, rest = key.partition(FIELD_SEPARATOR)
        field: Any = self.fields[name]
        return field[rest] if rest else field

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["fields"][name]
        except KeyError:
            raise AttributeError(f"the record has no field `{name}`") from None

    def __len__(self) -> int:
        return len(self.fields)

    def __contains__(self, name: str) -> bool:
        return name in self.fields

    def __add__(self, other: Struct) -> Struct:
        return Struct(*self.fields.items(), *other.fields.items())


class List(Struct):
    """A list for each row: its `lengths`, and the `values` of all lists end to end."""

    def __init__(self, values: Any, lengths_blob: Any = None) -> None:
        super().__init__(("lengths", Scalar(np.int32, lengths_blob)), ("values", values))


def Map(keys: Any, values: Any, *, lengths_blob: Any = None) -> List:
    """A list of keys and values for each row."""
    return List(Struct(("keys", keys), ("values", values)), lengths_blob)


def from_blob_list(schema: Field, values: Iterable[Any]) -> Any:
    """A copy of `schema` whose leaves hold `values`."""
    values, count = list(values), len(schema.field_names())
    if len(values) != count:
        raise ValueError(f"expected {count} values for {schema.field_names()}, found {len(values)}")
    return schema._with_blobs(iter(values))


def NewRecord(net: Net, schema: Field) -> Any:
    """A copy of `schema` whose leaves hold blobs that are new to `net`."""
    return schema._with_new_blobs(net)


def FeedRecord(blob_record: Field, arrays: Field | Iterable[Any]) -> None:
    """Feeds a record's blobs from a list of arrays, or from a record of them."""
    filled = arrays if isinstance(arrays, Field) else from_blob_list(blob_record, arrays)
    for blob, array in zip(blob_record.field_blobs(), filled.field_blobs()):
        workspace.FeedBlob(blob, array)


def FetchRecord(blob_record: Field) -> Any:
    """A copy of a record that holds its blobs' arrays."""
    return from_blob_list(blob_record, workspace.FetchBlobs(blob_record.field_blobs()))
