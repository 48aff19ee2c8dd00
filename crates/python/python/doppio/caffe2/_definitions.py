"""The forms in which names and definitions reach the native module."""

from __future__ import annotations

from typing import Any

from google.protobuf.message import Message

from doppio.caffe2.proto.caffe2_pb2 import NetDef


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


def name_of(named: object, /) -> str:
    """The name of a blob or a net, from the thing itself or from its name as bytes."""
    if isinstance(named, str):
        return named
    if isinstance(named, bytes):
        return named.decode()
    return named.name if isinstance(named, NetDef) else str(named)
