"""Runs tasks in a workspace, and keeps their outputs."""

from __future__ import annotations

from typing import Any, NamedTuple

from doppio.caffe2 import core, workspace
from doppio.caffe2.task import Task, TaskGroup, TaskOutput, WorkspaceType

__all__ = ["CompiledRunnable", "LocalSession"]


class CompiledRunnable(NamedTuple):
    """What `LocalSession.compile` makes."""

    plan: core.Plan
    outputs: list[TaskOutput]
    is_private: bool


class LocalSession:
    """Runs in the workspace `ws`, by default the current one."""

    def __init__(self, ws: workspace.Workspace | None = None) -> None:
        self._workspace = ws or workspace.Workspace.current
        self._is_open = True

    def __enter__(self) -> LocalSession:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def is_open(self) -> bool:
        """Whether it can still run."""
        return self._is_open

    def close(self) -> None:
        """Refuses further runs. The outputs can still be fetched."""
        self._is_open = False

    def fetch_output(self, output: TaskOutput) -> Any:
        """The value of a task's output."""
        return output.fetch()

    @classmethod
    def compile(cls, runnable: Any, workspace_type: str | None = None) -> CompiledRunnable:
        """Prepares a group, a task, a plan, a step or nets. Only a group is private by default."""
        if isinstance(runnable, CompiledRunnable):
            return runnable
        if isinstance(runnable, core.Plan):
            return CompiledRunnable(runnable, [], workspace_type == WorkspaceType.PRIVATE)
        if isinstance(runnable, TaskGroup):
            group = runnable
        else:
            group = TaskGroup(workspace_type or WorkspaceType.GLOBAL)
            is_task = isinstance(runnable, Task)
            group.add(runnable if is_task else Task(runnable, group=TaskGroup()))
        default = group.workspace_type() or workspace_type or WorkspaceType.PRIVATE
        kinds = {task.workspace_type() or default for task in group.tasks()}
        outputs = [output for task in group.tasks() for output in task.outputs()]
        plan = core.Plan(group._build("tasks", default))
        return CompiledRunnable(plan, outputs, WorkspaceType.GLOBAL not in kinds)

    def run(self, runnable: Any, workspace_type: str | None = None) -> None:
        """Runs whatever `compile` takes, or gives."""
        if not self._is_open:
            raise ValueError("the session is closed")
        plan, outputs, is_private = self.compile(runnable, workspace_type)
        for output in outputs:
            output._fetch = self._workspace.fetch_blob
            # A child workspace writes to those blobs that its parent already has.
            for name in output.names:
                self._workspace.create_blob(name)
        (workspace.Workspace(self._workspace) if is_private else self._workspace).run(plan)
