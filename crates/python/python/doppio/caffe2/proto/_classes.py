"""Message classes from a descriptor, on runtimes as old as those that Caffe2 itself ran on."""

from __future__ import annotations

from typing import Any

from google.protobuf import reflection
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper
from google.protobuf.message import Message


def _message_class(descriptor: Any, module: str, docs: dict[str, str]) -> Any:
    nested = {inner.name: _message_class(inner, module, docs) for inner in descriptor.nested_types}
    doc = docs[descriptor.name]
    members = {"DESCRIPTOR": descriptor, "__doc__": doc, "__module__": module, **nested}
    return vars(reflection)["GeneratedProtocolMessageType"](descriptor.name, (Message,), members)


def define(file: Any, namespace: dict[str, Any], docs: dict[str, str]) -> None:
    """Adds the messages, enums and enum values of a file descriptor to a module's namespace."""
    for name, message in file.message_types_by_name.items():
        namespace[name] = _message_class(message, namespace["__name__"], docs)
    for name, enum in file.enum_types_by_name.items():
        namespace[name] = EnumTypeWrapper(enum)
        namespace.update({value.name: value.number for value in enum.values})
