"""A trained net as the pair of files that a predictor loads."""

from __future__ import annotations

from collections.abc import Iterable
from types import ModuleType

from doppio.caffe2._definitions import name_of, serialized
from doppio.caffe2._objects import Workspace
from doppio.caffe2.proto.caffe2_pb2 import DeviceOption, NetDef

__all__ = ["Export", "add_tensor"]


def Export(
    workspace: ModuleType | Workspace, net: object, params: Iterable[object]
) -> tuple[NetDef, NetDef]:
    """An init net that holds the present values of `params`, and `net` as a predict net.

    `workspace` is a `Workspace`, or the module `doppio.workspace` for the current one.
    """
    source = workspace if isinstance(workspace, Workspace) else Workspace.current
    init, predict = source._native.export(serialized(net), [*map(name_of, params)])
    return NetDef.FromString(init), NetDef.FromString(predict)


def add_tensor(net: NetDef, name: object, blob: object) -> None:
    """Appends to an init net the operator that fills the blob called `name` with an array."""
    scratch = Workspace()
    scratch.feed_blob(name, blob, DeviceOption())
    init, _ = Export(scratch, NetDef(), [name])
    net.op.extend(init.op)
