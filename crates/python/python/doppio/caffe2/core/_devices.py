"""Device options."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import TYPE_CHECKING

from doppio.caffe2.proto import caffe2_pb2

if TYPE_CHECKING:
    from doppio.caffe2.core._net import Net


def DeviceOption(
    device_type: int,
    device_id: int = 0,
    random_seed: int | None = None,
    node_name: str | None = None,
    numa_node_id: int | None = None,
    extra_info: Iterable[str] | None = None,
) -> caffe2_pb2.DeviceOption:
    """The message that places an operator, such as `DeviceOption(caffe2_pb2.CUDA, 1)`."""
    return caffe2_pb2.DeviceOption(
        device_type=device_type,
        device_id=device_id,
        random_seed=random_seed,
        node_name=node_name,
        numa_node_id=numa_node_id,
        extra_info=extra_info,
    )


def IsGPUDeviceType(device_type: int) -> bool:
    """Whether a device type is CUDA or HIP."""
    return device_type in (caffe2_pb2.CUDA, caffe2_pb2.HIP)


def device_option_equal(
    opt1: caffe2_pb2.DeviceOption | None,
    opt2: caffe2_pb2.DeviceOption | None,
    ignore_node_name: bool = True,
    ignore_random_seed: bool = True,
) -> bool:
    """Whether two options name one device. The CPU's device number does not count."""

    def identity(option: caffe2_pb2.DeviceOption | None) -> object:
        return option and (
            option.device_type,
            option.device_type != caffe2_pb2.CPU and option.device_id,
            ignore_node_name or option.node_name,
            ignore_random_seed or option.random_seed,
        )

    return identity(opt1) == identity(opt2)


def InferBlobDevices(net: Net) -> dict[str, caffe2_pb2.DeviceOption]:
    """For each blob that a net writes, the device option of its last writer."""
    return {blob: op.device_option for op in net.Proto().op for blob in op.output}


# The positions of the inputs and of the outputs that are on the CPU wherever the operator is.
_ON_CPU: dict[str, tuple[list[int], list[int]]] = {
    "Adam": ([5], []),
    "AtomicIter": ([0, 1], [0]),
    "Concat": ([], [1]),
    "CopyCPUToGPU": ([0], []),
    "CopyFromCPUInput": ([0], []),
    "CopyGPUToCPU": ([], [0]),
    "EnsureCPUOutput": ([], [0]),
    "Iter": ([0], [0]),
    "LearningRate": ([0], []),
    "SparseAdam": ([6], []),
    "Split": ([1], []),
    "SplitByLengths": ([1], []),
}

Devices = list[caffe2_pb2.DeviceOption]


def InferOpDeviceAsBlobDevices(op: caffe2_pb2.OperatorDef) -> tuple[Devices, Devices]:
    """The operator's own device, once for each input and once for each output."""
    devices = [copy.deepcopy(op.device_option) for _ in (*op.input, *op.output)]
    return devices[: len(op.input)], devices[len(op.input) :]


def InferOpBlobDevices(op: caffe2_pb2.OperatorDef) -> tuple[Devices, Devices]:
    """The devices of an operator's inputs and of its outputs."""
    sides = InferOpDeviceAsBlobDevices(op)
    for devices, positions in zip(sides, _ON_CPU.get(op.type, ())):
        for position, device in enumerate(devices):
            if position in positions:
                device.Clear()
    return sides


def InferOpBlobDevicesAsDict(
    op: caffe2_pb2.OperatorDef,
) -> tuple[dict[str, caffe2_pb2.DeviceOption], dict[str, caffe2_pb2.DeviceOption]]:
    """`InferOpBlobDevices`, by blob."""
    reads, writes = InferOpBlobDevices(op)
    return dict(zip(op.input, reads)), dict(zip(op.output, writes))
