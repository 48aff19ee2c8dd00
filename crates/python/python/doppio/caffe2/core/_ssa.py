"""Following values through a net. A value is (blob, version); version 0 comes from outside."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, MutableSequence

from google.protobuf import text_format

from doppio.caffe2._definitions import message_of
from doppio.caffe2.proto.caffe2_pb2 import NetDef, OperatorDef

RECURRENT_OPERATORS = ("RecurrentNetwork", "RecurrentNetworkGradient")

Value = tuple[str, int]
Ssa = list[tuple[list[Value], list[Value]]]


def get_ssa(net: object, blob_versions: dict[str, int] | None = None) -> tuple[Ssa, dict[str, int]]:
    """The values that each operator reads and writes, and each blob's final version."""
    proto: NetDef = message_of(net)
    versions = {} if blob_versions is None else blob_versions
    for blob in proto.external_input:
        versions.setdefault(blob, 0)
    ssa = []
    for op in proto.op:
        reads = [(blob, versions.setdefault(blob, 0)) for blob in op.input]
        versions.update({blob: versions.get(blob, 0) + 1 for blob in op.output})
        ssa.append((reads, [(blob, versions[blob]) for blob in op.output]))
    return ssa, versions


def get_undefined_blobs(ssa: Ssa) -> set[str]:
    """The blobs that are read before they are written."""
    return {blob for reads, _ in ssa for blob, version in reads if version == 0}


def get_output_producers(ssa: Ssa) -> dict[Value, int]:
    """The position of the operator that writes each value."""
    return {value: position for position, (_, writes) in enumerate(ssa) for value in writes}


def get_op_ids_in_path(
    ssa: Ssa, blob_versions: Mapping[str, int], inputs: Iterable[object], outputs: Iterable[object]
) -> list[int]:
    """The positions of the operators that compute the final `outputs` from the final `inputs`."""
    given, needed = ({(str(b), blob_versions[str(b)]) for b in side} for side in (inputs, outputs))
    positions = []
    for position, (reads, writes) in reversed(list(enumerate(ssa))):
        if any(value in needed and value not in given for value in writes):
            positions.append(position)
            needed.update(reads)
    return positions[::-1]


def free_blobs(ops: Iterable[OperatorDef]) -> tuple[list[str], list[str]]:
    """In order, the blobs that `ops` need from outside and those they leave unread."""
    inputs: dict[str, None] = {}
    was_read: dict[str, bool] = {}
    for op in ops:
        inputs.update({blob: None for blob in op.input if blob not in was_read})
        was_read.update({blob: True for blob in op.input if blob in was_read})
        was_read.update(dict.fromkeys(op.output, False))
    return list(inputs), [blob for blob, read in was_read.items() if not read]


def rename_blobs(net: NetDef, names: Mapping[str, str]) -> None:
    """Renames blobs throughout a net, and in the nested nets that share its workspace."""
    lists: list[MutableSequence[str]] = [net.external_input, net.external_output]
    for op in net.op:
        lists += [op.input, op.output, op.control_input]
        # `Do` runs its net in a workspace of its own, and binds blobs by position.
        for arg in op.arg:
            if arg.HasField("n") and op.type != "Do":
                rename_blobs(arg.n, names)
        if op.type in RECURRENT_OPERATORS:
            _rename_recurrent_arguments(op, names)
    for blobs in lists:
        blobs[:] = [names.get(blob, blob) for blob in blobs]


def _rename_recurrent_arguments(op: OperatorDef, names: Mapping[str, str]) -> None:
    """Renames the blobs in the arguments of a recurrent network, before its inputs and outputs."""
    history = op.output[-1] if op.type == "RecurrentNetwork" else op.input[-1]
    arguments = {arg.name: arg for arg in op.arg}
    own = {}
    if names.get(history, history) != history and "recurrent_states" in arguments:
        # A copy with a history of its own must not share the states either.
        for state in map(bytes.decode, arguments["recurrent_states"].strings):
            own.update({blob: f"{names[history]}/{blob}" for blob in (state, f"{state}_grad")})

    def renamed(blob: bytes) -> bytes:
        return own.get(blob.decode(), names.get(blob.decode(), blob.decode())).encode()

    for name, arg in arguments.items():
        arg.strings[:] = list(map(renamed, arg.strings))
        if name == "timestep":
            arg.s = renamed(arg.s)
        elif name.endswith("step_net") and arg.s:
            text_format.Parse(arg.s, arg.n)
            arg.ClearField("s")
            rename_blobs(arg.n, names)
