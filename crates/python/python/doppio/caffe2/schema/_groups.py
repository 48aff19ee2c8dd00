"""The fields that hold other fields."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from doppio.caffe2.schema._fields import FIELD_SEPARATOR, Field, Scalar, as_field

_G = TypeVar("_G", bound="_Group")


class _Group(Field):
    """Named fields, which are reached by attribute, by position or by path."""

    fields: dict[str, Field]

    def _adopt(self, fields: dict[str, Field]) -> None:
        vars(self)["fields"] = fields
        for field in fields.values():
            field._parent = self

    def _children(self) -> Mapping[str, Field]:
        return self.fields

    def clone(self: _G, keep_blobs: bool = True) -> _G:
        """A copy, with or without what the leaves hold."""
        twin = copy.copy(self)
        twin._parent = None
        twin._adopt({name: field.clone(keep_blobs) for name, field in self.fields.items()})
        return twin

    def _find(self, path: str) -> Field | None:
        field: Field | None = self
        for name in path.split(FIELD_SEPARATOR):
            field = field.fields.get(name) if isinstance(field, _Group) else None
        return field

    def __getitem__(self, key: str | int | Sequence[str | int]) -> Any:
        """One field, or a `Struct` of several."""
        names = list(self.fields)
        if isinstance(key, int):
            return self.fields[names[key]]
        if not isinstance(key, str):
            return Struct(*((names[k] if isinstance(k, int) else k, self[k]) for k in key))
        field = self._find(key)
        if field is None:
            raise KeyError(f"the record has no field `{key}`; it has {self.field_names()}")
        return field

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["fields"][name]
        except KeyError:
            raise AttributeError(f"the record has no field `{name}`") from None

    def __len__(self) -> int:
        return len(self.fields)

    def __contains__(self, name: str) -> bool:
        return self._find(name) is not None

    def __add__(self, other: _Group) -> Struct:
        """The fields of both. Two `Struct`s of one name are joined in the same way."""
        if not isinstance(other, _Group):
            return NotImplemented
        joined = dict(self.fields)
        for name, added in other.fields.items():
            present = joined.get(name)
            if isinstance(present, Struct) and isinstance(added, Struct):
                added = present + added
            elif present is not None:
                raise _Clash(f"both records have a field `{name}`, and only Structs can be joined")
            joined[name] = added
        return Struct(*joined.items())


class _Clash(TypeError, ValueError):
    """Caffe2 raises the first for a field that two records have, and doppio 0.1 the second."""


class Struct(_Group):
    """Named fields, given as `(name, field or type)`. A name such as `a:b` nests its field."""

    def __init__(self, *fields: tuple[str, Any]) -> None:
        children: dict[str, Field] = {}
        for path, value in fields:
            name, _, rest = path.partition(FIELD_SEPARATOR)
            if not name:
                raise ValueError(f"a field needs a name, found {path!r}")
            field = Struct((rest, value)) if rest else as_field(value)
            present = children.get(name)
            if isinstance(present, Struct) and isinstance(field, Struct):
                field = present + field
            elif present is not None:
                raise ValueError(f"the field `{name}` is given twice")
            children[name] = field
        self._adopt(children)

    def __setattr__(self, name: str, value: object) -> None:
        if "fields" in vars(self) and not name.startswith("_"):
            raise TypeError(f"a Struct cannot be changed; add one that has the field `{name}`")
        super().__setattr__(name, value)

    def get_children(self) -> list[tuple[str, Field]]:
        """Its own fields, with their names."""
        return list(self.fields.items())

    def get(self, item: str, default_value: Any) -> Any:
        """The field called `item`, or else the default."""
        return self.fields.get(item, default_value)

    def __sub__(self, other: Struct) -> Struct:
        """Its fields but for those of `other`, and without any `Struct` that this empties."""
        if not isinstance(other, Struct):
            return NotImplemented
        kept = []
        for name, field in self.fields.items():
            removed = other.fields.get(name)
            if removed is None:
                kept.append((name, field))
            elif type(removed) is not type(field):
                raise TypeError(f"`{name}` is {field!r} in one record and {removed!r} in the other")
            elif isinstance(field, Struct) and (rest := field - other[name]):
                kept.append((name, rest))
        return Struct(*kept)


def _column(given: Any, dtype: type) -> Field:
    return given.clone() if isinstance(given, Field) else Scalar(dtype, given)


class List(_Group):
    """A list for each row: its `lengths`, and the `values` of all lists end to end.

    The values are also called `items` and `value`. If they are a `Struct`, its fields are
    attributes of the list, and hide those names.
    """

    def __init__(self, values: Any, lengths_blob: Any = None) -> None:
        self._adopt({"lengths": _column(lengths_blob, np.int32), "values": as_field(values)})

    def __getattr__(self, name: str) -> Any:
        values = vars(self).get("fields", {}).get("values")
        if name != "lengths" and isinstance(values, Struct) and name in values.fields:
            return values.fields[name]
        return super().__getattr__("values" if name in ("items", "value", "_items") else name)


class ListWithEvicted(List):
    """A `List` of ids, with a further column of the ids that a cache has dropped."""

    def __init__(self, values: Any, lengths_blob: Any = None, evicted_values: Any = None) -> None:
        super().__init__(values, lengths_blob)
        self._adopt({**self.fields, "_evicted_values": _column(evicted_values, np.int64)})
