"""Execution steps with named results, grouped to run side by side in this process."""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

from doppio.caffe2 import core, workspace

__all__ = ["Node", "Task", "TaskGroup", "TaskOutput"]


class _Scope:
    """A context manager whose innermost instance can be asked for."""

    _innermost: ContextVar[Any]

    def __init_subclass__(cls) -> None:
        cls._innermost = ContextVar(cls.__name__, default=None)

    def __enter__(self) -> Any:
        self._token = self._innermost.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._innermost.reset(self._token)


class Node(_Scope):
    """Labels the tasks made within it. Every node is this process."""

    def __init__(self, node: str = "local") -> None:
        self._name = node

    def __str__(self) -> str:
        return self._name


class TaskOutput:
    """Blobs that hold a task's result."""

    def __init__(self, blobs: Any, /) -> None:
        self._blobs = blobs

    def fetch(self) -> Any:
        """Their values in the current workspace: one, or a list."""
        is_list = isinstance(self._blobs, (list, tuple))
        return workspace.FetchBlobs(self._blobs) if is_list else workspace.FetchBlob(self._blobs)


class Task:
    """A step or nets to run, and the blobs of the results. It joins any enclosing `TaskGroup`."""

    def __init__(self, step: Any, outputs: Iterable[Any] = (), *, name: str = "task") -> None:
        self.name = name
        self.node = str(Node._innermost.get() or Node())
        self._step = core.to_execution_step(step, name)
        self._outputs = [TaskOutput(blobs) for blobs in outputs]
        if group := TaskGroup._innermost.get():
            group.add(self)

    def get_step(self) -> core.ExecutionStep:
        """The step, for `workspace.RunPlan`."""
        return self._step

    def outputs(self) -> list[TaskOutput]:
        """The results."""
        return self._outputs


class TaskGroup(_Scope):
    """Tasks that run at the same time, each on a thread of its own."""

    def __init__(self) -> None:
        self._tasks: list[Task] = []

    def add(self, task: Task) -> None:
        """Adds a task."""
        self._tasks.append(task)

    def tasks(self) -> list[Task]:
        """The tasks so far."""
        return self._tasks

    def to_task(self) -> Task:
        """One task that runs them all, and has all their outputs."""
        steps = [task.get_step() for task in self._tasks]
        step = core.execution_step("tasks", steps, concurrent_substeps=True)
        outputs = [output._blobs for task in self._tasks for output in task.outputs()]
        with TaskGroup():
            return Task(step, outputs, name="tasks")
