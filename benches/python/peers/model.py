"""Builds a model with seeded weights as a Caffe2 net, one layer at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from doppio import core
from doppio.proto import caffe2_pb2


def arguments(op: caffe2_pb2.OperatorDef) -> dict[str, Any]:
    return {arg.name: arg.f if arg.HasField("f") else arg.i for arg in op.arg}


@dataclass(frozen=True)
class Value:
    """A blob, and the size of its second axis."""

    name: str
    width: int


class Model:
    """A predict net with its weights and sample inputs."""

    def __init__(self) -> None:
        self.net = caffe2_pb2.NetDef(name="model")
        self.weights: dict[str, NDArray[Any]] = {}
        self.inputs: dict[str, NDArray[Any]] = {}
        self.random = np.random.default_rng(0)

    def feed(self, array: NDArray[Any]) -> Value:
        name = f"input{len(self.inputs)}"
        self.inputs[name] = array
        return Value(name, array.shape[1] if array.ndim > 1 else 0)

    def noise(self, *shape: int) -> NDArray[np.float32]:
        return self.random.standard_normal(shape, dtype=np.float32)

    def weight(self, array: NDArray[Any]) -> str:
        name = f"weight{len(self.weights)}"
        self.weights[name] = array.astype(np.float32)
        return name

    def layer(self, kind: str, inputs: Sequence[str], width: int, **arguments: Any) -> Value:
        name = f"{kind.lower()}{len(self.net.op)}"
        # Caffe2 runs activations faster in place, and its exporters write them so.
        name = inputs[0] if kind in ("Relu", "Clip") else name
        extra = [f"{name}_shape"] if kind in ("Concat", "Reshape") else []
        self.net.op.append(core.CreateOperator(kind, list(inputs), [name, *extra], **arguments))
        return Value(name, width)

    def apply(self, kind: str, *values: Value, **arguments: Any) -> Value:
        """A layer that keeps the width of its first input."""
        return self.layer(kind, [value.name for value in values], values[0].width, **arguments)

    def _filter_and_bias(self, width: int, *rest: int) -> list[str]:
        weights = self.noise(width, *rest) * np.sqrt(1.5 / np.prod(rest))
        return [self.weight(weights), self.weight(self.noise(width) * 0.05)]

    def conv(
        self, x: Value, width: int, kernel: int, stride: int = 1, group: int = 1, pad: int = -1
    ) -> Value:
        """A convolution, padded by half its kernel unless `pad` is given."""
        weights = self._filter_and_bias(width, x.width // group, kernel, kernel)
        window = {"kernel": kernel, "stride": stride, "pad": kernel // 2 if pad < 0 else pad}
        return self.layer("Conv", [x.name, *weights], width, group=group, **window)

    def dense(self, x: Value, width: int) -> Value:
        return self.layer("FC", [x.name, *self._filter_and_bias(width, x.width)], width)

    def norm(self, x: Value) -> Value:
        scale, variance = (self.weight(self.random.uniform(0.7, 1.1, x.width)) for _ in range(2))
        bias, mean = (self.weight(self.noise(x.width) * 0.05) for _ in range(2))
        return self.layer("SpatialBN", [x.name, scale, bias, mean, variance], x.width, is_test=1)

    def relu(self, x: Value) -> Value:
        return self.apply("Relu", x)

    def concat(self, values: Sequence[Value], **arguments: Any) -> Value:
        names, width = [value.name for value in values], sum(value.width for value in values)
        return self.layer("Concat", names, width, axis=1, **arguments)

    def flatten(self, x: Value, width: int) -> Value:
        return self.layer("Flatten", [x.name], width)

    def classify(self, x: Value) -> Value:
        pooled = self.apply("AveragePool", x, global_pooling=1)
        return self.dense(self.flatten(pooled, x.width), 1000)

    def init_net(self) -> caffe2_pb2.NetDef:
        net = caffe2_pb2.NetDef(name="init")
        for name, array in self.weights.items():
            fill = net.op.add(type="GivenTensorFill", output=[name])
            fill.arg.add(name="shape", ints=array.shape)
            fill.arg.add(name="values", floats=array.ravel().tolist())
        return net
