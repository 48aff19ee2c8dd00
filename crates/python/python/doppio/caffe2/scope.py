"""Per-thread defaults for the names and devices of new blobs and operators."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from doppio.caffe2.proto.caffe2_pb2 import DeviceOption

__all__ = [
    "CurrentDeviceScope",
    "CurrentNameScope",
    "DeviceScope",
    "EmptyDeviceScope",
    "EmptyNameScope",
    "NameScope",
]

_NAMESCOPE_SEPARATOR = "/"


class _Scopes(threading.local):
    name: str = ""
    device: DeviceOption | None = None


_scopes = _Scopes()


@contextmanager
def _replaced(kind: str, value: object) -> Iterator[None]:
    outer = getattr(_scopes, kind)
    setattr(_scopes, kind, value)
    try:
        yield
    finally:
        setattr(_scopes, kind, outer)


def _as_prefix(name: str) -> str:
    """What the blobs of a name scope start with. Its name may have the slash already."""
    return name and name.removesuffix(_NAMESCOPE_SEPARATOR) + _NAMESCOPE_SEPARATOR


def CurrentNameScope() -> str:
    """The prefix of new blob names: empty, or ending in a slash."""
    return _scopes.name


def CurrentDeviceScope() -> DeviceOption | None:
    """The device of new operators and fed blobs, if a scope sets one."""
    return _scopes.device


@contextmanager
def NameScope(prefix: str | None, reset: bool = False) -> Iterator[None]:
    """Puts `prefix/` before blob names given as strings; `reset` drops the outer prefixes."""
    inner = prefix + _NAMESCOPE_SEPARATOR if prefix else ""
    with _replaced("name", inner if reset else _scopes.name + inner):
        yield


@contextmanager
def DeviceScope(scope: DeviceOption | None, node_name: str | None = None) -> Iterator[None]:
    """Places new operators on a device. The node name and extra info of outer scopes carry over."""
    if not scope and not node_name:
        raise ValueError("DeviceScope needs a device option or a node name")
    device = DeviceOption()
    if outer := _scopes.device:
        device.extra_info.extend(outer.extra_info)
        if outer.HasField("node_name"):
            device.node_name = outer.node_name
    if scope:
        device.MergeFrom(scope)
    if node_name:
        device.node_name = node_name
    device.extra_info.sort()
    with _replaced("device", device):
        yield


def EmptyNameScope() -> AbstractContextManager[None]:
    """Suspends all name scopes."""
    return _replaced("name", "")


def EmptyDeviceScope() -> AbstractContextManager[None]:
    """Suspends all device scopes."""
    return _replaced("device", None)
