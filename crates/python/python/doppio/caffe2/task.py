"""Execution steps with named results, grouped to run side by side in this process."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from doppio.caffe2 import context, core, schema, workspace
from doppio.caffe2.core import ExecutionStep, Net

__all__ = [
    "Cluster",
    "Node",
    "SetupNets",
    "Task",
    "TaskGroup",
    "TaskOutput",
    "TaskOutputList",
    "WorkspaceType",
    "final_output",
]


class Cluster(context.DefaultManaged):
    """Notes the nodes that are made within it."""

    def __init__(self) -> None:
        self._nodes: dict[str, dict[str, Any]] = {}

    def __repr__(self) -> str:
        return f"Cluster(nodes={self.nodes()}, node_kwargs={self._nodes})"

    def add_node(self, node: Node) -> None:
        """Notes a node. Of two values for one of its settings, the first stays."""
        self._nodes[str(node)] = {**node.kwargs(), **self._nodes.get(str(node), {})}

    def nodes(self) -> list[str]:
        """Their names."""
        return list(self._nodes)

    def node_kwargs(self) -> dict[str, dict[str, Any]]:
        """Their settings, by name."""
        return self._nodes


class Node(context.DefaultManaged):
    """Labels the tasks made within it. Every node is this process."""

    def __init__(self, node: str = "local", **kwargs: Any) -> None:
        self._name = str(node)
        self._kwargs = kwargs
        Cluster.current().add_node(self)

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"Node(name={self}, kwargs={self._kwargs})"

    def kwargs(self) -> dict[str, Any]:
        """The settings that it was given."""
        return self._kwargs


class WorkspaceType:
    """Whether a session drops a task's new blobs after the run, other than its outputs."""

    PRIVATE = "private"
    GLOBAL = "global"


class SetupNets:
    """Nets to run before and after. Attach it to a net under a key such as `Task.TASK_SETUP`."""

    def __init__(self, init_nets: Any = None, exit_nets: Any = None) -> None:
        self.init_nets = init_nets
        self.exit_nets = exit_nets

    def __repr__(self) -> str:
        return f"SetupNets(init_nets={self.init_nets}, exit_nets={self.exit_nets})"

    def setup(self, init_net: Net) -> Any:
        """What runs before."""
        return self.init_nets

    def exit(self, exit_net: Net) -> Any:
        """What runs after."""
        return self.exit_nets


class _Settled(ExecutionStep):
    """A step that already runs all that its nets have attached under `key`."""

    def __init__(self, name: str, parts: Iterable[Any], key: str) -> None:
        super().__init__(name, num_iter=1)
        self.key = key
        for part in parts:
            self.AddSubstep(core.to_execution_step(part))


def _attached(step: ExecutionStep, key: str) -> list[Any]:
    """The objects under `key` that an inner task or group has not yet dealt with, each once."""

    def walk(step: ExecutionStep) -> Iterator[Any]:
        if isinstance(step, _Settled) and step.key == key:
            return
        for name in filter(None, [*step.Proto().network, step.Proto().report_net]):
            yield from step.get_net(name).get_attributes(key)
        for substep in step.Substeps():
            yield from walk(substep)

    return list({id(found): found for found in walk(step)}.values())


def _with_setup(step: ExecutionStep, key: str) -> ExecutionStep:
    """Surrounds a step with the `setup` and `exit` of the objects attached under `key`."""
    found = _attached(step, key)

    def stage(method: str) -> list[Any]:
        net = Net(f"{key}/{method}")
        parts = [getattr(setup, method)(net) for setup in found if hasattr(setup, method)]
        return [part for part in [net if net.Proto().op else None, *parts] if part]

    if not found:
        return step
    return _Settled(f"{step}:{key}", [*stage("setup"), step, *stage("exit")], key)


class TaskOutput:
    """Blobs that hold a task's result: one, a list, or a record."""

    def __init__(self, blobs: Any, /) -> None:
        self._blobs = blobs
        self._is_record = hasattr(type(blobs), "field_blobs")
        self._is_single = not self._is_record and not isinstance(blobs, (list, tuple))
        listed = blobs.field_blobs() if self._is_record else blobs
        self.names: list[Any] = [blobs] if self._is_single else list(listed)
        self._values: list[Any] | None = None
        self._fetch: Callable[[Any], Any] = workspace.FetchBlob

    def __repr__(self) -> str:
        return f"TaskOutput(names={self.names}, values={self._values})"

    def set(self, values: Sequence[Any], _fetch_func: Callable[[Any], Any] | None = None) -> None:
        """For sessions: says what stands for each blob, and how to fetch one of those."""
        if len(values) != len(self.names):
            raise ValueError(f"expected a value for each of {self.names}, found {len(values)}")
        self._values = list(values)
        self._fetch = _fetch_func or workspace.FetchBlob

    def get(self) -> Any:
        """The blobs as they were given, or what a session has put in their place."""
        return self._blobs if self._values is None else self._arranged(self._values)

    def fetch(self) -> Any:
        """Their values, from the session that ran the task or else from the current workspace."""
        return self._arranged([self._fetch(blob) for blob in self._values or self.names])

    def _arranged(self, values: list[Any]) -> Any:
        if self._is_record:
            return schema.from_blob_list(self._blobs, values)
        return values[0] if self._is_single else values


class TaskOutputList:
    """Several outputs, as one flat list of blobs."""

    def __init__(self, outputs: Sequence[TaskOutput] | None = None) -> None:
        self.outputs = list(outputs or [])

    def __repr__(self) -> str:
        return f"TaskOutputList(outputs={self.outputs})"

    def names(self) -> list[Any]:
        """The blobs of all of them."""
        return [name for output in self.outputs for name in output.names]

    def set_values(
        self, values: Sequence[Any], _fetch_func: Callable[[Any], Any] | None = None
    ) -> None:
        """`TaskOutput.set` for each, from one value for each of `names()`."""
        if len(values) != len(self.names()):
            raise ValueError(f"expected a value for each of {self.names()}, found {len(values)}")
        rest = iter(values)
        for output in self.outputs:
            output.set([next(rest) for _ in output.names], _fetch_func)


class Task(context.Managed):
    """A step or nets to run, and the blobs of the results. It joins any enclosing `TaskGroup`.

    Without a step, it is a `with` block for `net_builder.ops`. `num_instances` copies run side by
    side, each in a workspace of its own.
    """

    TASK_SETUP = "task_setup"
    TASK_INSTANCE_SETUP = "task_instance_setup"
    REPORT_STEP = "report_step"

    def __init__(
        self,
        step: Any = None,
        outputs: Any = (),
        workspace_type: str | None = None,
        group: TaskGroup | None = None,
        node: object = None,
        name: str = "task",
        num_instances: int | None = None,
    ) -> None:
        self.node = str(Node.current() if node is None else Node(str(node)))
        self.group: TaskGroup | None = TaskGroup.current(group, required=False)
        wanted = f"{self.node}/{name or 'task'}"
        taken = {task.name for task in self.group.tasks()} if self.group else set()
        names = itertools.chain([wanted], (f"{wanted}:{number}" for number in itertools.count(1)))
        self.name: str = next(name for name in names if name not in taken)
        self._workspace_type = workspace_type
        self._num_instances = num_instances or 1
        self._body: ExecutionStep | None = None
        self._step: ExecutionStep | None = None
        self._outputs: list[TaskOutput] = []
        if step is not None:
            self.set_step(step)
        if outputs is not None:
            self.add_outputs(outputs)
        if self.group is not None:
            self.group.add(self)

    def __repr__(self) -> str:
        return f"Task(name={self.name}, node={self.node}, outputs={self._outputs})"

    def __enter__(self) -> Task:
        # That module imports this one.
        from doppio.caffe2.net_builder import NetBuilder

        if self._body is not None:
            raise ValueError(f"task `{self.name}` already has a step")
        self._builder = NetBuilder(_fullname=self.name).__enter__()
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        self._builder.__exit__(*exception)
        if exception[0] is None:
            self.set_step(self._builder)

    def set_step(self, step: Any) -> None:
        """Sets what it runs."""
        if self._step is not None:
            raise ValueError(f"task `{self.name}` is in use, so its step cannot change")
        self._body = core.to_execution_step(step, self.name)

    def add_output(self, output: Any) -> TaskOutput:
        """Adds a result."""
        self._outputs.append(output if isinstance(output, TaskOutput) else TaskOutput(output))
        return self._outputs[-1]

    def add_outputs(self, outputs: Any) -> Any:
        """Adds a result, or each of several."""
        if isinstance(outputs, (str, bytes)) or not isinstance(outputs, Iterable):
            return self.add_output(outputs)
        if hasattr(outputs, "field_blobs"):
            return self.add_output(outputs)
        return [self.add_output(output) for output in outputs]

    def get_step(self) -> ExecutionStep:
        """The step, with its setup and its reporters, for `workspace.RunPlan`."""
        if self._step is None:
            step = self._body or core.execution_step(self.name, [])
            if reporters := _attached(step, self.REPORT_STEP):
                step = _Settled(f"{self.name}:body", [*reporters, step], self.REPORT_STEP)
            step = _with_setup(step, self.TASK_INSTANCE_SETUP)
            if self._num_instances > 1:
                instance = core.execution_step(f"{self.name}:instance", step, create_workspace=True)
                step = core.execution_step(
                    f"{self.name}:instances", instance, num_concurrent_instances=self._num_instances
                )
            self._step = _with_setup(step, self.TASK_SETUP)
        return self._step

    def outputs(self) -> list[TaskOutput]:
        """The results."""
        return self._outputs

    def output_list(self) -> TaskOutputList:
        """The results, for a session to fill in."""
        return TaskOutputList(self._outputs)

    def workspace_type(self) -> str | None:
        """The `WorkspaceType` that it was given."""
        return self._workspace_type


def final_output(blob_or_record: Any) -> TaskOutput:
    """Adds a result to the current task, or else to a new one that runs nothing."""
    task: Task = Task.current(required=False) or Task()
    return task.add_output(blob_or_record)


class TaskGroup(context.Managed):
    """Tasks that run at the same time, each on a thread of its own."""

    LOCAL_SETUP = "local_setup"

    def __init__(self, workspace_type: str | None = None) -> None:
        self._workspace_type = workspace_type
        self._tasks: list[Task] = []
        self._reporters: list[tuple[str, ExecutionStep]] = []
        self._remote_nets: list[Net] = []
        self._built: dict[object, ExecutionStep] = {}

    def __repr__(self) -> str:
        return (
            f"TaskGroup(tasks={self._tasks}, workspace_type={self._workspace_type}, "
            f"remote_nets={self._remote_nets})"
        )

    def add(self, task: Task) -> None:
        """Adds a task."""
        self._tasks.append(task)

    def tasks(self) -> list[Task]:
        """The tasks so far."""
        return self._tasks

    def num_registered_tasks(self) -> int:
        """How many tasks it has."""
        return len(self._tasks)

    def used_nodes(self) -> list[str]:
        """The names of its tasks' nodes."""
        return list(dict.fromkeys(task.node for task in self._tasks))

    def workspace_type(self) -> str | None:
        """The `WorkspaceType` that it was given."""
        return self._workspace_type

    def add_remote_net(self, net: Net) -> None:
        """Notes a net for a session of your own. A `LocalSession` does not run it."""
        self._remote_nets.append(net)

    def remote_nets(self) -> list[Net]:
        """The nets of `add_remote_net`."""
        return self._remote_nets

    def report_step(self, step: Any = None, node: object = None, interval_ms: int = 1000) -> None:
        """Runs a step at intervals while the tasks run, and once at their end."""
        reporter = core.to_execution_step(step)
        reporter.RunEveryMillis(interval_ms)
        self._reporters.append((str(node or Node.current()), reporter))

    def report_net(
        self, net: Net | None = None, node: object = None, report_interval: int = 5
    ) -> Net:
        """Runs a net, by default a new one, as a `report_step` every `report_interval` seconds."""
        net = net or Net("reporter")
        self.report_step(net, node, 1000 * report_interval)
        return net

    def _build(self, name: str, default_type: str) -> ExecutionStep:
        # Setups add blobs when they are asked, so a group that runs again must not ask again.
        key = (name, self._workspace_type or default_type, len(self._tasks), len(self._reporters))
        if key not in self._built:
            steps = [reporter for _, reporter in self._reporters]
            for task in self._tasks:
                is_private = (task.workspace_type() or key[1]) == WorkspaceType.PRIVATE
                steps.append(
                    core.execution_step(task.name, task.get_step(), create_workspace=is_private)
                )
            together = core.execution_step(name, steps, concurrent_substeps=True)
            self._built[key] = _with_setup(together, self.LOCAL_SETUP)
        return self._built[key]

    def _as_step(self, name: str | None) -> ExecutionStep:
        return self._build(name or "tasks", WorkspaceType.GLOBAL)

    def _outputs(self) -> list[TaskOutput]:
        return [output for task in self._tasks for output in task.outputs()]

    def _is_private(self) -> bool:
        """Whether a session drops the new blobs of all its tasks."""
        kinds = {task.workspace_type() or self._workspace_type for task in self._tasks}
        return WorkspaceType.GLOBAL not in kinds

    def to_task(self, node: object = None) -> Task:
        """One task that runs them all, and has all their outputs."""
        step = self._as_step(None)
        return Task(step, self._outputs(), group=TaskGroup(), node=node, name="tasks")

    def tasks_by_node(self, node_remap: Callable[[str], str] | None = None) -> TaskGroup:
        """A group with one task for each node, which runs all that this one has there."""
        place = node_remap or str
        by_node = TaskGroup()
        for node in dict.fromkeys(map(place, self.used_nodes())):
            part = TaskGroup(self._workspace_type)
            part._tasks = [task for task in self._tasks if place(task.node) == node]
            part._reporters = [pair for pair in self._reporters if place(pair[0]) == node]
            kind = WorkspaceType.PRIVATE if part._is_private() else WorkspaceType.GLOBAL
            step = part._build(node, WorkspaceType.PRIVATE)
            Task(step, part._outputs(), kind, by_node, node, "tasks")
        return by_node
