"""Adding the copies that a net needs when its operators are on several devices."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from doppio.caffe2 import scope
from doppio.caffe2.core._blobs import BlobReference
from doppio.caffe2.core._devices import (
    InferOpBlobDevices,
    InferOpDeviceAsBlobDevices,
    IsGPUDeviceType,
)
from doppio.caffe2.core._net import Net
from doppio.caffe2.proto.caffe2_pb2 import DeviceOption, OperatorDef

Placement = dict[str, DeviceOption]


class RemapEntry(NamedTuple):
    """A blob, and the `cpu` or `gpu_N` that holds a copy of it."""

    blob: str
    device: str


def _memory(device: DeviceOption) -> str:
    return f"gpu_{device.device_id}" if IsGPUDeviceType(device.device_type) else "cpu"


def device_equal(src: DeviceOption, dst: DeviceOption) -> bool:
    """Whether two options have the same device type and number."""
    return (src.device_type, src.device_id) == (dst.device_type, dst.device_id)


def copy_func_between_devices(src: DeviceOption, dst: DeviceOption) -> Callable[..., Any] | None:
    """`add(net, blob, copy)`, which adds the copy; or `None` if the two share their memory."""
    if _memory(src) == _memory(dst):
        return None
    if _memory(dst) == "cpu":
        op_type, device = "CopyGPUToCPU", src
    else:
        op_type, device = "CopyCPUToGPU" if _memory(src) == "cpu" else "Copy", dst

    def add(net: Net, *args: Any, **kwargs: Any) -> Any:
        with scope.DeviceScope(device):
            return getattr(net, op_type)(*args, **kwargs)

    return add


def remap_input(op: OperatorDef, blob_name_remapping: Mapping[str, str]) -> None:
    """Renames an operator's inputs."""
    op.input[:] = [blob_name_remapping.get(blob, blob) for blob in op.input]


def InjectCrossDeviceCopies(
    net: Net,
    blob_to_device: Placement | None = None,
    blob_remap: dict[RemapEntry, str] | None = None,
    placeHolderOps: Collection[str] | None = None,
) -> tuple[Net, Placement]:
    """A net in which each operator reads blobs of its own device, and the device of every blob.

    `blob_to_device` places the external inputs, which are otherwise on the CPU. `blob_remap` has
    the copies that exist already. Both are updated. A copy serves until its blob is written again.
    Operators of the types in `placeHolderOps` have all their blobs on their own device.
    """
    placed = {} if blob_to_device is None else blob_to_device
    copies = {} if blob_remap is None else blob_remap
    result = net.Clone(f"{net}_cross_device", op_id_mask=[])

    def local(blob: str, device: DeviceOption) -> str:
        add_copy = copy_func_between_devices(placed.setdefault(blob, DeviceOption()), device)
        if add_copy is None:
            return blob
        entry = RemapEntry(blob, _memory(device))
        if entry not in copies:
            copies[entry] = f"{blob}_{entry.device}"
            placed[copies[entry]] = copy.deepcopy(device)
            add_copy(result, BlobReference(blob), BlobReference(copies[entry]))
        elif not result.BlobIsDefined(copies[entry]):
            result.AddExternalInput(copies[entry])
        return copies[entry]

    for op in copy.deepcopy(net.Proto()).op:
        probe = copy.deepcopy(op)
        if not op.HasField("device_option"):
            probe.device_option.CopyFrom(net.Proto().device_option)
        infer = (
            InferOpDeviceAsBlobDevices if op.type in (placeHolderOps or ()) else InferOpBlobDevices
        )
        reads, writes = infer(probe)
        op.input[:] = [*map(local, probe.input, reads)]
        for blob, device in zip(op.output, writes):
            if blob in probe.input and blob not in op.input:
                raise RuntimeError(
                    f"{op.type} on {_memory(device)} cannot update `{blob}` in place, "
                    f"as that is on {_memory(placed[blob])}"
                )
            placed[blob] = device
            for stale in [entry for entry in copies if entry.blob == blob]:
                del copies[stale]
        result.extend_ops([op])
    return result, placed


def InjectDeviceCopiesAmongNets(
    nets: Iterable[Net], blob_to_device_init: Mapping[str, DeviceOption] | None = None
) -> tuple[list[Net], Placement]:
    """`InjectCrossDeviceCopies` for nets that run one after the other."""
    placed = dict(blob_to_device_init or {})
    # A later net may run many times, so it makes its own copies and never trusts an earlier one's.
    return [InjectCrossDeviceCopies(net, placed)[0] for net in nets], placed


def InjectDeviceCopiesAmongNetsWithoutB2D(
    nets: Iterable[Net], blob_to_device_init: Mapping[str, DeviceOption] | None = None
) -> list[Net]:
    """Only the nets of `InjectDeviceCopiesAmongNets`."""
    return InjectDeviceCopiesAmongNets(nets, blob_to_device_init)[0]
