"""`workspace.C`: the parts of Caffe2's native module that scripts use directly."""

from __future__ import annotations

from doppio._doppio import cuda_device_count, has_cuda, registered_operators
from doppio.caffe2._objects import Blob, Workspace
from doppio.caffe2._objects import Tensor as TensorCPU
from doppio.caffe2._storage import Mode, create_db, registered_dbs

__all__ = [
    "Blob",
    "Mode",
    "TensorCPU",
    "Workspace",
    "benchmark_net",
    "create_db",
    "has_cuda_support",
    "has_gpu_support",
    "has_hip_support",
    "has_mkldnn",
    "num_cuda_devices",
    "registered_dbs",
    "registered_operators",
    "use_mkldnn",
]

use_mkldnn = has_mkldnn = has_hip_support = False
has_gpu_support = has_cuda_support = has_cuda
num_cuda_devices = cuda_device_count


def benchmark_net(
    name: object, warmup_runs: int, main_runs: int, run_individual: bool
) -> list[float]:
    """See `workspace.BenchmarkNet`."""
    # That module imports this one.
    from doppio.caffe2.workspace import BenchmarkNet

    return BenchmarkNet(name, warmup_runs, main_runs, run_individual)
