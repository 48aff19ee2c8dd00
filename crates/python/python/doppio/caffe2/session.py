"""Runs tasks in a workspace, and keeps their outputs."""

from __future__ import annotations

from typing import Any, TypeVar

from doppio.caffe2 import core, workspace
from doppio.caffe2.task import Task, TaskGroup, TaskOutput, TaskOutputList, WorkspaceType

__all__ = ["CompiledRunnable", "LocalSession", "Session"]

_S = TypeVar("_S", bound="Session")


class CompiledRunnable:
    """What `Session.compile` makes, to be given to `run`."""

    def __init__(self, plan: Any, outputs: list[TaskOutput], is_private: bool) -> None:
        self._plan = plan
        self._outputs = outputs
        self._is_private = is_private


def _as_group(runnable: Any, workspace_type: str | None) -> TaskGroup:
    if isinstance(runnable, TaskGroup):
        runnable._workspace_type = runnable.workspace_type() or workspace_type
        return runnable
    if runnable is None:
        raise TypeError("expected a group, a task, a plan, a step or nets, found None")
    group = TaskGroup(workspace_type or WorkspaceType.GLOBAL)
    if isinstance(runnable, Task):
        group.add(runnable)
    else:
        Task(runnable.Steps() if isinstance(runnable, core.Plan) else runnable, group=group)
    return group


class Session:
    """The base class. A subclass overrides `_run_compiled`, and perhaps `_compile_task_group`."""

    def __init__(self) -> None:
        self._is_open = True

    def __enter__(self: _S) -> _S:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def is_open(self) -> bool:
        """Whether it can still run."""
        return self._is_open

    def close(self) -> None:
        """Refuses further runs. The outputs can still be fetched."""
        if self._is_open:
            self._is_open = False
            self._do_close()

    def fetch_output(self, output: TaskOutput) -> Any:
        """The value of a task's output."""
        return output.fetch()

    @classmethod
    def compile(
        cls, runnable: Any, workspace_type: str | None = None, setup_net_list: Any = None
    ) -> CompiledRunnable:
        """Prepares a group, a task, a plan, a step or nets. Only a group is private by default."""
        if isinstance(runnable, CompiledRunnable):
            return runnable
        group = _as_group(runnable, workspace_type)
        plan = cls._compile_task_group(group, setup_net_list)
        return CompiledRunnable(plan, group._outputs(), group._is_private())

    def run(
        self, runnable: Any, workspace_type: str | None = None, setup_net_list: Any = None
    ) -> None:
        """Runs whatever `compile` takes, or gives."""
        if not self._is_open:
            raise ValueError("the session is closed")
        self._run(self.compile(runnable, workspace_type, setup_net_list))

    def _run(self, compiled: CompiledRunnable) -> None:
        self._run_compiled(compiled._plan)

    @classmethod
    def _compile_task_group(cls, task_group: TaskGroup, setup_net_list: Any = None) -> Any:
        return task_group

    def _run_compiled(self, compiled: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no `_run_compiled`")

    def _do_close(self) -> None:
        """Releases what a subclass holds."""


class LocalSession(Session):
    """Runs in the workspace `ws`, by default the current one."""

    def __init__(self, ws: workspace.Workspace | None = None) -> None:
        super().__init__()
        self._workspace = ws or workspace.Workspace.current

    @classmethod
    def compile(
        cls, runnable: Any, workspace_type: str | None = None, setup_net_list: Any = None
    ) -> CompiledRunnable:
        """Prepares a group, a task, a plan, a step or nets. Only a group is private by default."""
        if isinstance(runnable, core.Plan):
            return CompiledRunnable(runnable, [], workspace_type == WorkspaceType.PRIVATE)
        return super().compile(runnable, workspace_type, setup_net_list)

    @classmethod
    def _compile_task_group(cls, task_group: TaskGroup, setup_net_list: Any = None) -> core.Plan:
        return core.Plan(task_group._build("tasks", WorkspaceType.PRIVATE))

    def _run(self, compiled: CompiledRunnable) -> None:
        outputs = TaskOutputList(compiled._outputs)
        blobs = [core.BlobReference(name) for name in outputs.names()]
        outputs.set_values(blobs, self._workspace.fetch_blob)
        # A child workspace writes to those blobs that its parent already has.
        for blob in blobs:
            self._workspace.create_blob(blob)
        place = workspace.Workspace(self._workspace) if compiled._is_private else self._workspace
        place.run(compiled._plan)
