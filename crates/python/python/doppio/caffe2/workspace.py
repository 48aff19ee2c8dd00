"""Blobs, nets and plans in the current workspace, with Caffe2's names.

Wherever a definition is taken, it may be a protobuf message, a `core` object or bytes. Nets and
plans run without the GIL. Failures raise `RuntimeError`.
"""

from __future__ import annotations

import importlib
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from doppio import _doppio
from doppio.caffe2 import _c_api, scope
from doppio.caffe2._cost import GetOperatorCost
from doppio.caffe2._definitions import name_of, parsed, serialized
from doppio.caffe2._flags import GlobalInit
from doppio.caffe2._hardware import (
    GetBlobNUMANode,
    GetCUDAVersion,
    GetCuDNNVersion,
    GetGpuPeerAccessPattern,
    GetNumNUMANodes,
    IsNUMAEnabled,
    NumCudaDevices,
    NumGpuDevices,
)
from doppio.caffe2._net_tools import ApplyTransform, ApplyTransformIfFaster, FillRandomNetworkInputs
from doppio.caffe2._objects import Int8Tensor, Workspace, serialized_plan
from doppio.caffe2._observers import run_observed
from doppio.caffe2._predictor import Predictor
from doppio.caffe2._shapes import InferShapesAndTypes
from doppio.caffe2.proto import caffe2_pb2

__all__ = [
    "ApplyTransform",
    "ApplyTransformIfFaster",
    "BackgroundPlan",
    "BenchmarkNet",
    "BenchmarkNetOnce",
    "Blobs",
    "C",
    "ClearGlobalNetObserver",
    "CreateBlob",
    "CreateNet",
    "CurrentWorkspace",
    "DeserializeBlob",
    "FeedBlob",
    "FeedImmediate",
    "FetchBlob",
    "FetchBlobs",
    "FetchImmediate",
    "FetchInt8Blob",
    "FetchInt8BlobRealVal",
    "FetchTorch",
    "FillRandomNetworkInputs",
    "GetBlobNUMANode",
    "GetBlobSizeBytes",
    "GetCUDAVersion",
    "GetCuDNNVersion",
    "GetGpuPeerAccessPattern",
    "GetNameScope",
    "GetNetName",
    "GetNumNUMANodes",
    "GetOperatorCost",
    "GlobalInit",
    "GpuDeviceType",
    "HasBlob",
    "ImmediateBlobs",
    "InferShapesAndTypes",
    "Int8Tensor",
    "IsImmediate",
    "IsNUMAEnabled",
    "Nets",
    "NumCudaDevices",
    "NumGpuDevices",
    "Predictor",
    "RegisteredOperators",
    "ResetBlob",
    "ResetWorkspace",
    "RootFolder",
    "RunNet",
    "RunNetOnce",
    "RunOperatorImmediate",
    "RunOperatorMultiple",
    "RunOperatorOnce",
    "RunOperatorsOnce",
    "RunPlan",
    "RunPlanInBackground",
    "SerializeBlob",
    "StartImmediate",
    "StopImmediate",
    "StringifyBlobName",
    "StringifyNetName",
    "StringifyProto",
    "SwitchWorkspace",
    "Workspace",
    "WorkspaceGuard",
    "Workspaces",
    "blobs",
    "has_cuda_support",
    "has_fbgemm",
    "has_gpu_support",
    "has_hip_support",
    "is_asan",
]

C = _c_api

GpuDeviceType = caffe2_pb2.CUDA
has_gpu_support = has_cuda_support = _doppio.has_cuda
has_hip_support = has_fbgemm = is_asan = False

RegisteredOperators = _doppio.registered_operators
StringifyProto = serialized
StringifyBlobName = StringifyNetName = GetNetName = name_of
GetNameScope = scope.CurrentNameScope

_current_name = "default"
Workspace.current = Workspace()
_workspaces = {_current_name: Workspace.current}


def Workspaces() -> list[str]:
    """The names of the workspaces that can be switched to."""
    return sorted(_workspaces)


def CurrentWorkspace() -> str:
    """The name of the current workspace."""
    return _current_name


def SwitchWorkspace(name: str, create_if_missing: bool = False) -> None:
    """Makes another workspace the current one, for all threads."""
    global _current_name
    if name not in _workspaces:
        if not create_if_missing:
            raise RuntimeError(f"workspace `{name}` does not exist; these do: {Workspaces()}")
        _workspaces[name] = Workspace()
    _current_name, Workspace.current = name, _workspaces[name]


@contextmanager
def WorkspaceGuard(workspace_name: str) -> Iterator[None]:
    """Switches to a workspace, made if need be, and back again."""
    outer = _current_name
    SwitchWorkspace(workspace_name, True)
    try:
        yield
    finally:
        SwitchWorkspace(outer)


def RootFolder() -> str:
    """The folder that operators' relative paths start from."""
    return Workspace.current._native.root_folder()


def ResetWorkspace(root_folder: str | os.PathLike[str] | None = None) -> bool:
    """Replaces the current workspace with an empty one."""
    if root_folder is not None:
        os.makedirs(root_folder, exist_ok=True)
    Workspace.current = Workspace(root_folder=root_folder or RootFolder())
    _workspaces[_current_name] = Workspace.current
    return True


def Blobs() -> list[str]:
    """The names of all blobs, sorted."""
    return Workspace.current._native.blobs()


def HasBlob(name: object) -> bool:
    """Whether a blob called `name` exists."""
    return Workspace.current.has_blob(name)


def CreateBlob(name: object) -> bool:
    """Makes an empty blob, unless one of that name exists."""
    Workspace.current.create_blob(name)
    return True


def ResetBlob(name: object) -> None:
    """Empties a blob, freeing its memory."""
    Workspace.current._native.blob(name_of(name)).clear()


def FeedBlob(name: object, arr: object, device_option: object = None) -> bool:
    """Stores a copy of an array, a `Sequence` or bytes; or stores a `FeedQueue` itself."""
    return Workspace.current.feed_blob(name, arr, device_option)


def FetchBlob(name: object) -> Any:
    """A copy of a blob's array or bytes, or else a description of what it holds."""
    return Workspace.current.fetch_blob(name)


def FetchBlobs(names: Iterable[object]) -> list[Any]:
    """`FetchBlob` for each name."""
    return [FetchBlob(name) for name in names]


def FetchTorch(name: object) -> Any:
    """A copy of a blob's array, as a tensor of PyTorch."""
    return importlib.import_module("torch").from_numpy(FetchBlob(name))


def FetchInt8Blob(name: object) -> Int8Tensor:
    """A copy of the quantized tensor that an `Int8*` operator wrote."""
    return Workspace.current.fetch_int8_blob(name)


def FetchInt8BlobRealVal(name: object) -> Any:
    """The `float32` array that a quantized tensor stands for."""
    data, scale, zero_point = FetchInt8Blob(name)
    return (data.astype("int32") - zero_point).astype("float32") * scale


def GetBlobSizeBytes(name: object) -> int:
    """The size of a tensor's elements, or zero if the blob holds something else."""
    return Workspace.current._native.blob(name_of(name)).size_bytes() or 0


def SerializeBlob(name: object) -> bytes:
    """A blob as a serialized `BlobProto`."""
    return Workspace.current._native.blob(name_of(name)).serialize(name_of(name))


def DeserializeBlob(name: object, content: bytes) -> None:
    """Stores the contents of a serialized `BlobProto` in the blob called `name`."""
    Workspace.current.create_blob(name).deserialize(content)


class _Blobs:
    """The current workspace as a mapping that feeds and fetches."""

    __getitem__ = staticmethod(FetchBlob)
    __setitem__ = staticmethod(FeedBlob)
    __contains__ = staticmethod(HasBlob)

    def __len__(self) -> int:
        return len(Blobs())

    def __iter__(self) -> Iterator[str]:
        return iter(Blobs())


blobs = _Blobs()


def RunOperatorOnce(operator: object) -> bool:
    """Creates an operator, runs it and drops it."""
    Workspace.current._native.run_operator_once(serialized(operator))
    return True


def RunOperatorMultiple(operator: object, num_runs: int) -> bool:
    """Creates an operator, runs it `num_runs` times and drops it."""
    op = parsed(caffe2_pb2.OperatorDef, serialized(operator))
    net = caffe2_pb2.NetDef(name="repeated operator", op=[op])
    step = caffe2_pb2.ExecutionStep(name=net.name, network=[net.name], num_iter=num_runs)
    return RunPlan(caffe2_pb2.PlanDef(network=[net], execution_step=[step]))


def RunOperatorsOnce(operators: Iterable[object]) -> bool:
    """`RunOperatorOnce` for each operator."""
    return all(map(RunOperatorOnce, operators))


def RunNetOnce(net: object) -> bool:
    """Creates a net, runs it and drops it."""
    Workspace.current._native.run_net_once(serialized(net))
    return True


def CreateNet(
    net: object, overwrite: bool = False, input_blobs: Iterable[object] | None = None
) -> bool:
    """Creates a net for `RunNet`. Its inputs must exist, or be listed in `input_blobs`."""
    for name in input_blobs or ():
        CreateBlob(name)
    created = Workspace.current._native.create_net(serialized(net), overwrite)
    Workspace.current._observers.pop(created, None)
    return True


def Nets() -> list[str]:
    """The names of the created nets, sorted."""
    return Workspace.current._native.nets()


def RunNet(name: object, num_iter: int = 1, allow_fail: bool = False) -> bool:
    """Runs a created net `num_iter` times. With `allow_fail`, a failure returns False."""
    current = Workspace.current
    net = name_of(name)
    try:
        if current._observers.get(net):
            run_observed(current._native, net, num_iter, current._observers[net])
        else:
            current._native.run_net(net, num_iter)
    except RuntimeError:
        if allow_fail and net in Nets():
            return False
        raise
    return True


def ClearGlobalNetObserver() -> None:
    """Does nothing, as an observer always belongs to one net."""


def BenchmarkNet(
    name: object, warmup_runs: int, main_runs: int, run_individual: bool
) -> list[float]:
    """Times a created net, and prints and returns its milliseconds a run.

    With `run_individual`, further runs are profiled, and each operator's milliseconds follow.
    """
    if main_runs < 1:
        raise ValueError(f"main_runs must be positive, found {main_runs}")
    RunNet(name, warmup_runs)
    start = time.perf_counter()
    RunNet(name, main_runs)
    seconds = [time.perf_counter() - start]
    print(f"{name_of(name)}: {1000 * seconds[0] / main_runs:.4f} ms a run, over {main_runs} runs")
    if run_individual:
        by_operator, tables = Workspace.current._native.profile_net(name_of(name), main_runs)
        seconds += by_operator
        print(tables)
    return [1000 * total / main_runs for total in seconds]


def BenchmarkNetOnce(name: object) -> float:
    """The microseconds of one run of a created net."""
    start = time.perf_counter()
    RunNet(name)
    return 1e6 * (time.perf_counter() - start)


def RunPlan(plan_or_step: object) -> bool:
    """Runs a plan, or one execution step, to its end or its first error."""
    Workspace.current._native.run_plan(serialized_plan(plan_or_step))
    return True


class BackgroundPlan:
    """A plan that runs on a thread of its own, which does not keep the process alive."""

    def __init__(self, workspace: Workspace, plan: bytes) -> None:
        self._error: BaseException | None = None
        self._pid = os.getpid()
        self._thread = threading.Thread(target=self._run, args=(workspace, plan), daemon=True)
        self._thread.start()

    def _run(self, workspace: Workspace, plan: bytes) -> None:
        try:
            workspace._native.run_plan(plan)
        except BaseException as error:
            self._error = error

    def is_done(self) -> bool:
        """Whether it has ended."""
        if self._pid != os.getpid():
            raise RuntimeError(
                "this plan runs in the parent process and cannot be awaited after a fork"
            )
        return not self._thread.is_alive()

    def is_succeeded(self) -> bool:
        """Whether it has ended without an error."""
        return self.is_done() and self._error is None

    def wait(self, timeout: float | None = None) -> bool:
        """Waits for the end and raises the plan's error, if any. False means that time ran out."""
        if not self.is_done():
            self._thread.join(timeout)
        if self._error is not None:
            raise self._error
        return self.is_done()


def RunPlanInBackground(plan_or_step: object) -> BackgroundPlan:
    """Starts a plan in the current workspace, and returns at once."""
    return BackgroundPlan(Workspace.current, serialized_plan(plan_or_step))


_IMMEDIATE = "_immediate"
_immediate_root_folder = ""


def IsImmediate() -> bool:
    """Whether `StartImmediate` is in effect."""
    return bool(_immediate_root_folder)


def StartImmediate(i_know: bool = False) -> None:
    """For debugging: runs each operator as it is defined, in a workspace apart."""
    global _immediate_root_folder
    StopImmediate()
    _immediate_root_folder = tempfile.mkdtemp()
    with WorkspaceGuard(_IMMEDIATE):
        ResetWorkspace(_immediate_root_folder)


def StopImmediate() -> None:
    """Ends immediate mode, and deletes its blobs and files."""
    global _immediate_root_folder
    if IsImmediate():
        del _workspaces[_IMMEDIATE]
        shutil.rmtree(_immediate_root_folder)
        _immediate_root_folder = ""


ImmediateBlobs = WorkspaceGuard(_IMMEDIATE)(Blobs)
FeedImmediate = WorkspaceGuard(_IMMEDIATE)(FeedBlob)
FetchImmediate = WorkspaceGuard(_IMMEDIATE)(FetchBlob)
RunOperatorImmediate = WorkspaceGuard(_IMMEDIATE)(RunOperatorOnce)
