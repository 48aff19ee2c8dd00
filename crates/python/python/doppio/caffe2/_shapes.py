"""The shapes and types of a net's blobs, found by trying its operators on scratch copies."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from doppio.caffe2 import utils
from doppio.caffe2._definitions import message_of, name_of
from doppio.caffe2._objects import Workspace
from doppio.caffe2.proto.caffe2_pb2 import OperatorDef, TensorProto


def _only_computes(op: OperatorDef) -> bool:
    """Whether an operator whose inputs are all tensors cannot wait, loop or reach outside."""
    if op.type in ("Python", "PythonGradient", "Summarize") or any(a.HasField("n") for a in op.arg):
        return False
    return bool(op.output) and (bool(op.input) or op.type.endswith("Fill"))


def InferShapesAndTypes(
    nets: Iterable[object],
    blob_dimensions: Mapping[Any, Sequence[int]] | None = None,
    nets_proto: bool = False,
    blob_types: Mapping[Any, int] | None = None,
) -> tuple[dict[str, list[int]], dict[str, int]]:
    """The shape and the `core.DataType` of each blob after `nets`, leaving out the unknown ones.

    The nets start from copies of the current workspace's tensors, or else from zeros of the given
    dimensions and types. This takes as long as one run.
    """
    scratch = Workspace()
    if blob_dimensions is None:
        for name, blob in Workspace.current.blobs.items():
            if blob.is_tensor():
                scratch.feed_blob(name, blob.fetch())
    else:
        given_types = {name_of(name): kind for name, kind in (blob_types or {}).items()}
        for name, shape in blob_dimensions.items():
            kind = given_types.get(name_of(name), TensorProto.FLOAT)
            scratch.create_blob(name).tensor().init(list(shape), kind)

    for op in (op for net in nets for op in message_of(net).op):
        if not (_only_computes(op) and _succeeds(scratch, op)):
            for name in op.output:
                scratch.remove_blob(name)

    shapes, types = {}, {}
    for name, blob in scratch.blobs.items():
        if isinstance(array := blob.fetch(), np.ndarray):
            shapes[name] = list(array.shape)
            types[name] = utils.NumpyArrayToCaffe2Tensor(array.ravel()[:0]).data_type
    return shapes, types


def _succeeds(scratch: Workspace, op: OperatorDef) -> bool:
    try:
        scratch.run(op)
    except RuntimeError:
        return False
    return True
