"""Names of blobs, and how scopes apply to them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Union

from doppio.caffe2 import scope
from doppio.caffe2._definitions import name_of

if TYPE_CHECKING:
    from doppio.caffe2.core._net import Net


class BlobReference:
    """A blob's full name, which no name scope changes. It equals and hashes as that string.

    If it comes from a net, `blob.Relu([], "y")` adds an operator to that net with it as the first
    input.
    """

    def __init__(self, name: object, net: Net | None = None) -> None:
        self._name = name_of(name)
        self._from_net = net
        self.meta: dict[str, Any] = {}

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f'BlobReference("{self._name}")'

    def __hash__(self) -> int:
        return hash(self._name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, (str, bytes, BlobReference)) and self._name == name_of(other)

    def __add__(self, suffix: str) -> BlobReference:
        return BlobReference(self._name + suffix, self._from_net)

    def __radd__(self, prefix: str) -> BlobReference:
        return BlobReference(prefix + self._name, self._from_net)

    def Net(self) -> Net | None:
        """The net that it came from."""
        return self._from_net

    def GetNameScope(self) -> str:
        """The name up to and including its last slash."""
        return self._name[: self._name.rfind("/") + 1]

    def GetUnscopedName(self) -> str:
        """The name after its last slash."""
        return self._name.rpartition("/")[2]

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        if self._from_net is None:
            raise AttributeError(f"blob `{self}` is from no net; call `{op_type}` on a net")
        add = self._from_net.__getattr__(op_type)

        def add_with_self(inputs: Blobs | None = None, *args: Any, **kwargs: Any) -> Any:
            return add([self, *references(inputs or [])], *args, **kwargs)

        return add_with_self


BlobName = Union[str, bytes, BlobReference]
Blobs = Union[BlobName, Iterable[BlobName]]


def ScopedName(name: str | bytes) -> str:
    """`name` within the current name scope."""
    return scope.CurrentNameScope() + name_of(name)


def ScopedBlobReference(name: BlobName, net: Net | None = None) -> BlobReference:
    """A reference to `name` within the current name scope."""
    return BlobReference(ScopedName(name_of(name)), net)


def references(blobs: Blobs) -> list[BlobReference]:
    """One blob or several as a list, with strings put in the current name scope."""
    listed: Iterable[object] = [blobs] if isinstance(blobs, (str, bytes, BlobReference)) else blobs
    found = []
    for blob in listed:
        if not isinstance(blob, (str, bytes, BlobReference)):
            raise TypeError(f"expected a blob or its name, found {blob!r}")
        found.append(blob if isinstance(blob, BlobReference) else ScopedBlobReference(blob))
    return found


def output_to_list(op_output: BlobReference | Iterable[BlobReference]) -> list[BlobReference]:
    """What adding an operator returned, as a list even if it has one output."""
    return [op_output] if isinstance(op_output, BlobReference) else list(op_output)
