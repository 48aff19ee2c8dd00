"""Operators as functions of arrays: `Functional.Relu(x)[0]`."""

from __future__ import annotations

import functools
from collections import namedtuple
from collections.abc import Callable, Iterable
from typing import Any

from doppio.caffe2 import core, scope, workspace
from doppio.caffe2.proto.caffe2_pb2 import NetDef, OperatorDef

__all__ = ["Functional", "namedtupledict"]

# An operator that accepts this many outputs accepts any number.
_MANY = 16


def namedtupledict(typename: str, field_names: Iterable[str], **kwargs: Any) -> Any:
    """A named tuple type whose instances can also be indexed by a field's name."""
    names = list(field_names)
    make_type: Any = namedtuple
    kind = make_type(typename, names, **{"rename": True, **kwargs})
    positions = {name: position for position, name in enumerate(names)}

    def get(self: tuple[Any, ...], key: Any) -> Any:
        return tuple.__getitem__(self, positions[key] if isinstance(key, str) else key)

    kind.__getitem__ = get
    return kind


def _candidates(op: OperatorDef, counts: Iterable[int]) -> Iterable[OperatorDef]:
    """The operator with each number of outputs: new blobs, and then its inputs in place."""
    for count in counts:
        fresh = [f"output_{index}" for index in range(count)]
        for outputs in (fresh, [*op.input[:1], *fresh[1:]][:count]):
            candidate = OperatorDef(output=outputs)
            candidate.MergeFrom(op)
            yield candidate


def _call(op_type: str, *inputs: object, num_output: int | None = None, **args: Any) -> Any:
    """Runs an operator with `num_output` outputs, or else with as many as it can give."""
    space = workspace.Workspace()
    names = [core.BlobReference(f"input_{index}") for index in range(len(inputs))]
    with scope.EmptyDeviceScope():
        op = core.CreateOperator(op_type, names, [], **args)
    for name, value in zip(names, inputs):
        space.feed_blob(name, value, op.device_option)

    counts = range(_MANY, -1, -1) if num_output is None else [num_output]
    refusals: dict[int, RuntimeError] = {}
    for candidate in _candidates(op, counts):
        try:
            net = space.create_net(NetDef(name="functional", op=[candidate]), True)
        except RuntimeError as error:
            refusals.setdefault(len(candidate.output), error)
            continue
        if num_output is None and len(candidate.output) == _MANY:
            raise ValueError(f"`{op_type}` has any number of outputs, so it needs `num_output`")
        net.run()
        fields = [f"output_{index}" for index in range(len(candidate.output))]
        return namedtupledict("output", fields)(*map(space.fetch_blob, candidate.output))
    raise ValueError(str(refusals[1 if num_output is None else num_output]))


class _Functional:
    """Each operator type is a method, which takes arrays and keywords and returns a tuple."""

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not core.IsOperator(op_type):
            raise AttributeError(f"doppio has no operator `{op_type}`")
        return functools.partial(_call, op_type)


Functional = _Functional()
