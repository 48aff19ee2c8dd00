"""Estimates of the work of one operator, counted as Caffe2 counts it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from doppio.caffe2 import utils
from doppio.caffe2._definitions import parsed, serialized
from doppio.caffe2._objects import Workspace
from doppio.caffe2._shapes import InferShapesAndTypes
from doppio.caffe2.proto.caffe2_pb2 import NetDef, OperatorDef

_FLOPS_PER_OUTPUT = {"Add": 1, "Concat": 0, "Div": 1, "Mul": 1, "Relu": 0, "Split": 0, "Sub": 1}


class Cost(NamedTuple):
    """Arithmetic operations, and the sizes of the outputs and of the inputs."""

    flops: int
    bytes_written: int
    bytes_read: int


def GetOperatorCost(operator: object, blobs: Iterable[object]) -> Cost:
    """The cost of an operator whose inputs are like `blobs` of the current workspace."""
    op = parsed(OperatorDef, serialized(operator))
    inputs = [np.asarray(Workspace.current.fetch_blob(blob)) for blob in blobs]
    args = utils.ArgsToDict(op.arg)
    dimensions = {blob: array.shape for blob, array in zip(op.input, inputs)}
    shapes, _ = InferShapesAndTypes([NetDef(op=[op])], dimensions)
    if not op.output or not shapes.keys() >= {*op.output}:
        raise RuntimeError(f"the outputs of {op.type} do not follow from inputs {dimensions}")
    shape = shapes[op.output[0]]
    if op.type in ("Conv", "Conv1D", "Conv2D", "Conv3D"):
        each = 2 * math.prod(inputs[1].shape[1:])
    elif op.type in ("FC", "FCTransposed"):
        each = 2 * inputs[1].size // max(shape[-1], 1) + 1
    elif op.type in ("BatchMatMul", "DotProduct", "MatMul"):
        each = 2 * inputs[0].shape[-2 if args.get("trans_a") and inputs[0].ndim > 1 else -1]
    elif op.type == "Sum":
        each = len(inputs) - 1
    elif op.type in _FLOPS_PER_OUTPUT:
        each = _FLOPS_PER_OUTPUT[op.type]
    else:
        raise RuntimeError(f"doppio has no estimate of the cost of {op.type}")
    written = sum(math.prod(shapes[blob]) for blob in op.output) * inputs[0].itemsize
    return Cost(each * math.prod(shape), written, sum(array.nbytes for array in inputs))
