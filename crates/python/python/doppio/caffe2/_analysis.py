"""Following which blobs a net, a step, a task or a job defines, without running it."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from doppio.caffe2.checkpoint import Job
from doppio.caffe2.core import ExecutionStep, Net
from doppio.caffe2.proto.caffe2_pb2 import OperatorDef
from doppio.caffe2.task import Task, TaskGroup, WorkspaceType


def _require(blob: str, defined: set[str]) -> None:
    # A distributed session supplies the blobs of this prefix.
    if blob not in defined and not blob.startswith("distributed_ctx_init"):
        raise AssertionError(f"Blob undefined: {blob}")


def _follow(obj: Any, defined: set[str]) -> None:
    """Adds to `defined` the blobs that `obj` leaves in the workspace."""
    if isinstance(obj, OperatorDef):
        for blob in obj.input:
            _require(blob, defined)
        defined.update(obj.output)
    elif isinstance(obj, Net):
        for op in obj.Proto().op:
            _follow(op, defined)
    elif isinstance(obj, ExecutionStep):
        _follow_step(obj, set(defined) if obj.Proto().create_workspace else defined)
    elif isinstance(obj, Task):
        defined.update(str(name) for output in obj.outputs() for name in output.names)
        is_global = obj.workspace_type() == WorkspaceType.GLOBAL
        _follow(obj.get_step(), defined if is_global else set(defined))
    else:
        raise TypeError(f"cannot analyze a {type(obj).__name__}")


def _follow_step(step: ExecutionStep, defined: set[str]) -> None:
    proto = step.Proto()
    if proto.report_net:
        _follow(step.get_net(proto.report_net), set(defined))
    before = set(defined)
    for part in step._parts():
        visible = set(before) if proto.concurrent_substeps else defined
        _follow(part, visible)
        if proto.concurrent_substeps and (twice := (visible - before) & defined):
            raise AssertionError(f"concurrent steps both define {sorted(twice)}")
        defined |= visible
    if proto.should_stop_blob:
        _require(proto.should_stop_blob, defined)


def analyze(obj: Any) -> None:
    """Raises `AssertionError` for a blob that is read too early, or that two threads make."""
    groups = [obj.init_group, obj.epoch_group] if isinstance(obj, Job) else [obj]
    by_node: defaultdict[str, set[str]] = defaultdict(set)
    for group in groups:
        if isinstance(group, TaskGroup):
            for task in group.tasks_by_node().tasks():
                _follow(task, by_node[task.node])
        else:
            _follow(group, set())
