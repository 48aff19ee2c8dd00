"""The tree of a record, and its leaves.

Everything that a field says about itself comes from one walk, `_leaves`, which gives each leaf with
its path. A group keeps copies of the fields that it is given, so a field has at most one parent.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from doppio.caffe2.core import BlobReference

if TYPE_CHECKING:
    from builtins import slice as Slice

    from doppio.caffe2.core import Net

FIELD_SEPARATOR = ":"

_F = TypeVar("_F", bound="Field")


class FeatureSpec(NamedTuple):
    """Which features a column holds."""

    feature_type: Any = None
    feature_names: Any = None
    feature_ids: Any = None
    feature_is_request_only: Any = None
    desired_hash_size: Any = None
    feature_to_index: Any = None


class Metadata(NamedTuple):
    """What is known about a column's values. Integers lie below `categorical_limit`."""

    categorical_limit: int | None = None
    expected_value: float | None = None
    feature_specs: FeatureSpec | None = None


class Field:
    """A tree whose leaves are `Scalar`s. Each leaf may hold a blob, or an array.

    Two fields are equal if their leaves have the same names, types and metadata.
    """

    _parent: Field | None = None

    def _children(self) -> Mapping[str, Field]:
        raise NotImplementedError

    def _leaves(self) -> Iterator[tuple[str, Scalar]]:
        for name, child in self._children().items():
            for path, leaf in child._leaves():
                yield (name + FIELD_SEPARATOR + path if path else name), leaf

    def _with_blobs(self: _F, blobs: Iterable[Any], must_match: bool = False) -> _F:
        record = self.clone(keep_blobs=False)
        for leaf, blob in zip(record.all_scalars(), blobs):
            leaf.set_value(blob, must_match)
        return record

    def _with_new_blobs(self: _F, net: Net) -> _F:
        names = [name or "unnamed_scalar" for name in self.field_names()]
        return self._with_blobs(map(net.NextScopedBlob, names))

    def _renamed(self: _F, names: Mapping[str, str]) -> _F:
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

    def field_metadata(self) -> list[Metadata | None]:
        """Each leaf's metadata."""
        return [leaf.metadata for leaf in self.all_scalars()]

    def field_blobs(self) -> list[Any]:
        """What each leaf holds."""
        return [leaf.get() for leaf in self.all_scalars()]

    def has_blobs(self) -> bool:
        """Whether every leaf holds something."""
        return all(leaf._blob is not None for leaf in self.all_scalars())

    def clone(self: _F, keep_blobs: bool = True) -> _F:
        """A copy, with or without what the leaves hold."""
        raise NotImplementedError

    def clone_schema(self: _F) -> _F:
        """A copy whose leaves hold nothing."""
        return self.clone(keep_blobs=False)

    def slice(self) -> Slice:
        """Where its leaves lie among those of the outermost record."""
        start = 0
        if self._parent is not None:
            start = self._parent.slice().start
            for sibling in self._parent._children().values():
                if sibling is self:
                    break
                start += len(sibling.all_scalars())
        return slice(start, start + len(self.all_scalars()))

    def __eq__(self, other: object) -> bool:
        def columns(field: Field) -> list[object]:
            return [(name, leaf.dtype, leaf.metadata) for name, leaf in field._leaves()]

        return isinstance(other, Field) and columns(self) == columns(other)

    def __repr__(self) -> str:
        leaves = (f"{name}: {leaf.dtype} = {leaf._blob!r}" for name, leaf in self._leaves())
        return f"{type(self).__name__}({', '.join(leaves)})"


def _numpy_type(dtype: Any) -> np.dtype[Any]:
    """`None` means any type, and `(type, shape)` means that each row is an array."""
    if isinstance(dtype, tuple):
        element, shape = dtype
        if element is np.void:
            raise TypeError(f"rows of shape {shape} need a type for their elements")
        return np.dtype((np.dtype(element), (shape,) if isinstance(shape, int) else shape))
    found: np.dtype[Any] = np.dtype(np.void if dtype is None else dtype)
    if found.fields:
        raise TypeError(f"{found} has fields; `from_dtype` makes a Struct of it")
    return found


def _as_column(values: Any, dtype: np.dtype[Any]) -> Any:
    """An array of the column's type. Plain Python values get an axis of rows."""
    is_typed = dtype.base != np.void
    if isinstance(values, np.ndarray):
        return values.astype(dtype.base) if is_typed else values
    array = np.atleast_1d(np.array(values, dtype.base if is_typed else None))
    return array if array.size else array.reshape(0, *dtype.shape)


class Scalar(Field):
    """One column. Calling it gives what it holds."""

    dtype: np.dtype[Any]

    def __init__(
        self, dtype: Any = None, blob: Any = None, metadata: Metadata | None = None
    ) -> None:
        self.metadata: Metadata | None = None
        self.set(dtype, blob, metadata)

    def _leaves(self) -> Iterator[tuple[str, Scalar]]:
        yield "", self

    def clone(self, keep_blobs: bool = True) -> Scalar:
        """A copy, with or without what it holds."""
        twin = copy.copy(self)
        twin._parent = None
        if not keep_blobs:
            twin.set_value(None)
        return twin

    def field_type(self) -> np.dtype[Any]:
        """The NumPy type of one row."""
        return self.dtype

    def id(self) -> int:
        """Its position among the leaves of the outermost record."""
        position: int = self.slice().start
        return position

    def get(self) -> Any:
        """The blob or the array."""
        if self._blob is None:
            raise ValueError("this field holds nothing; `NewRecord` gives a schema its blobs")
        return self._blob

    __call__ = get

    def set(
        self,
        dtype: Any = None,
        blob: Any = None,
        metadata: Metadata | None = None,
        unsafe: bool = False,
    ) -> None:
        """Replaces its type and what it holds, and also its metadata if some is given."""
        self.set_type(dtype)
        self.set_value(blob)
        if metadata is not None:
            self.set_metadata(metadata)

    def set_type(self, dtype: Any) -> None:
        """Replaces its type."""
        self.dtype = self._declared = _numpy_type(dtype)
        self.set_metadata(self.metadata)

    def set_value(
        self, blob: Any, throw_on_type_mismatch: bool = False, unsafe: bool = False
    ) -> None:
        """Makes it hold a blob, or values. Those take its type, and give it their rows' shape."""
        element = self._declared.base
        is_typed = element != np.void
        if throw_on_type_mismatch and is_typed and getattr(blob, "dtype", None) != element:
            raise TypeError(f"expected an array of {element}, found {blob!r}")
        self.dtype = self._declared
        if blob is not None and not isinstance(blob, (BlobReference, str, bytes)):
            blob = _as_column(blob, self._declared)
            if is_typed and blob.ndim > 1:
                self.dtype = np.dtype((element if element.itemsize else blob.dtype, blob.shape[1:]))
        self._blob: Any = blob

    def set_metadata(self, value: Metadata | None) -> None:
        """Replaces its metadata."""
        is_categorical = value is not None and value.categorical_limit is not None
        if is_categorical and self.dtype.base.kind not in "iu":
            raise TypeError(f"only integers have a `categorical_limit`, not {self.dtype}")
        self.metadata = value


def as_field(value: Any) -> Field:
    """A copy of a field, or else a leaf that holds a blob or an array, or that has a type."""
    if isinstance(value, Field):
        return value.clone()
    return Scalar(blob=value) if isinstance(value, (BlobReference, np.ndarray)) else Scalar(value)
