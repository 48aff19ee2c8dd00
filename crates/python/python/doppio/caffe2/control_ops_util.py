"""Adds `If` and `While` operators whose bodies have private blobs.

Each body runs under `Do`, in a workspace of its own that sees only the blobs of `lexical_scope`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from doppio.caffe2 import core

__all__ = ["add_if_op", "add_while_op", "get_external_blob_names"]


def get_external_blob_names(
    net: core.Net, lexical_scope: Iterable[object]
) -> tuple[set[str], set[str]]:
    """The blobs of the scope that a body reads, and those that it writes."""
    visible = set(map(str, lexical_scope))
    ssa, versions = core.get_ssa(net)
    inputs = core.get_undefined_blobs(ssa)
    if hidden := sorted(inputs - visible):
        raise ValueError(
            f"`{net}` reads {hidden}, which it cannot see; "
            "list them in `external_blobs` or `initial_scope`"
        )
    return inputs, {blob for blob in visible if versions.get(blob)}


def _add(
    net: core.Net, op_type: str, condition: Any, shared: Iterable[object], **bodies: core.Net | None
) -> None:
    visible = {*map(str, shared), str(condition)}
    nets = {}
    reads = set()
    writes = set()
    for argument, body in bodies.items():
        if body is None:
            continue
        inputs, outputs = map(sorted, get_external_blob_names(body, visible))
        bound = list(dict.fromkeys(inputs + outputs))
        private = str(net.CreateScope([], net.NextScopedBlob(f"{net}/{argument}_scope")))
        operands = [*inputs, private], [*outputs, private]
        wrapper = core.Net(argument)
        wrapper.Do(
            *(map(core.BlobReference, blobs) for blobs in operands),
            net=body.Proto(),
            inner_blobs=bound,
            outer_blobs_idx=[(inputs + outputs).index(blob) for blob in bound],
        )
        nets[argument] = wrapper.Proto()
        reads.update(operands[0])
        writes.update(operands[1])
    references = [list(map(core.BlobReference, sorted(blobs))) for blobs in (reads, writes)]
    getattr(net, op_type)([condition, *references[0]], references[1], **nets)


def add_if_op(
    if_net: core.Net,
    cond_blob: Any,
    lexical_scope: Iterable[object],
    then_net: core.Net,
    else_net: core.Net | None = None,
) -> None:
    """Makes `if_net` run one body or the other."""
    _add(if_net, "If", cond_blob, lexical_scope, then_net=then_net, else_net=else_net)


def add_while_op(
    while_net: core.Net,
    cond_blob: Any,
    lexical_scope: Iterable[object],
    loop_body_net: core.Net,
    condition_body_net: core.Net | None = None,
) -> None:
    """Makes `while_net` repeat a body. Any `condition_body_net` sets the blob before each test."""
    shared = list(lexical_scope)
    if condition_body_net is not None and cond_blob not in shared:
        while_net.Const(False, cond_blob)
    _add(while_net, "While", cond_blob, shared, loop_net=loop_body_net, cond_net=condition_body_net)
