"""Rewrites nets so that blobs which are never needed at the same time share one name.

A blob lives from the operator that first writes it to the last one that names it. Blobs are taken
in the order of their births, and each moves into the best-fitting blob of its device that is dead
by then. Operators keep their order, and every type of net orders the uses of one name, so the
results do not change. A predictor plans its own memory, and needs none of this.
"""

from __future__ import annotations

import copy
import enum
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Union

import numpy as np

from doppio.caffe2 import core, workspace
from doppio.caffe2.proto.caffe2_pb2 import DeviceOption, NetDef, OperatorDef, TensorProto

__all__ = [
    "AssignmentAlgorithm",
    "LiveRange",
    "Optimization",
    "Statistics",
    "apply_assignments",
    "blob_nbytes",
    "collect_blob_sizes",
    "compute_blob_assignments",
    "compute_ranges",
    "compute_statistics",
    "estimate_memory_usage",
    "optimize_inference_fast",
    "optimize_inference_for_dag",
    "optimize_interference",
    "release_blobs_when_used",
    "share_grad_blobs",
    "verify_graph_equality",
    "verify_inplace_blobs",
]

_Blob = Union[str, core.BlobReference]

# These use the names of their blobs, their memory, or what their outputs held in the last run.
_OPERATORS_THAT_PIN = frozenset({"Accumulate", "Alias", "Checkpoint", "Load", "Print", "Save"})

_ELEMENT_BYTES: dict[int, int] = {
    TensorProto.BOOL: 1,
    TensorProto.INT8: 1,
    TensorProto.UINT8: 1,
    TensorProto.FLOAT16: 2,
    TensorProto.INT16: 2,
    TensorProto.UINT16: 2,
    TensorProto.FLOAT: 4,
    TensorProto.INT32: 4,
    TensorProto.DOUBLE: 8,
    TensorProto.INT64: 8,
}


class LiveRange(NamedTuple):
    """The first operator that writes a blob, the last that reads it, and its size in bytes."""

    defined: int | None
    used: int | None
    size: int | None


# The blobs that share one name, in the order in which they hold it.
_Group = list[tuple[str, LiveRange]]


class Optimization(NamedTuple):
    """A rewritten net, its groups of blobs, and the name that each grouped blob now has."""

    net: NetDef
    assignments: list[_Group]
    blob_assignments: dict[str, str]


class Statistics(NamedTuple):
    """The bytes that some blobs take, without sharing and with it."""

    baseline_nbytes: int
    optimized_nbytes: int


class AssignmentAlgorithm(enum.Enum):
    """Caffe2's ways to form groups. Here both mean the best fit."""

    GREEDY = 0
    DYNAMIC_PROGRAMMING = 1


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
        if nested or op.type in _OPERATORS_THAT_PIN:
            for each in (op, *nested):
                pinned.update(each.input, each.output)
        written.update(op.output)
        unread.difference_update(op.input)
        unread.update(op.output)
    return written - pinned - unread


def compute_ranges(
    linearized_ops: Iterable[OperatorDef], blob_sizes: Mapping[str, int] | None = None
) -> dict[str, LiveRange]:
    """The range of each blob of the operators, in the order in which they are first named."""
    ranges: dict[str, LiveRange] = {}
    for index, op in enumerate(linearized_ops):
        for blob in (*op.input, *op.output):
            defined, used, size = ranges.get(blob, (None, None, (blob_sizes or {}).get(blob)))
            if defined is None and blob in op.output:
                defined = index
            ranges[blob] = LiveRange(defined, index if blob in op.input else used, size)
    return ranges


def _groups(
    net: NetDef,
    shared: Collection[str],
    sizes: Mapping[str, int] | None = None,
    unmoved: Collection[str] = (),
) -> list[_Group]:
    """Puts each blob in a group. Only `shared` ones get company, and `unmoved` ones come first."""
    temporaries = _temporaries(net)
    groups: list[_Group] = []
    open_groups: defaultdict[tuple[int, int], list[_Group]] = defaultdict(list)

    def misfit(group: _Group, size: int | None) -> int:
        return abs(max(member.size or 0 for _, member in group) - (size or 0))

    for blob, life in compute_ranges(net.op, sizes).items():
        group: _Group = []
        if blob in shared and blob in temporaries and life.defined is not None:
            op = net.op[life.defined]
            device = op.device_option if op.HasField("device_option") else net.device_option
            candidates = open_groups[device.device_type, device.device_id]
            dead = [each for each in candidates if (each[-1][1].used or 0) < life.defined]
            if dead and blob not in unmoved:
                group = min(dead, key=lambda each: misfit(each, life.size))
            else:
                candidates.append(group)
        if not group:
            groups.append(group)
        group.append((blob, life))
    return groups


def compute_blob_assignments(assignments: Iterable[_Group]) -> dict[str, str]:
    """The name of each blob that shares one, which is that of the first in its group."""
    return {blob: group[0][0] for group in assignments if len(group) > 1 for blob, _ in group}


def apply_assignments(net: NetDef, blob_assignments: Mapping[str, str]) -> None:
    """Renames the inputs and outputs of a net's operators, in place."""
    for op in net.op:
        for blobs in (op.input, op.output):
            blobs[:] = [blob_assignments.get(blob, blob) for blob in blobs]


def _rewritten(net: NetDef, groups: list[_Group]) -> Optimization:
    names = compute_blob_assignments(groups)
    net = copy.deepcopy(net)
    apply_assignments(net, names)
    return Optimization(net, groups, names)


def _in_scope(net: NetDef, namescope: str) -> set[str]:
    """The blobs that a net writes in a name scope, with the parts of gradients that it adds up."""
    prefix = namescope and namescope.removesuffix("/") + "/"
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

    The operators keep their order, so `ordering_function` and `algo` have no effect.
    """
    return _rewritten(net, _groups(net, _in_scope(net, "") - _names(static_blobs), blob_sizes))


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


def estimate_memory_usage(
    protos: Iterable[NetDef],
    shapes: Mapping[str, Sequence[int]],
    types: Mapping[str, int],
    devicescope: DeviceOption,
) -> tuple[int, int, dict[str, int]]:
    """The bytes that nets allocate on a device: in all, at most at once, and by operator type.

    A blob whose shape or type is not given counts for nothing.
    """
    held: dict[str, int] = {}
    by_type: defaultdict[str, int] = defaultdict(int)
    peak = 0
    for op in (op for proto in protos for op in proto.op):
        for blob in op.output:
            if op.type in ("Free", "Alias"):
                held.pop(blob, None)
            elif op.device_option == devicescope and blob not in held:
                element = _ELEMENT_BYTES.get(types.get(blob, TensorProto.UNDEFINED), 0)
                held[blob] = element * math.prod(shapes.get(blob, [0]))
                by_type[op.type] += held[blob]
        peak = max(peak, sum(held.values()))
    return sum(by_type.values()), peak, by_type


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


def blob_nbytes(blob: _Blob) -> int:
    """The size of a tensor of the current workspace, or 0 for any other name."""
    try:
        value = workspace.FetchBlob(blob)
    except RuntimeError:
        return 0
    return value.nbytes if isinstance(value, np.ndarray) else 0


def collect_blob_sizes(net: NetDef) -> dict[str, int]:
    """The present size of each blob of a net."""
    return {blob: blob_nbytes(blob) for blob in compute_ranges(net.op)}


def compute_statistics(assignments: Iterable[_Group]) -> Statistics:
    """What sharing saves, by the present sizes of the blobs."""
    sizes = [[blob_nbytes(blob) for blob, _ in group] for group in assignments]
    return Statistics(sum(map(sum, sizes)), sum(map(max, sizes)))
