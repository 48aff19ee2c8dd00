"""Runs one operator in a workspace of its own, for the modules that check operators."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Optional

import numpy as np

from doppio.caffe2 import core, workspace
from doppio.caffe2._definitions import name_of
from doppio.caffe2.proto.caffe2_pb2 import DeviceOption, NetDef, OperatorDef
from doppio.caffe2.workspace import Workspace

InputDevices = Optional[Mapping[str, DeviceOption]]


def placed(op: OperatorDef, device: DeviceOption | None) -> OperatorDef:
    """A copy of an operator on a device. It keeps its seed."""
    moved = copy.deepcopy(op)
    if device is not None:
        moved.device_option.device_type = device.device_type
        moved.device_option.device_id = device.device_id
        moved.device_option.MergeFrom(device)
    return moved


@contextmanager
def temp_workspace(name: str | bytes = b"temp_ws") -> Iterator[None]:
    """Switches to a workspace, which is emptied at the end."""
    with workspace.WorkspaceGuard(name_of(name)):
        try:
            yield
        finally:
            workspace.ResetWorkspace()


def feed(target: Workspace, op: OperatorDef, inputs: Sequence[Any], devices: InputDevices) -> None:
    """Feeds an operator's inputs, on `devices` or else where it expects them."""
    places = {**core.InferOpBlobDevicesAsDict(op)[0], **(devices or {})}
    for blob, value in zip(op.input, inputs):
        target.feed_blob(blob, value, places[blob])


def fed(op: OperatorDef, inputs: Sequence[Any], devices: InputDevices = None) -> Workspace:
    """A new workspace with the operator's inputs."""
    scratch = Workspace()
    feed(scratch, op, inputs, devices)
    return scratch


def dense(scratch: Workspace, gradient: Any, like: Any) -> Any:
    """A gradient as an array, whether it is a blob, a `GradientSlice` or nothing."""
    if gradient is not None and not isinstance(gradient, core.GradientSlice):
        return scratch.fetch_blob(gradient)
    total = np.zeros_like(like)
    if gradient is not None:
        np.add.at(total, *map(scratch.fetch_blob, gradient))
    return total


def assert_inferred(ops: Sequence[OperatorDef], inputs: Sequence[Any], done: Workspace) -> None:
    """Asserts that inference foresees the shapes that `ops` have left in `done`.

    `inputs` are those of the first operator. Whatever else they read keeps its value in `done`.
    """
    net = NetDef(op=ops)
    outside = core.get_undefined_blobs(core.get_ssa(net)[0])
    values = {
        **{blob: done.fetch_blob(blob) for blob in outside},
        **dict(zip(ops[0].input, inputs)),
    }
    with temp_workspace("_shape_check"):
        for blob, value in values.items():
            workspace.FeedBlob(blob, value)
        shapes, _ = workspace.InferShapesAndTypes([net], nets_proto=True)
    for blob in {blob for op in ops for blob in op.output}:
        found = list(np.shape(done.fetch_blob(blob)))
        assert shapes.get(blob) == found, f"`{blob}` is {found}, but inferred {shapes.get(blob)}"
