"""The functions of `workspace` that prepare a net for a benchmark."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np

from doppio.caffe2._definitions import message_of
from doppio.caffe2._objects import Workspace, fetched_type
from doppio.caffe2.proto.caffe2_pb2 import NetDef, TensorProto

_TRANSFORMS = ("CommonSubexpressionElimination", "ConvToNNPack")


def ApplyTransform(transform_key: str, net: object) -> NetDef:
    """A copy of a net, for one of Caffe2's transforms. At most its engines change, to no effect."""
    if transform_key not in _TRANSFORMS:
        raise RuntimeError(f"there is no transform `{transform_key}`; these exist: {_TRANSFORMS}")
    definition: NetDef = copy.deepcopy(message_of(net))
    for op in definition.op:
        if transform_key == "ConvToNNPack" and op.type == "Conv":
            op.engine = "NNPACK"
    return definition


def ApplyTransformIfFaster(
    transform_key: str, net: object, init_net: object, **kwargs: object
) -> NetDef:
    """The same as `ApplyTransform`."""
    return ApplyTransform(transform_key, net)


def FillRandomNetworkInputs(
    net: object,
    input_dims: Sequence[Sequence[Sequence[int]]],
    input_types: Sequence[Sequence[str]],
) -> None:
    """Feeds the blobs that a net reads before it writes them, with values from 0 to 1.

    Both lists have an entry for each input of each operator. A type is named as in C++, such as
    `float`, `int` or `long`. Integers are zero, so that they may serve as indices.
    """
    ops = message_of(net).op
    counts = [len(op.input) for op in ops]
    if not counts == [*map(len, input_dims)] == [*map(len, input_types)]:
        raise RuntimeError(f"the operators have {counts} inputs; give a shape and a type for each")
    known: set[str] = set()
    random = np.random.default_rng()
    for op, shapes, types in zip(ops, input_dims, input_types):
        for blob, shape, name in zip(op.input, shapes, types):
            if blob not in known:
                Workspace.current.feed_blob(blob, random.random(shape).astype(_numpy_type(name)))
        known.update(op.input, op.output)


def _numpy_type(name: str) -> np.dtype[np.generic]:
    spellings = {"int": "int32", "long": "int64", "long long": "int64", "at::Half": "float16"}
    data_type = TensorProto.DataType.Value(spellings.get(name, name).removesuffix("_t").upper())
    return fetched_type(data_type)
