"""Device options."""

from __future__ import annotations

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
