"""`workspace.C`: the parts of Caffe2's native module that scripts use directly."""

from __future__ import annotations

from typing import Any

from doppio._doppio import cuda_device_count, has_cuda, registered_operators
from doppio.caffe2._definitions import name_of
from doppio.caffe2._objects import Blob, Workspace
from doppio.caffe2._objects import Tensor as TensorCPU
from doppio.caffe2._predictor import Predictor
from doppio.caffe2._storage import Mode, create_db, registered_dbs
from doppio.caffe2.build import build_options

__all__ = [
    "Blob",
    "Mode",
    "Predictor",
    "TensorCPU",
    "Workspace",
    "create_db",
    "delete_net",
    "get_build_options",
    "has_cuda_support",
    "has_fbgemm",
    "has_gpu_support",
    "has_hip_support",
    "has_mkldnn",
    "is_asan",
    "new",
    "num_cuda_devices",
    "read",
    "registered_dbs",
    "registered_operators",
    "use_mkldnn",
    "use_rocm",
    "use_trt",
    "write",
]

use_mkldnn = has_mkldnn = has_hip_support = has_fbgemm = is_asan = use_rocm = use_trt = False
read = Mode.read
write = Mode.write
new = Mode.new
has_gpu_support = has_cuda_support = has_cuda
num_cuda_devices = cuda_device_count


# The functions that `workspace` has under another name.
_IN_WORKSPACE = {
    "benchmark_net": "BenchmarkNet",
    "benchmark_net_once": "BenchmarkNetOnce",
    "blobs": "Blobs",
    "create_blob": "CreateBlob",
    "create_net": "CreateNet",
    "current_workspace": "CurrentWorkspace",
    "deserialize_blob": "DeserializeBlob",
    "feed_blob": "FeedBlob",
    "fetch_blob": "FetchBlob",
    "get_blob_numa_node": "GetBlobNUMANode",
    "get_blob_size_bytes": "GetBlobSizeBytes",
    "get_cuda_peer_access_pattern": "GetGpuPeerAccessPattern",
    "get_cuda_version": "GetCUDAVersion",
    "get_cudnn_version": "GetCuDNNVersion",
    "get_num_numa_nodes": "GetNumNUMANodes",
    "get_operator_cost": "GetOperatorCost",
    "global_init": "GlobalInit",
    "has_blob": "HasBlob",
    "is_numa_enabled": "IsNUMAEnabled",
    "nets": "Nets",
    "reset_blob": "ResetBlob",
    "reset_workspace": "ResetWorkspace",
    "root_folder": "RootFolder",
    "run_net": "RunNet",
    "run_net_once": "RunNetOnce",
    "run_operator_multiple": "RunOperatorMultiple",
    "run_operator_once": "RunOperatorOnce",
    "run_plan": "RunPlan",
    "run_plan_in_background": "RunPlanInBackground",
    "serialize_blob": "SerializeBlob",
    "switch_workspace": "SwitchWorkspace",
    "workspaces": "Workspaces",
}


def __getattr__(name: str) -> Any:
    if name not in _IN_WORKSPACE:
        raise AttributeError(f"doppio's stand-in for Caffe2's native module has no `{name}`")
    # That module imports this one.
    from doppio.caffe2 import workspace

    return getattr(workspace, _IN_WORKSPACE[name])


def __dir__() -> list[str]:
    return sorted([*__all__, *_IN_WORKSPACE])


def get_build_options() -> dict[str, str]:
    """See `build.build_options`."""
    return dict(build_options)


def delete_net(name: object) -> bool:
    """Drops a created net of the current workspace."""
    Workspace.current._native.remove_net(name_of(name))
    return True
