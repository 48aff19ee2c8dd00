"""Branches and loops whose bodies are models. They have no gradient."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from doppio.caffe2 import core
from doppio.caffe2.brew._registry import Register
from doppio.caffe2.model_helper import ModelHelper


def _add(
    net: core.Net,
    op_type: str,
    condition: Any,
    shared: Iterable[object],
    **bodies: ModelHelper | None,
) -> None:
    """Each body runs under `Do`, in a workspace of its own that sees only the `shared` blobs."""
    visible = {*map(str, shared), str(condition)}
    nets, reads, writes = {}, set(), set()
    for argument, body in bodies.items():
        if body is None:
            continue
        ssa, versions = core.get_ssa(body.net)
        inputs = sorted(core.get_undefined_blobs(ssa))
        if hidden := [blob for blob in inputs if blob not in visible]:
            raise ValueError(f"model `{body.name}` reads {hidden}; list them in `external_blobs`")
        outputs = sorted(blob for blob in visible if versions.get(blob))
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


@Register
def cond(
    model: ModelHelper,
    cond_blob: Any,
    external_blobs: Iterable[object],
    then_model: ModelHelper,
    else_model: ModelHelper | None = None,
) -> None:
    """Runs one model or the other. They share only `external_blobs` with `model`."""
    _add(model.net, "If", cond_blob, external_blobs, then_net=then_model, else_net=else_model)


@Register
def loop(
    model: ModelHelper,
    cond_blob: Any,
    external_blobs: Iterable[object],
    loop_model: ModelHelper,
    cond_model: ModelHelper | None = None,
) -> None:
    """Runs `loop_model` while `cond_blob` is true. Any `cond_model` sets it before each test."""
    shared = list(external_blobs)
    if cond_model is not None and cond_blob not in shared:
        model.net.Const(False, cond_blob)
    _add(model.net, "While", cond_blob, shared, loop_net=loop_model, cond_net=cond_model)
