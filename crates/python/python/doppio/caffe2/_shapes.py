"""The shapes and types of a net's blobs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from doppio import _doppio
from doppio.caffe2._definitions import name_of, serialized
from doppio.caffe2._objects import Workspace
from doppio.caffe2.proto.caffe2_pb2 import TensorProto


def InferShapesAndTypes(
    nets: Iterable[object],
    blob_dimensions: Mapping[Any, Sequence[int]] | None = None,
    nets_proto: bool = False,
    blob_types: Mapping[Any, int] | None = None,
) -> tuple[dict[str, list[int]], dict[str, int]]:
    """The shape and the `core.DataType` of each blob after `nets`, leaving out the unknown ones.

    The nets start from blobs of the given dimensions and types. A blob without a type counts as
    `float32`, or as integers where an operator needs those. With no dimensions they start from
    copies of the current workspace's tensors, which takes as long as one run.
    """
    definitions = [serialized(net) for net in nets]
    if blob_dimensions is None:
        known = _doppio.infer_shapes(definitions, Workspace.current._native)
    else:
        types = {name_of(name): kind for name, kind in (blob_types or {}).items()}
        declared = {
            name_of(name): (list(shape), types.get(name_of(name), TensorProto.FLOAT))
            for name, shape in blob_dimensions.items()
        }
        known = _doppio.infer_shapes(definitions, (declared, declared.keys() <= types.keys()))
    shapes = {name: shape for name, (shape, _) in known.items()}
    return shapes, {name: kind for name, (_, kind) in known.items()}
