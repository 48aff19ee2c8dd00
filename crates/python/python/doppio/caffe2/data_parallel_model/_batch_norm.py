"""Batch normalisation with the statistics of all the devices of a machine.

The replicas' copies of a normalisation must meet, forwards and backwards. So each set of copies
becomes one node of the net's dependency graph, and the net is sorted anew. Before each such node
go operators that add up the sums which `SpatialBN` and its gradient take as two further inputs.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter

from doppio.caffe2 import core, scope, utils
from doppio.caffe2.core import BlobReference, Net
from doppio.caffe2.core._order import lowest_first
from doppio.caffe2.data_parallel_model._replicas import Replicas
from doppio.caffe2.proto.caffe2_pb2 import OperatorDef


def _uses_batch_statistics(op: OperatorDef) -> bool:
    is_normalisation = op.type in ("SpatialBN", "SpatialBNGradient")
    return is_normalisation and not utils.ArgsToDict(op.arg).get("is_test")


def _nodes(replicas: Replicas, ops: Sequence[OperatorDef]) -> list[int]:
    """Each operator's node: its position, or that of the first copy of the same normalisation."""
    seen: Counter[tuple[int, str]] = Counter()
    first_copies: dict[tuple[str, int], int] = {}
    nodes = list(range(len(ops)))
    for position, op in enumerate(ops):
        # The second input is the scale, which belongs to one replica.
        device = replicas.owner(op.input[1]) if _uses_batch_statistics(op) else None
        if device is not None:
            seen[device, op.type] += 1
            nodes[position] = first_copies.setdefault((op.type, seen[device, op.type]), position)
    return nodes


def _schedule(ops: Sequence[OperatorDef], nodes: list[int]) -> Iterator[list[OperatorDef]]:
    """The operators of each node, in the nearest order to the net's that keeps its meaning."""
    members = defaultdict(list)
    graph: TopologicalSorter[int] = TopologicalSorter()
    writer: dict[str, int] = {}
    readers = defaultdict[str, set[int]](set)
    for op, node in zip(ops, nodes):
        members[node].append(op)
        earlier = {writer[blob] for blob in (*op.input, *op.output) if blob in writer}
        for blob in op.input:
            readers[blob].add(node)
        for blob in op.output:
            earlier |= readers.pop(blob, set())
            writer[blob] = node
        graph.add(node, *earlier - {node})
    return (members[node] for node in lowest_first(graph))


def _forward_sums(net: Net, op: OperatorDef) -> list[BlobReference]:
    """Adds the sums of `x` and of its squares for each channel."""
    out = BlobReference(op.output[0])
    x = BlobReference(op.input[0])
    if utils.ArgsToDict(op.arg).get("order") in ("NHWC", b"NHWC"):
        x = net.NHWC2NCHW(x, out + "_planes")
    rows, _ = net.Reshape(x, [out + "_rows", out + "_rows_shape"], shape=[0, 0, -1])
    squares = net.Sqr(rows, out + "_squares")
    return [
        net.ReduceSum(values, out + suffix, axes=[0, 2], keepdims=0)
        for values, suffix in ((rows, "_sums"), (squares, "_sumsq"))
    ]


def _backward_sums(net: Net, op: OperatorDef) -> list[BlobReference]:
    """Adds the gradients of the scale and the bias over one device's batch."""
    outputs = [BlobReference(op.input[1]) + f"_local_d{name}" for name in ("x", "scale", "bias")]
    net.SpatialBNGradient(list(map(BlobReference, op.input)), outputs, arg=op.arg)
    return outputs[1:]


def combine(replicas: Replicas) -> None:
    """Rewrites the model's net, which must be the same on each device."""
    if len(replicas.devices) == 1:
        return
    definition = replicas.model.Proto()
    ops = list(definition.op)
    net = core.Net("combined_batch_norm")
    for copies in _schedule(ops, _nodes(replicas, ops)):
        if len(copies) > 1:
            copies.sort(key=lambda op: replicas.devices.index(replicas.owner(op.input[1]) or 0))
            _add_sums(replicas, net, copies)
        net.extend_ops(copies)
    del definition.op[:]
    definition.op.extend(net.Proto().op)


def _add_sums(replicas: Replicas, net: Net, copies: list[OperatorDef]) -> None:
    if len(copies) != len(replicas.devices):
        raise ValueError(f"only some devices have the normalisation of `{copies[0].input[0]}`")
    local_sums = _forward_sums if copies[0].type == "SpatialBN" else _backward_sums
    sums = []
    for op in copies:
        with scope.DeviceScope(op.device_option):
            sums.append(local_sums(net, op))
        op.input.extend(map(str, sums[-1]))
        op.arg.append(utils.MakeArgument("num_batches", len(copies)))
    for blobs in zip(*sums):
        replicas.sum_here(net, blobs)
        replicas.spread(net, blobs)
