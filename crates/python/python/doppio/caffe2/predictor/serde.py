"""Messages to and from bytes."""

from __future__ import annotations

from typing import TypeVar

from google.protobuf.message import Message

from doppio.caffe2._definitions import parsed

__all__ = ["deserialize_protobuf_struct", "serialize_protobuf_struct"]

_M = TypeVar("_M", bound=Message)


def serialize_protobuf_struct(protobuf_struct: Message) -> bytes:
    """A message in binary."""
    return protobuf_struct.SerializeToString()


def deserialize_protobuf_struct(serialized_protobuf: bytes, struct_type: type[_M]) -> _M:
    """The message of that type that the bytes hold."""
    return parsed(struct_type, serialized_protobuf)
