"""Deciding which blobs of a net may be shared or freed, and rewriting it so."""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Union

from doppio.caffe2 import core, scope
from doppio.caffe2.memonger._grouping import (
    ASSIGNERS,
    Assigner,
    AssignmentAlgorithm,
    Group,
    Member,
    compute_assignments_greedy,
    compute_blob_assignments,
    compute_ranges,
)
from doppio.caffe2.proto.caffe2_pb2 import NetDef, OperatorDef

_Blob = Union[str, core.BlobReference]

# These use the names of their blobs, their memory, or what their outputs held in the last run.
_OPERATORS_THAT_PIN = frozenset(
    {"Accumulate", "Alias", "Checkpoint", "Load", "Print", "RecurrentNetwork", "Save"}
)
_RECURRENT_GRADIENT = "RecurrentNetworkGradient"


class Optimization(NamedTuple):
    """A rewritten net, its groups of blobs, and the name that each grouped blob now has."""

    net: NetDef
    assignments: list[Group]
    blob_assignments: dict[str, str]


def _names(blobs: Iterable[_Blob] | None) -> set[str]:
    return {str(blob) for blob in blobs or ()}


def _nested(op: OperatorDef) -> Iterator[OperatorDef]:
    """The operators of the nets among an operator's arguments, at any depth."""
    for argument in op.arg:
        for net in (argument.n, *argument.nets):
            for inner in net.op:
                yield inner
                yield from _nested(inner)


def _temporaries(net: NetDef) -> set[str]:
    """The blobs that are no input, result or state of a net: each run writes, then reads them."""
    pinned = {*net.external_input, *net.external_output}
    written: set[str] = set()
    unread: set[str] = set()
    for op in net.op:
        pinned.update(blob for blob in op.input if blob not in written)
        nested = list(_nested(op))
        for each in nested:
            pinned.update(each.input, each.output)
        # The gradient of a recurrent network can be told the new names of its blobs.
        if op.type in _OPERATORS_THAT_PIN or (nested and op.type != _RECURRENT_GRADIENT):
            pinned.update(op.input, op.output)
        written.update(op.output)
        unread.difference_update(op.input)
        unread.update(op.output)
    return written - pinned - unread


def _groups(
    net: NetDef,
    shared: Collection[str],
    sizes: Mapping[str, int] | None = None,
    hosts: Collection[str] = (),
    assign: Assigner = compute_assignments_greedy,
) -> list[Group]:
    """Puts each blob in a group. Only `shared` ones get company, and `hosts` each start a group."""
    temporaries = _temporaries(net)
    groups: list[Group] = []
    by_device: defaultdict[tuple[int, int], list[Member]] = defaultdict(list)
    for blob, life in compute_ranges(net.op, sizes).items():
        if blob in shared and blob in temporaries and life.defined is not None:
            op = net.op[life.defined]
            device = op.device_option if op.HasField("device_option") else net.device_option
            by_device[device.device_type, device.device_id].append((blob, life))
        else:
            groups.append([(blob, life)])
    for members in by_device.values():
        groups += assign(members, [[member] for member in members if member[0] in hosts])
    return groups


def apply_assignments(net: NetDef, blob_assignments: Mapping[str, str]) -> None:
    """Renames the inputs and outputs of a net's operators, in place."""
    for op in net.op:
        if op.type == _RECURRENT_GRADIENT:
            for blob in dict.fromkeys([*op.input, *op.output]):
                if blob_assignments.get(blob, blob) != blob:
                    op.arg.add(name=f"{blob}.rename", s=blob_assignments[blob].encode())
        for blobs in (op.input, op.output):
            blobs[:] = [blob_assignments.get(blob, blob) for blob in blobs]


def _rewritten(net: NetDef, groups: list[Group]) -> Optimization:
    names = compute_blob_assignments(groups)
    net = copy.deepcopy(net)
    apply_assignments(net, names)
    return Optimization(net, groups, names)


def _in_scope(net: NetDef, namescope: str) -> set[str]:
    """The blobs that a net writes in a name scope, with the parts of gradients that it adds up."""
    prefix = scope._as_prefix(namescope)
    return {blob for op in net.op for blob in op.output if blob.startswith((prefix, f"_{prefix}"))}


def share_grad_blobs(
    net: core.Net,
    losses: Iterable[_Blob],
    param_grads: Iterable[_Blob | core.GradientSlice],
    namescope: str,
    dont_share_blobs: Iterable[_Blob] | None = None,
    share_activations: bool = False,
    blob_shapes: Mapping[str, Sequence[int]] | None = None,
) -> NetDef:
    """A copy of a net in which the gradients that pass between layers share blobs.

    With `share_activations` they also overwrite the outputs of layers that have weights, once those
    are used up, but for the last two layers.
    """
    proto = net.Proto()
    kept = _names(losses) | _names(dont_share_blobs)
    for gradient in param_grads:
        kept |= _names(gradient if isinstance(gradient, tuple) else [gradient])
    free = _in_scope(proto, namescope) - kept
    gradients = {blob for blob in free if blob.endswith("_grad") or "_grad_autosplit_" in blob}
    layers = [blob for op in proto.op for blob in op.output if f"{blob}_w" in op.input]
    activations = free.intersection(layers[:-2] if share_activations else ())
    sizes = {str(blob): math.prod(shape) for blob, shape in (blob_shapes or {}).items()}
    return _rewritten(proto, _groups(proto, gradients | activations, sizes, activations)).net


def optimize_inference_for_dag(
    net: core.Net, input_blobs: Iterable[_Blob], namescope: str = ""
) -> NetDef:
    """A copy of a forward net in which the intermediate results of a name scope share blobs."""
    proto = net.Proto()
    if any(op.is_gradient_op for op in proto.op):
        raise AssertionError(f"net `{proto.name}` has gradient operators; use share_grad_blobs")
    shared = _in_scope(proto, namescope) - _names(input_blobs)
    return _rewritten(proto, _groups(proto, shared)).net


def optimize_interference(
    net: NetDef,
    static_blobs: Iterable[_Blob],
    ordering_function: Callable[[Any], Any] | None = None,
    blob_sizes: Mapping[str, int] | None = None,
    algo: AssignmentAlgorithm = AssignmentAlgorithm.GREEDY,
) -> Optimization:
    """Lets all intermediate results but `static_blobs` share blobs, in a copy of a net.

    The operators keep their order, so `ordering_function` has no effect.
    """
    shared = _in_scope(net, "") - _names(static_blobs)
    return _rewritten(net, _groups(net, shared, blob_sizes, assign=ASSIGNERS[algo]))


def optimize_inference_fast(net: NetDef, static_blobs: Iterable[_Blob]) -> NetDef:
    """The net that `optimize_interference` gives."""
    return optimize_interference(net, static_blobs).net


def release_blobs_when_used(
    netproto: NetDef,
    dont_free_blobs: Iterable[_Blob],
    selector_fun: Callable[[str], bool] | None = None,
) -> NetDef:
    """A copy of a net that frees each intermediate result after its last use."""
    freed = set(filter(selector_fun, _temporaries(netproto) - _names(dont_free_blobs)))
    ranges = compute_ranges(netproto.op)
    net = copy.deepcopy(netproto)
    del net.op[:]
    for index, op in enumerate(netproto.op):
        net.op.append(op)
        for blob in sorted(freed.intersection(op.input)):
            if ranges[blob].used == index:
                net.op.add(type="Free", input=[blob], output=[blob])
    return net


def _wiring(net: NetDef) -> Iterator[object]:
    """For each operator, what it is and which earlier outputs it reads."""
    sources: dict[str, tuple[int, int]] = {}
    for index, op in enumerate(net.op):
        yield op.type, op.engine, op.device_option, [sources.get(blob) for blob in op.input]
        sources.update((blob, (index, output)) for output, blob in enumerate(op.output))


def verify_graph_equality(net_a: NetDef, net_b: NetDef) -> bool:
    """Whether two nets connect the same operators in the same way, whatever their blobs' names."""
    return list(_wiring(net_a)) == list(_wiring(net_b))


def verify_inplace_blobs(net_a: NetDef, net_b: NetDef) -> bool:
    """Whether the operators of two nets overwrite the same inputs."""

    def overwritten(net: NetDef) -> list[object]:
        return [(op.type, [x == y for x in op.input for y in op.output]) for op in net.op]

    return overwritten(net_a) == overwritten(net_b)
