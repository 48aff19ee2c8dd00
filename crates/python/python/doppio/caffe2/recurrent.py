"""Running a net once for each step of a sequence, with `RecurrentNetwork`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from doppio.caffe2 import core, utils, workspace
from doppio.caffe2.core import BlobReference
from doppio.caffe2.core._blobs import references
from doppio.caffe2.core._ssa import RECURRENT_OPERATORS
from doppio.caffe2.proto.caffe2_pb2 import NetDef, OperatorDef

__all__ = ["recurrent_net", "retrieve_step_blobs", "set_rnn_executor_config"]


class _State(NamedTuple):
    """The names of a state: for all steps, before one step, and after it."""

    rows: str
    before: str
    after: str


def _columns(prefix: str, keys: Sequence[str], rows: Sequence[Sequence[Any]]) -> dict[str, Any]:
    """A table as the operator takes it, with an argument for each column."""
    return {f"{prefix}_{key}": [row[column] for row in rows] for column, key in enumerate(keys)}


_LINK = ("internal", "external", "offset")


def recurrent_net(
    net: core.Net,
    cell_net: core.Net,
    inputs: Sequence[tuple[Any, Any]],
    initial_cell_inputs: Iterable[tuple[Any, Any]],
    links: Mapping[Any, Any],
    timestep: object = None,
    scope: object = None,
    outputs_with_grads: Iterable[int] = (0,),
    recompute_blobs_on_backward: Iterable[object] | None = None,
    forward_only: bool = False,
) -> tuple[BlobReference, ...]:
    """Adds an operator to `net` that runs `cell_net` over a sequence.

    `inputs` is one pair: the cell's name for a step, and the sequence `[steps, examples, ...]`.
    `initial_cell_inputs` pairs the cell's name for each old state with its first value, and `links`
    maps that name to the new state. The cell finds the step's number in `timestep`. Its other
    external inputs are blobs of `net`, such as weights.

    Returns two blobs for each state: its values after all steps, and after the last. Gradients flow
    only through those numbered in `outputs_with_grads`. `recompute_blobs_on_backward` saves the
    memory of some blobs of the cell, and `forward_only` that of all.
    """
    if len(inputs) != 1:
        raise ValueError(f"expected one input sequence, found {len(inputs)}")
    step_input = str(inputs[0][0])
    starts = list(initial_cell_inputs)
    sequence, *initial = references([inputs[0][1], *(value for _, value in starts)])
    prefix = net.NextName("recurrent") if scope is None else scope
    after = {str(old): str(new) for old, new in links.items()}
    states = [_State(f"{prefix}/{old}_states", str(old), after[str(old)]) for old, _ in starts]
    counter = "timestep" if timestep is None else str(timestep)

    cell = cell_net.Proto()
    cell.type = "simple"
    own = {step_input, counter, *(state.before for state in states)}
    shared = [BlobReference(blob) for blob in cell.external_input if blob not in own]
    op_inputs = [sequence, *initial, *shared]

    forward_links = []
    aliases = []
    for state in states:
        forward_links += [(state.before, state.rows, 0), (state.after, state.rows, 1)]
        aliases += [(state.rows, f"{state.after}_all", 1), (state.rows, f"{state.after}_last", -1)]
    forward_links.append((step_input, str(sequence), 0))

    backward: dict[str, Any] = {}
    if not forward_only:
        recomputed = sorted(map(str, recompute_blobs_on_backward or ()))
        backward_net, grads = _backward_step(cell, states, recomputed)
        backward_links = [(f"{state.after}_grad", f"{state.rows}_grad", 1) for state in states]
        sources = [*((state.before, state.rows) for state in states), (step_input, str(sequence))]
        backward_links += [(grads[old], f"{rows}_grad", 0) for old, rows in sources if old in grads]
        weights = [at for at in range(1 + len(initial), len(op_inputs)) if op_inputs[at] in grads]
        backward = {
            "backward_step_net": backward_net,
            **_columns("backward_link", _LINK, backward_links),
            "outputs_with_grads": list(outputs_with_grads),
            "param": weights,
            "param_grads": [grads[str(op_inputs[at])] for at in weights],
            "recompute_blobs_on_backward": recomputed,
        }

    outputs = [BlobReference(output) for _, output, _ in aliases]
    *results, _ = net.RecurrentNetwork(
        op_inputs,
        [*outputs, net.NextScopedBlob(f"{prefix}/step_workspaces")],
        step_net=cell,
        timestep=counter,
        recurrent_states=[state.rows for state in states],
        initial_recurrent_state_ids=list(range(1, 1 + len(states))),
        **_columns("link", _LINK, forward_links),
        **_columns("alias", ("src", "dst", "offset"), aliases),
        **backward,
    )
    return tuple(results)


def _backward_step(
    cell: NetDef, states: Sequence[_State], recomputed: Collection[str]
) -> tuple[NetDef, dict[str, str]]:
    """The gradient of a cell, and the name in it of the gradient of each of the cell's inputs."""
    given = {state.after: f"{state.after}_grad" for state in states}
    ops, found = core.GradientRegistry.GetBackwardPass(cell.op, given)
    net = NetDef(name=f"{cell.name}_backward", type="simple")
    net.op.extend(op for op in cell.op if any(blob in recomputed for blob in op.output))
    net.op.extend(ops)
    grads = {}
    for blob in cell.external_input:
        try:
            # Unlike `in`, a look-up fails loudly for a gradient that was lost.
            grad = found[BlobReference(blob)]
        except KeyError:
            continue
        grads[blob] = f"{blob}_grad_dense" if isinstance(grad, core.GradientSlice) else str(grad)
        if isinstance(grad, core.GradientSlice):
            net.op.add(type="SparseToDense", input=[*map(str, grad), blob], output=[grads[blob]])
    return net, grads


def set_rnn_executor_config(
    rnn_op: OperatorDef, num_threads: int | None = None, max_cuda_streams: int | None = None
) -> None:
    """Records settings for Caffe2's executor. doppio runs one step at a time, on all threads."""
    if rnn_op.type not in RECURRENT_OPERATORS:
        raise ValueError(f"expected a recurrent network, found `{rnn_op.type}`")
    for key, value in {"num_threads": num_threads, "max_cuda_streams": max_cuda_streams}.items():
        if value is not None:
            rnn_op.arg.append(utils.MakeArgument(f"rnn_executor.{key}", value))


def retrieve_step_blobs(net: core.Net, prefix: str = "rnn") -> list[bytes]:
    """Copies the blobs of each step of the latest run to the workspace, and returns their names.

    A name is `<prefix>_<blob><step>`.
    """
    names = []
    networks = [op for op in net.Proto().op if op.type == "RecurrentNetwork"]
    for number, op in enumerate(networks, start=1):
        listing = BlobReference(f"{prefix}_{number}")
        history = BlobReference(op.output[-1])
        workspace.RunOperatorOnce(
            core.CreateOperator("RecurrentNetworkBlobFetcher", [history], [listing], prefix=prefix)
        )
        names += workspace.FetchBlob(listing).tolist()
    return names
