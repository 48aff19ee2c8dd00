"""What `workspace` says about the machine."""

from __future__ import annotations

from typing import Any

import numpy as np

from doppio import _doppio


def NumGpuDevices() -> int:
    """The number of CUDA devices that this build can use."""
    return _doppio.cuda_device_count()


NumCudaDevices = NumGpuDevices


def GetGpuPeerAccessPattern() -> Any:
    """A matrix of which GPU may read which one's memory. Each may read only its own."""
    return np.eye(NumGpuDevices(), dtype=bool)


def GetCuDNNVersion() -> int:
    """Zero, as doppio is not linked to cuDNN."""
    return 0


def GetCUDAVersion() -> int:
    """Zero, as doppio is not linked to CUDA's runtime library."""
    return 0


def IsNUMAEnabled() -> bool:
    """False, as doppio does not bind memory to NUMA nodes."""
    return False


def GetNumNUMANodes() -> int:
    """-1, which means that NUMA is off."""
    return -1


def GetBlobNUMANode(blob_name: object) -> int:
    """-1, which means that NUMA is off."""
    return -1
