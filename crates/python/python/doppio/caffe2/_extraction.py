"""Cutting the net that predicts out of one that trains."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from doppio.caffe2 import core, utils
from doppio.caffe2.proto.caffe2_pb2 import DeviceOption, NetDef, OperatorDef


def _prepare_to_predict(op: OperatorDef, device: DeviceOption | None) -> None:
    """Moves an operator to `device`, with any step net, and drops its backward step net."""
    if device is not None:
        op.device_option.CopyFrom(device)
    if op.type == "RecurrentNetwork":
        for arg in op.arg:
            if arg.name == "backward_step_net":
                arg.ClearField("n")
                arg.ClearField("s")
            for inner in arg.n.op:
                _prepare_to_predict(inner, device)


def ExtractPredictorNet(
    net_proto: NetDef,
    input_blobs: Iterable[object],
    output_blobs: Iterable[object],
    device: DeviceOption | None = None,
    renames: Mapping[str, str] | None = None,
    disabled_inputs: Iterable[object] | None = None,
) -> tuple[core.Net, list[str]]:
    """The operators from the first that reads an input to the last that writes an output.

    Those that need a blob from outside that stretch, other than an external input, are left out.
    Returns the net, and the other blobs that it needs: its parameters.
    """
    inputs, outputs = list(map(str, input_blobs)), list(map(str, output_blobs))
    ops = list(enumerate(net_proto.op))
    readers = [at for at, op in ops if op.type != "StopGradient" and {*op.input} & {*inputs}]
    writers = [at for at, op in ops if {*op.output} & {*outputs}]
    if not readers or not writers:
        raise ValueError(f"expected operators that read {inputs} and write {outputs}")

    known = {*net_proto.external_input, *inputs} - set(map(str, disabled_inputs or []))
    part = NetDef(name=net_proto.name, external_input=inputs, external_output=outputs)
    for at, op in ops[readers[0] : writers[-1] + 1]:
        if not known.issuperset(op.input):
            continue
        if utils.ArgsToDict(op.arg).get("is_test") == 0:
            raise ValueError(f"operator {at} ({op.type}) has is_test=0; start from a test model")
        known.update(op.output)
        part.op.append(op)
        _prepare_to_predict(part.op[-1], device)

    needed = core.get_undefined_blobs(core.get_ssa(part)[0])
    part.external_input.extend(sorted(needed - {*inputs}))
    net = core.Net(part).Clone(f"{net_proto.name}_predict", renames)
    return net, list(net.Proto().external_input[len(inputs) :])
