"""Loops and branches made of execution steps.

A body is a net, a step, or a list of those. A condition is a blob that holds one `bool`, or a net
whose last external output is such a blob, and which then runs before each test.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from doppio.caffe2 import core
from doppio.caffe2.core import BlobReference, ExecutionStep, Net
from doppio.caffe2.core._builder import UniqueNames

__all__ = [
    "BoolNet",
    "CombineConditions",
    "Do",
    "DoParallel",
    "DoUntil",
    "DoWhile",
    "For",
    "GetConditionBlobFromNet",
    "If",
    "IfNot",
    "MergeConditionNets",
    "NotNet",
    "Switch",
    "SwitchNot",
    "Until",
    "While",
]

_names = UniqueNames()


def _listed(*items: Any) -> list[Any]:
    """The items, with the members of any list among them."""
    return [part for item in items for part in (item if isinstance(item, list) else [item])]


def _step(name: str, kind: str, parts: list[Any], **settings: Any) -> ExecutionStep:
    return core.scoped_execution_step(_names.take(f"{name}/{kind}"), parts, **settings)


def GetConditionBlobFromNet(condition_net: Net) -> BlobReference:
    """A net's last external output."""
    if not condition_net.external_outputs:
        raise ValueError(f"net `{condition_net}` has no external output to serve as a condition")
    return BlobReference(condition_net.external_outputs[-1])


def _blob(condition: Any) -> BlobReference:
    if isinstance(condition, Net):
        return GetConditionBlobFromNet(condition)
    return (
        condition if isinstance(condition, BlobReference) else core.ScopedBlobReference(condition)
    )


def BoolNet(*blobs_with_bool_value: Any) -> Net:
    """A net that sets blobs, given as pairs of a blob and its value."""
    net = Net("bool_net")
    for blob, value in _listed(*blobs_with_bool_value):
        net.AddExternalOutput(net.Const(bool(value), blob))
    return net


def NotNet(condition_blob_or_net: Any) -> tuple[Net, BlobReference]:
    """A net that negates a condition's blob, and its result."""
    net = Net("not_net")
    negated = net.Not(_blob(condition_blob_or_net))
    net.AddExternalOutput(negated)
    return net, negated


def _add_relation(net: Net, condition_nets: Sequence[Net], relation: str) -> Net:
    if relation not in ("And", "Or", "Xor"):
        raise ValueError(f"relation must be And, Or or Xor, found {relation!r}")
    first, *others = map(GetConditionBlobFromNet, condition_nets)
    result = functools.reduce(lambda a, b: getattr(net, relation)([a, b]), others, net.Copy(first))
    net.Proto().external_output[:] = [str(result)]
    return net


def MergeConditionNets(name: str, condition_nets: Any, relation: str) -> Any:
    """One net that runs them all, and whose condition is the `And` or the `Or` of theirs."""
    nets = _listed(condition_nets)
    if len(nets) < 2:
        return nets[0] if nets else None
    merged = Net(name)
    for net in nets:
        merged._absorb(net)
    return _add_relation(merged, nets, relation)


def CombineConditions(name: str, condition_nets: Sequence[Net], relation: str) -> Net | None:
    """A net whose condition is the `And` or the `Or` of other nets', which it does not run."""
    return _add_relation(Net(name), condition_nets, relation) if condition_nets else None


def Do(name: str, *nets_or_steps: Any) -> ExecutionStep:
    """Runs them once, in order."""
    return _step(name, "Do", _listed(*nets_or_steps))


def DoParallel(name: str, *nets_or_steps: Any) -> ExecutionStep:
    """Runs them once, side by side."""
    steps = [core.to_execution_step(part) for part in _listed(*nets_or_steps)]
    return _step(name, "DoParallel", steps, concurrent_substeps=True)


def For(name: str, nets_or_steps: Any, iter_num: int) -> ExecutionStep:
    """Runs a body `iter_num` times."""
    return _step(name, "For", _listed(nets_or_steps), num_iter=max(iter_num, 0))


def _guarded(
    name: str,
    kind: str,
    condition: Any,
    body: Any,
    *,
    goes_on_if: bool,
    test_last: bool = False,
    once: bool = False,
) -> ExecutionStep:
    """Repeats a body for as long as the condition equals `goes_on_if`.

    A step stops after whichever of its parts sets its stop blob. So that blob is a private one,
    which only the test writes, and a body that changes the condition still runs to its end.
    """
    test = Net(f"{name}/{kind}_test")
    stop = (test.Not if goes_on_if else test.Copy)(_blob(condition))
    tests = [condition, test] if isinstance(condition, Net) else [test]
    parts = _listed(body, tests) if test_last else _listed(tests, body)
    inner = _step(name, f"{kind}_body", parts, should_stop_blob=stop, only_once=once or None)
    return _step(name, kind, [BoolNet((stop, False)), inner])


def _until_blob(name: str, kind: str, stop: object, body: Any) -> ExecutionStep:
    # A reader's body sets this blob when it finds no data, and the rest of it must then not run.
    return _step(name, kind, _listed(body), should_stop_blob=stop)


def While(name: str, condition_blob_or_net: Any, nets_or_steps: Any) -> ExecutionStep:
    """Repeats a body while a condition is true."""
    return _guarded(name, "While", condition_blob_or_net, nets_or_steps, goes_on_if=True)


def DoWhile(name: str, condition_blob_or_net: Any, nets_or_steps: Any) -> ExecutionStep:
    """Like `While`, with the test after the body."""
    condition = condition_blob_or_net
    return _guarded(name, "DoWhile", condition, nets_or_steps, goes_on_if=True, test_last=True)


def Until(name: str, condition_blob_or_net: Any, nets_or_steps: Any) -> ExecutionStep:
    """Repeats a body until a condition is true. A blob is tested after each part of the body."""
    condition = condition_blob_or_net
    if not isinstance(condition, Net):
        return _until_blob(name, "Until", condition, nets_or_steps)
    return _guarded(name, "Until", condition, nets_or_steps, goes_on_if=False)


def DoUntil(name: str, condition_blob_or_net: Any, nets_or_steps: Any) -> ExecutionStep:
    """Like `Until`, but a net is tested after the body."""
    condition = condition_blob_or_net
    if not isinstance(condition, Net):
        return _until_blob(name, "DoUntil", condition, nets_or_steps)
    return _guarded(name, "DoUntil", condition, nets_or_steps, goes_on_if=False, test_last=True)


def _switch(name: str, cases: list[Any], runs_if: bool) -> ExecutionStep:
    steps = [
        _guarded(name, "Case", condition, body, goes_on_if=runs_if, once=True)
        for condition, body in cases
    ]
    return _step(name, "Switch", steps)


def Switch(name: str, *conditions: Any) -> ExecutionStep:
    """Of pairs of a condition and a body, runs every body whose condition is true."""
    return _switch(name, _listed(*conditions), True)


def SwitchNot(name: str, *conditions: Any) -> ExecutionStep:
    """Of pairs of a condition and a body, runs every body whose condition is false."""
    return _switch(name, _listed(*conditions), False)


def _branch(name: str, condition: Any, if_true: Any, if_false: Any) -> ExecutionStep:
    # The first arm may change the condition's blob, so both test a copy.
    remember = Net(f"{name}/If_condition")
    taken = remember.Copy(_blob(condition))
    parts: list[Any] = [condition, remember] if isinstance(condition, Net) else [remember]
    for body, runs_if in ((if_true, True), (if_false, False)):
        if body:
            parts.append(_guarded(name, "Arm", taken, body, goes_on_if=runs_if, once=True))
    return _step(name, "If", parts)


def If(
    name: str, condition_blob_or_net: Any, true_nets_or_steps: Any, false_nets_or_steps: Any = None
) -> ExecutionStep:
    """Runs the first body if the condition is true, and otherwise any second one."""
    return _branch(name, condition_blob_or_net, true_nets_or_steps, false_nets_or_steps)


def IfNot(
    name: str, condition_blob_or_net: Any, true_nets_or_steps: Any, false_nets_or_steps: Any = None
) -> ExecutionStep:
    """Runs the first body if the condition is false, and otherwise any second one."""
    return _branch(name, condition_blob_or_net, false_nets_or_steps, true_nets_or_steps)
