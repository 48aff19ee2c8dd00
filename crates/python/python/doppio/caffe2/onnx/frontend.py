"""Converts the nets of plain classifiers to ONNX models. Any other operator is refused by name."""

from __future__ import annotations

import importlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from doppio.caffe2 import core, utils, workspace
from doppio.caffe2.proto.caffe2_pb2 import NetDef, OperatorDef

__all__ = ["Caffe2Frontend", "caffe2_net_to_onnx_graph", "caffe2_net_to_onnx_model"]

ValueInfo = Mapping[str, tuple[int, Sequence[int]]]
Node = tuple[str, dict[str, Any]]

_OPSET = 11
_IR_VERSION = 6
_ALIKE = {"Abs", "Add", "Div", "Exp", "Log", "Mul", "Relu", "Sigmoid", "Sqrt", "Sub", "Sum", "Tanh"}
_WINDOWED = {"AveragePool", "Conv", "MaxPool"}


def _window(args: dict[str, Any], kernel: Sequence[int]) -> dict[str, Any]:
    def sizes(name: str, sides: str, defaults: Sequence[int]) -> list[int]:
        each = [args.get(f"{name}_{side}", args.get(name, d)) for side, d in zip(sides, defaults)]
        return list(args.get(f"{name}s", each))

    return {
        "kernel_shape": sizes("kernel", "hw", kernel),
        "strides": sizes("stride", "hw", [1, 1]),
        "pads": sizes("pad", "tlbr", [0, 0, 0, 0]),
        **({"dilations": sizes("dilation", "hw", [1, 1])} if kernel[0] else {}),
    }


def _node(op: OperatorDef, shapes: Mapping[str, Sequence[int]]) -> Node | None:
    """The type and attributes of the node that does what `op` does, if there is one."""
    args = utils.ArgsToDict(op.arg)
    inputs = list(op.input)
    if args.get("order", b"NCHW") != b"NCHW" or args.get("legacy_pad") or args.get("add_axis"):
        return None
    if op.type in _ALIKE and "axis" not in args and "axis_str" not in args:
        return op.type, {}
    if op.type == "Copy" or (op.type == "Dropout" and args.get("is_test")):
        return "Identity", {}
    if op.type in ("Concat", "Flatten", "Softmax"):
        return op.type, {"axis": args.get("axis", 1)}
    if op.type == "FC" and args.get("axis", 1) == args.get("axis_w", 1) == 1:
        return "Gemm", {"transB": 1}
    if op.type == "SpatialBN" and args.get("is_test"):
        return "BatchNormalization", {"epsilon": args.get("epsilon", 1e-5)}
    if op.type in _WINDOWED and len(shapes.get(inputs[0], ())) == 4:
        if args.get("global_pooling"):
            return f"Global{op.type}", {}
        if op.type == "Conv":
            window = _window(args, shapes[inputs[1]][2:])
            return op.type, {**window, "group": args.get("group", 1)}
        if not any(name.startswith("dilation") for name in args):
            padding = {"count_include_pad": 1} if args.get("count_include_pad") else {}
            return op.type, {**_window(args, [0, 0]), **padding}
    return None


def caffe2_net_to_onnx_graph(
    predict_net: NetDef, init_net: NetDef | None = None, value_info: ValueInfo | None = None
) -> Any:
    """An ONNX graph. `value_info` gives the ONNX element type and the shape of each input.

    The net runs once on zeros, in a workspace of its own, to find the shapes of its outputs.
    """
    onnx = importlib.import_module("onnx")
    helper = onnx.helper
    given = dict(value_info or {})
    scratch = workspace.Workspace()
    scratch.run(init_net or NetDef())
    ssa, versions = core.get_ssa(predict_net)
    needed = sorted(core.get_undefined_blobs(ssa))
    if unknown := [blob for blob in needed if blob not in given and not scratch.has_blob(blob)]:
        raise RuntimeError(f"`value_info` lacks the inputs {unknown}")
    inputs = [blob for blob in given if blob in needed]
    weights = {blob: scratch.fetch_blob(blob) for blob in needed if blob not in given}
    for blob in inputs:
        element_type, shape = given[blob]
        empty = helper.make_tensor(blob, element_type, [0], [])
        scratch.feed_blob(blob, np.zeros(shape, onnx.numpy_helper.to_array(empty).dtype))

    def name(blob: str, version: int) -> str:
        """ONNX writes each name once, so a blob keeps its own for its input or its last value."""
        keeps = version == (0 if blob in needed else versions[blob])
        return blob if keeps else f"{blob}:{version}"

    nodes = []
    flattened: Counter[str] = Counter()
    for op, (reads, writes) in zip(predict_net.op, ssa):
        shapes = {blob: np.shape(scratch.fetch_blob(blob)) for blob in op.input}
        node = _node(op, shapes)
        if node is None:
            raise NotImplementedError(f"doppio cannot convert this operator to ONNX:\n{op}")
        operands = [name(*value) for value in reads]
        for index, blob in enumerate(op.input[:2] if op.type == "FC" else []):
            if len(shapes[blob]) != 2:
                flattened[blob] += 1
                flat = f"{blob}:flat{flattened[blob]}"
                nodes.append(helper.make_node("Flatten", [operands[index]], [flat]))
                operands[index] = flat
        nodes.append(helper.make_node(node[0], operands, [name(*writes[0])], **node[1]))
        scratch.run(op)

    def described(blob: str) -> Any:
        tensor = onnx.numpy_helper.from_array(scratch.fetch_blob(blob))
        final = name(blob, versions[blob])
        return helper.make_tensor_value_info(final, tensor.data_type, list(tensor.dims))

    return helper.make_graph(
        nodes,
        predict_net.name or "net",
        [helper.make_tensor_value_info(blob, *given[blob]) for blob in inputs],
        [*map(described, predict_net.external_output or predict_net.op[-1].output[:1])],
        [onnx.numpy_helper.from_array(array, blob) for blob, array in weights.items()],
    )


def caffe2_net_to_onnx_model(
    predict_net: NetDef, init_net: NetDef | None = None, value_info: ValueInfo | None = None
) -> Any:
    """A checked ONNX model around `caffe2_net_to_onnx_graph`."""
    onnx = importlib.import_module("onnx")
    model = onnx.helper.make_model(
        caffe2_net_to_onnx_graph(predict_net, init_net, value_info),
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="doppio",
    )
    onnx.checker.check_model(model)
    return model


class Caffe2Frontend:
    """The functions of this module, as methods."""

    target_opset_version = _OPSET
    caffe2_net_to_onnx_graph = staticmethod(caffe2_net_to_onnx_graph)
    caffe2_net_to_onnx_model = staticmethod(caffe2_net_to_onnx_model)
