"""The kinds of nested block. Some become execution steps, and others `If` or `While` operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from doppio.caffe2 import core
from doppio.caffe2.control_ops_util import add_if_op, add_while_op
from doppio.caffe2.core import BlobReference, ExecutionStep, Net
from doppio.caffe2.net_builder._builder import NetBuilder


def current_net() -> Net:
    builder: NetBuilder = NetBuilder.current()
    return builder.current_net()


class Loop(NetBuilder):
    """Repeats a number of times, or else until it is stopped."""

    def __init__(self, iters: Any, name: str | None) -> None:
        outer = current_net()
        super().__init__(name, _stop_blob_required=True)
        self._counter: BlobReference | None = None
        if iters is not None:
            limit = iters if isinstance(iters, BlobReference) else outer.Const(iters)
            self._one = outer.Const(1)
            self._counter = outer.Const(0)
            self._outer_blobs |= {str(self._counter)}
            self.stop_if(self.current_net().GE([self._counter, limit]))

    def iter(self) -> BlobReference:
        """The blob that counts the iterations, from zero."""
        if self._counter is None:
            raise ValueError("a loop without a number of iterations does not count them")
        return self._counter

    def _finish(self) -> None:
        if self._counter is not None:
            self.current_net().Add([self._counter, self._one], [self._counter])
        super()._finish()


class StopGuard(NetBuilder):
    """Runs once. Stopping it does not stop the block around it."""

    _runs_once = True

    def __init__(self, has_stopped_blob: Any, name: str | None) -> None:
        super().__init__(name)
        self._has_stopped: BlobReference = self.current_net().Const(True, has_stopped_blob)

    def has_stopped(self) -> BlobReference:
        """The blob that says whether it ended early."""
        return self._has_stopped

    def _finish(self) -> None:
        self.current_net().Const(False, self._has_stopped)


class Branch(NetBuilder):
    """Runs once, if its condition is true and no earlier branch of its chain has run."""

    _runs_once = True

    def __init__(
        self, condition: Any, name: str | None, taken: BlobReference | None = None
    ) -> None:
        outer = current_net()
        super().__init__(name)
        self._is_last = condition is None
        self._taken = outer.Const(False) if taken is None else taken
        self.stop_if(
            self._taken if self._is_last else outer.Or([self._taken, outer.Not(condition)])
        )
        self.current_net().Const(True, self._taken)

    def Elif(self, cond: Any, name: str | None = None) -> Any:
        """The next branch of the chain."""
        if self._is_last:
            raise ValueError("no branch can follow an `Else`")
        return NetBuilder.current().add(Branch(cond, name, self._taken))

    def Else(self, name: str | None = None) -> Any:
        """The last branch of the chain."""
        return self.Elif(None, name)


class _Body(NetBuilder):
    """A block that becomes the body of a control operator."""

    def __init__(self, name: str | None) -> None:
        super().__init__(name, _use_control_ops=True)

    def _body(self) -> Net:
        return self.merge_nets(self._children, self._outer_blobs)


class IfNet(_Body):
    """Becomes an `If` operator."""

    def __init__(self, condition: Any, name: str | None) -> None:
        super().__init__(name)
        self._condition = condition
        self.has_else = False

    def _finish(self) -> None:
        self._then = self._body()
        self.build(None)

    def build(self, otherwise: Net | None) -> None:
        net = Net("if_net")
        add_if_op(net, self._condition, self._outer_blobs, self._then, otherwise)
        self._children = [net]
        self.has_else = otherwise is not None


class ElseNet(_Body):
    """The second body of the `IfNet` just before it."""

    def __init__(self, name: str | None) -> None:
        super().__init__(name)
        before = self._parent._children[-1] if self._parent and self._parent._children else None
        if not isinstance(before, IfNet) or before.has_else:
            raise ValueError("`ops.Else` must come straight after an `ops.IfNet` block")
        self._branch = before
        self._outer_blobs = before._outer_blobs

    def _finish(self) -> None:
        self._branch.build(self._body())


class WhileNet(_Body):
    """Becomes a `While` operator."""

    test: Net | None = None

    def _finish(self) -> None:
        if self.test is None:
            raise ValueError("`ops.WhileNet` must start with an `ops.Condition` block")
        condition = BlobReference(self.test.Proto().op[-1].output[0])
        net = Net("while_net")
        add_while_op(net, condition, self._outer_blobs, self._body(), self.test)
        self._children = [net]


class Condition(_Body):
    """The test of the `WhileNet` around it, which is the output of its last operator."""

    def __init__(self, name: str | None) -> None:
        super().__init__(name)
        loop = self._parent
        if not isinstance(loop, WhileNet) or loop.test is not None or loop._children:
            raise ValueError("`ops.Condition` must be the first thing in an `ops.WhileNet` block")
        self._loop = loop

    def _finish(self) -> None:
        test = self._body()
        if not test.Proto().op or len(test.Proto().op[-1].output) != 1:
            raise ValueError("a condition must end with an operator that has one output")
        self._loop.test = test


class Setup(NetBuilder):
    """Runs before or after a task or a group of tasks, which finds it on one of its nets."""

    def __init__(self, key: str, is_exit: bool, name: str | None = None) -> None:
        super().__init__(name)
        self._is_exit = is_exit
        current_net().add_attribute(key, self)

    def setup(self, net: Net) -> ExecutionStep | None:
        return None if self._is_exit else core.to_execution_step(self)

    def exit(self, net: Net) -> ExecutionStep | None:
        return core.to_execution_step(self) if self._is_exit else None


class Reporter(NetBuilder):
    """Runs at intervals, beside whatever `register` hands its step to."""

    def __init__(
        self, interval_ms: int, name: str | None, register: Callable[[ExecutionStep], None]
    ) -> None:
        super().__init__(name)
        self._interval_ms = interval_ms
        self._register = register

    def _finish(self) -> None:
        step = core.to_execution_step(self)
        step.RunEveryMillis(self._interval_ms)
        self._register(step)
