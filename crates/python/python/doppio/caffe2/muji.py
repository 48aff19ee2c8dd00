"""Adds up one blob of each GPU, and gives every GPU the sum."""

from __future__ import annotations

from collections.abc import Sequence

from doppio.caffe2 import core
from doppio.caffe2.proto import caffe2_pb2

__all__ = [
    "Allreduce",
    "Allreduce2",
    "Allreduce4",
    "Allreduce4Group2",
    "Allreduce8",
    "AllreduceFallback",
    "OnCPU",
    "OnGPU",
]


def OnGPU(gpu_id: int) -> caffe2_pb2.DeviceOption:
    """The device option of a GPU."""
    return caffe2_pb2.DeviceOption(device_type=caffe2_pb2.CUDA, device_id=gpu_id)


def OnCPU() -> caffe2_pb2.DeviceOption:
    """The device option of the CPU."""
    return caffe2_pb2.DeviceOption(device_type=caffe2_pb2.CPU)


def Allreduce(
    net: core.Net,
    blobs: Sequence[str | core.BlobReference],
    reduced_affix: str = "_reduced",
    gpu_indices: Sequence[int] | None = None,
) -> list[core.BlobReference]:
    """Adds operators that write the sum of `blobs` beside each, under its name and the affix.

    The blobs are on GPUs 0, 1 and so on, unless `gpu_indices` says otherwise. They are copied to
    the first one's GPU and added there, so no GPU needs access to the memory of another.
    """
    gpus = range(len(blobs)) if gpu_indices is None else gpu_indices
    if len(gpus) != len(blobs):
        raise RuntimeError(f"{len(blobs)} blobs need as many `gpu_indices`, not {len(gpus)}")
    # References are exempt from the current name scope.
    sources = [core.BlobReference(str(blob), net) for blob in blobs]
    sums = [source + reduced_affix for source in sources]
    total = sums[0]
    home = OnGPU(gpus[0])
    if reduced_affix:
        net.Copy(sources[0], total, device_option=home)
    for source in sources[1:]:
        term = net.Copy(source, total + "_temp_copy", device_option=home)
        net.Add([term, total], total, device_option=home)
    for result, gpu in zip(sums[1:], gpus[1:]):
        net.Copy(total, result, device_option=OnGPU(gpu))
    return sums


# Caffe2 has a variant for each way in which GPUs may be linked. One serves for all.
Allreduce2 = Allreduce4 = Allreduce4Group2 = Allreduce8 = AllreduceFallback = Allreduce
