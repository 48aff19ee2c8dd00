"""Writes the benchmark's convnets as ONNX models."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from .model import Model, arguments

_RENAMED = {"FC": "Gemm", "SpatialBN": "BatchNormalization", "Sum": "Add"}


class _Graph:
    def __init__(self, model: Model) -> None:
        self.nodes: list[Any] = []
        self.constants = dict(model.weights)

    def constant(self, value: Any, dtype: type) -> str:
        name = f"constant{len(self.constants)}"
        self.constants[name] = np.array(value, dtype)
        return name

    def node(self, kind: str, inputs: list[str], **attributes: Any) -> str:
        name = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def layer(self, kind: str, inputs: list[str], args: dict[str, Any]) -> str:
        if args.pop("global_pooling", False):
            return self.node(f"Global{kind}", inputs)
        if kind == "ChannelShuffle":
            return self._shuffle(inputs[0], args["group"])
        if kind == "Clip":
            inputs += [self.constant(args.pop(limit), np.float32) for limit in ("min", "max")]
        if kind == "FC":
            args["transB"] = 1
        if "kernel" in args:
            args["kernel_shape"] = [args.pop("kernel")] * 2
            args["strides"], args["pads"] = [args.pop("stride")] * 2, [args.pop("pad", 0)] * 4
        args.pop("is_test", None)
        return self.node(_RENAMED.get(kind, kind), inputs, **args)

    def _shuffle(self, image: str, groups: int) -> str:
        # A size of 0 copies the input's, so the new axis must be there before the reshape.
        split = self.node("Unsqueeze", [image, self.constant([1], np.int64)])
        split = self.node("Reshape", [split, self.constant([0, groups, -1, 0, 0], np.int64)])
        swapped = self.node("Transpose", [split], perm=[0, 2, 1, 3, 4])
        return self.node("Reshape", [swapped, self.node("Shape", [image])])


def convert(model: Model, output: str) -> bytes:
    graph, latest = _Graph(model), dict[str, str]()
    for op in model.net.op:
        inputs = [latest.get(name, name) for name in op.input]
        latest[op.output[0]] = graph.layer(op.type, inputs, arguments(op))
    definition = helper.make_graph(
        graph.nodes,
        "model",
        [
            helper.make_tensor_value_info(n, TensorProto.FLOAT, x.shape)
            for n, x in model.inputs.items()
        ],
        [helper.make_tensor_value_info(latest[output], TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in graph.constants.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    return bytes(
        helper.make_model(definition, opset_imports=opsets, ir_version=8).SerializeToString()
    )
