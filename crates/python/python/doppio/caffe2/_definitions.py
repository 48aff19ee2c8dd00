"""Definitions as bytes and as messages, and the names of blobs and nets."""

from __future__ import annotations

from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message

from doppio.caffe2.proto.caffe2_pb2 import NetDef

_M = TypeVar("_M", bound=Message)


def message_of(definition: Any) -> Any:
    """The protobuf message of a `core` object; anything else is returned as it is."""
    return definition.Proto() if hasattr(definition, "Proto") else definition


def serialized(definition: object, /) -> bytes:
    """A definition as bytes, from a message, a `core` object, or binary or text already."""
    if isinstance(definition, (bytes, bytearray, memoryview)):
        return bytes(definition)
    if isinstance(definition, str):
        return definition.encode()
    message = message_of(definition)
    if not isinstance(message, Message):
        raise TypeError(f"expected a definition or its bytes, found {type(definition).__name__}")
    return message.SerializeToString()


def parsed(cls: type[_M], data: bytes) -> _M:
    """The message that all of `data` encodes."""
    message = cls()
    # Version 3 of protobuf only warns when it stops at a byte that it cannot read.
    if message.MergeFromString(data) != len(data):
        raise DecodeError(f"these bytes are no {cls.__name__}")
    return message


def name_of(named: object, /) -> str:
    """The name of a blob or a net, from the thing itself or from its name as bytes."""
    if isinstance(named, str):
        return named
    if isinstance(named, bytes):
        return named.decode()
    return named.name if isinstance(named, NetDef) else str(named)
