"""Nets, steps, tasks and jobs as indented text, and a check of which blobs they define."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from doppio.caffe2._analysis import analyze
from doppio.caffe2.checkpoint import Job
from doppio.caffe2.checkpoint._job import STAGES
from doppio.caffe2.core import ExecutionStep, Net, Plan
from doppio.caffe2.proto.caffe2_pb2 import Argument, NetDef, OperatorDef
from doppio.caffe2.task import Task, TaskGroup

__all__ = ["analyze", "debug_net", "to_string"]

_LONGEST_TEXT = 64


def _text(value: bytes) -> str:
    shown = repr(value[:_LONGEST_TEXT].decode(errors="replace"))
    rest = len(value) - _LONGEST_TEXT
    return f"{shown}...<+len={rest}>" if rest > 0 else shown


def _value(arg: Argument) -> str:
    if arg.HasField("s"):
        return _text(arg.s)
    if arg.HasField("f") or arg.HasField("i"):
        return str(arg.f if arg.HasField("f") else arg.i)
    return f"[{', '.join([*map(str, arg.floats), *map(str, arg.ints), *map(_text, arg.strings)])}]"


def _block(header: str | None, lines: Iterable[str]) -> Iterator[str]:
    if header is None:
        yield from lines
        return
    yield f"with {header}:"
    yield from (textwrap.indent(line, "    ") for line in list(lines) or ["pass"])


def _repetition(step: ExecutionStep) -> str | None:
    proto = step.Proto()
    if proto.run_every_ms:
        return f"reporter({step}, interval_ms={proto.run_every_ms})"
    if proto.should_stop_blob:
        return "run_once()" if proto.only_once else "loop()"
    return f"loop({proto.num_iter})" if proto.HasField("num_iter") and proto.num_iter != 1 else None


class _Printer:
    def __init__(self, factor_prefixes: bool, c2_syntax: bool) -> None:
        self._factors_prefixes = factor_prefixes
        self._calls_nets = c2_syntax

    def lines(self, obj: Any) -> Iterator[str]:
        if isinstance(obj, OperatorDef):
            yield from self._operator(obj, None)
        elif isinstance(obj, (Net, NetDef)):
            net = obj.Proto() if isinstance(obj, Net) else obj
            name = net.name
            yield f"{name} = core.Net({name!r})" if self._calls_nets else f"# net: {name}"
            for op in net.op:
                yield from self._operator(op, name if self._calls_nets else None)
        elif isinstance(obj, ExecutionStep):
            yield from self._step(obj)
        elif isinstance(obj, Plan):
            yield from self._all(obj.Steps())
        elif isinstance(obj, Task):
            outputs = [list(map(str, output.names)) for output in obj.outputs()]
            header = f"Task(node={obj.node}, name={obj.name}, outputs={outputs})"
            yield from _block(header, self.lines(obj.get_step()))
        elif isinstance(obj, TaskGroup):
            yield from _block("TaskGroup()", self._all(obj.tasks_by_node().tasks()))
        elif isinstance(obj, Job):
            for stage in STAGES:
                tasks = getattr(obj, stage).tasks_by_node().tasks()
                yield from _block(f"Job.current().{stage}", self._all(tasks))
            conditions = (str(name) for output in obj.stop_conditions for name in output.names)
            yield from _block("Job.current().stop_conditions", conditions)
        elif obj is not None:
            raise TypeError(f"cannot print a {type(obj).__name__}")

    def _all(self, parts: Iterable[Any]) -> Iterator[str]:
        for part in parts:
            yield from self.lines(part)

    def _blobs(self, names: Iterable[str]) -> str:
        names = list(names)
        prefix = ""
        if self._factors_prefixes and len(names) > 1:
            prefix = os.path.commonprefix(names)  # noqa: RUF071 (these are no paths)
        joined = ", ".join(name.removeprefix(prefix) for name in names)
        return f"{prefix}[{joined}]" if prefix else joined

    def _operator(self, op: OperatorDef, net: str | None) -> Iterator[str]:
        keywords = [f"{arg.name}={_value(arg)}" for arg in op.arg if not arg.HasField("n")]
        device = op.device_option
        place = (device.device_type, device.device_id, device.node_name)
        if any(place):
            keywords.append(f"device_option=DeviceOption{place}")
        if net is not None:
            yield f"{net}.{op.type}({', '.join([str([*op.input]), str([*op.output]), *keywords])})"
        else:
            call = f"{op.type}({', '.join(filter(None, [self._blobs(op.input), *keywords]))})"
            yield f"{self._blobs(op.output)} = {call}" if op.output else call
        for arg in op.arg:
            if arg.HasField("n"):
                yield from _block(f"arg: {arg.name}", self.lines(arg.n))

    def _step(self, step: ExecutionStep) -> Iterator[str]:
        proto = step.Proto()
        is_parallel = proto.concurrent_substeps and len(step.Substeps()) > 1
        lines: list[str] = []
        if proto.report_net:
            reporter = self.lines(step.get_net(proto.report_net))
            lines += _block(f"report_net({proto.report_interval})", reporter)
        for part in step._parts():
            lines += _block(f"step({part})" if is_parallel else None, self.lines(part))
            if proto.should_stop_blob:
                lines.append(f"yield stop_if({proto.should_stop_blob})")
        body = _block("parallel()" if is_parallel else None, lines)
        if proto.num_concurrent_instances > 1:
            body = _block(f"parallel(num_instances={proto.num_concurrent_instances})", body)
        body = _block(_repetition(step), body)
        return _block("workspace()" if proto.create_workspace else None, body)


def to_string(obj: Any, factor_prefixes: bool = False, c2_syntax: bool = True) -> str:
    """An operator, net, step, plan, task, group or job, for people to read.

    Operators look like the calls that add them, or without `c2_syntax` like assignments.
    `factor_prefixes` then writes what their blobs' names start with only once.
    """
    return "\n".join(_Printer(factor_prefixes, c2_syntax).lines(obj))


def debug_net(net: Net) -> Net:
    """A copy of a net that prints each operator before it runs."""
    copy = Net(str(net))
    for op in net.Proto().op:
        copy.LogInfo(to_string(op))
        copy.extend_ops([op])
    return copy
