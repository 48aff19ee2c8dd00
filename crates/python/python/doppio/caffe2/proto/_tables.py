"""Descriptors of the small message files that only Python uses, from tables of their fields."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

from doppio.caffe2.proto import caffe2_pb2

OPTIONAL = FieldDescriptorProto.LABEL_OPTIONAL
REQUIRED = FieldDescriptorProto.LABEL_REQUIRED
REPEATED = FieldDescriptorProto.LABEL_REPEATED


class Field(NamedTuple):
    """A string, unless it names a message type."""

    label: FieldDescriptorProto.Label.ValueType
    name: str
    message: str | None = None
    default: str | None = None


def describe(name: str, messages: Mapping[str, Sequence[Field]]) -> Any:
    """Adds a file to the pool of `caffe2_pb2`. Each message's fields are numbered from 1."""
    base: Any = caffe2_pb2.DESCRIPTOR
    file = FileDescriptorProto(
        name=f"doppio/proto/{name}", package=base.package, dependency=[base.name]
    )
    for message, fields in messages.items():
        described = file.message_type.add(name=message)
        for number, field in enumerate(fields, 1):
            added = described.field.add(name=field.name, number=number, label=field.label)
            added.type = added.TYPE_MESSAGE if field.message else added.TYPE_STRING
            if field.message:
                added.type_name = f".{base.package}.{field.message}"
            if field.default:
                added.default_value = field.default
    return base.pool.AddSerializedFile(file.SerializeToString())
