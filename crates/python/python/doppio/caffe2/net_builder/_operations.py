"""The class of `ops`."""

from __future__ import annotations

from functools import partial
from typing import Any

from doppio.caffe2.net_builder import _blocks
from doppio.caffe2.net_builder._builder import NetBuilder
from doppio.caffe2.task import Task, TaskGroup


def _nest(block: object) -> Any:
    return NetBuilder.current().add(block)


class Operations:
    """Adds to the innermost `NetBuilder`. It also has every method of that block's current net."""

    def __getattr__(self, op_type: str) -> Any:
        if op_type.startswith("_") or NetBuilder.current(required=False) is None:
            raise AttributeError(f"`ops.{op_type}` needs a `with NetBuilder()` block")
        return getattr(self.net(), op_type)

    def net(self, net: Any = None, name: str | None = None) -> Any:
        """Appends and returns a net or a step, or a new net of a name. Else, the current net."""
        if net is not None and name is not None:
            raise ValueError("give a net or a name, not both")
        builder: NetBuilder = NetBuilder.current()
        return builder.current_net(name) if net is None else builder.add(net)

    def stop(self) -> None:
        """Ends the current block here."""
        self.stop_if(self.net().Const(True))

    def stop_if(self, blob: Any) -> None:
        """Ends the current block here if `blob` is true."""
        NetBuilder.current().stop_if(blob)

    def loop(self, iters: Any = None, name: str | None = None) -> Any:
        """A block that repeats until it is stopped, or `iters` times: a number or a blob."""
        return _nest(_blocks.Loop(iters, name))

    def stop_guard(self, has_stopped_blob: Any = None, name: str | None = None) -> Any:
        """A block that runs once, and whose `has_stopped()` says whether it ended early."""
        return _nest(_blocks.StopGuard(has_stopped_blob, name))

    def If(self, cond: Any, name: str | None = None) -> Any:
        """A block that runs if `cond` is true. Its `Elif` and `Else` continue the chain."""
        return _nest(_blocks.Branch(cond, name))

    def IfNet(self, cond: Any, name: str | None = None) -> Any:
        """Like `If`, as an operator, which has a gradient. Its new blobs are private."""
        return _nest(_blocks.IfNet(cond, name))

    def Else(self, name: str | None = None) -> NetBuilder:
        """The block that runs if the `IfNet` just before it does not."""
        return _blocks.ElseNet(name)

    def WhileNet(self, name: str | None = None) -> Any:
        """A loop as an operator, which has a gradient. It starts with a `Condition`."""
        return _nest(_blocks.WhileNet(name))

    def Condition(self, name: str | None = None) -> NetBuilder:
        """The block that runs before each iteration of a `WhileNet`, and ends with its test."""
        return _blocks.Condition(name)

    def task_group(self) -> Any:
        """A group whose tasks run side by side, as the next part of the current block."""
        return _nest(TaskGroup())

    def task_init(self) -> NetBuilder:
        """A block that runs once, before the task."""
        return _blocks.Setup(Task.TASK_SETUP, is_exit=False)

    def task_exit(self) -> NetBuilder:
        """A block that runs once, after the task."""
        return _blocks.Setup(Task.TASK_SETUP, is_exit=True)

    def task_instance_init(self) -> NetBuilder:
        """A block that runs before each instance of the task, in its workspace."""
        return _blocks.Setup(Task.TASK_INSTANCE_SETUP, is_exit=False)

    def task_instance_exit(self) -> NetBuilder:
        """A block that runs after each instance of the task, in its workspace."""
        return _blocks.Setup(Task.TASK_INSTANCE_SETUP, is_exit=True)

    def local_init(self) -> NetBuilder:
        """A block that runs before all the tasks of the group."""
        return _blocks.Setup(TaskGroup.LOCAL_SETUP, is_exit=False)

    def local_exit(self, name: str | None = None) -> NetBuilder:
        """A block that runs after all the tasks of the group."""
        return _blocks.Setup(TaskGroup.LOCAL_SETUP, is_exit=True, name=name)

    def task_reporter(self, interval_ms: int = 1000, name: str | None = None) -> NetBuilder:
        """A block that runs at intervals while the task does, and once at its end."""
        register = partial(self.net().add_attribute, Task.REPORT_STEP)
        return _blocks.Reporter(interval_ms, name, register)

    def local_reporter(self, interval_ms: int = 1000, name: str | None = None) -> NetBuilder:
        """A block that runs at intervals while the group does, and once at its end."""
        register = partial(TaskGroup.current().report_step, interval_ms=interval_ms)
        return _blocks.Reporter(interval_ms, name, register)
