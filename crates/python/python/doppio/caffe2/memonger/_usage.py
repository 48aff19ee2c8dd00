"""How much memory nets and their blobs take."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from doppio.caffe2 import core, workspace
from doppio.caffe2.memonger._grouping import Group, compute_ranges
from doppio.caffe2.proto.caffe2_pb2 import DeviceOption, NetDef, TensorProto
from doppio.caffe2.schema._records import NUMPY_TYPES

_ELEMENT_BYTES = {data_type: np.dtype(kind).itemsize for data_type, kind in NUMPY_TYPES.items()}


class Statistics(NamedTuple):
    """The bytes that some blobs take, without sharing and with it."""

    baseline_nbytes: int
    optimized_nbytes: int


def estimate_memory_usage(
    protos: Iterable[NetDef],
    shapes: Mapping[str, Sequence[int]],
    types: Mapping[str, int],
    devicescope: DeviceOption,
) -> tuple[int, int, dict[str, int]]:
    """The bytes that nets allocate on a device: in all, at most at once, and by operator type.

    A blob whose shape or type is not given counts for nothing.
    """
    held: dict[str, int] = {}
    by_type: defaultdict[str, int] = defaultdict(int)
    peak = 0
    for op in (op for proto in protos for op in proto.op):
        for blob in op.output:
            if op.type in ("Free", "Alias"):
                held.pop(blob, None)
            elif op.device_option == devicescope and blob not in held:
                element = _ELEMENT_BYTES.get(types.get(blob, TensorProto.UNDEFINED), 0)
                held[blob] = element * math.prod(shapes.get(blob, [0]))
                by_type[op.type] += held[blob]
        peak = max(peak, sum(held.values()))
    return sum(by_type.values()), peak, by_type


def blob_nbytes(blob: str | core.BlobReference) -> int:
    """The size of a tensor of the current workspace, or 0 for any other name."""
    try:
        value = workspace.FetchBlob(blob)
    except RuntimeError:
        return 0
    return value.nbytes if isinstance(value, np.ndarray) else 0


def collect_blob_sizes(net: NetDef) -> dict[str, int]:
    """The present size of each blob of a net."""
    return {blob: blob_nbytes(blob) for blob in compute_ranges(net.op)}


def compute_statistics(assignments: Iterable[Group]) -> Statistics:
    """What sharing saves, by the present sizes of the blobs."""
    sizes = [[blob_nbytes(blob) for blob, _ in group] for group in assignments]
    return Statistics(sum(map(sum, sizes)), sum(map(max, sizes)))
