"""The nodes of a graph, and what they hold."""

from __future__ import annotations

import copy
from typing import Any

from doppio.caffe2.proto.caffe2_pb2 import DeviceOption, OperatorDef


class _Named:
    def __init__(self, name: str) -> None:
        self._name = name

    def getName(self) -> str:
        """The operator's type, or the blob's name."""
        return self._name


class NeuralNetOperator(_Named):
    """An operator of some type."""


class NeuralNetData(_Named):
    """One value of a blob."""


class Annotation:
    """The rest of an operator's definition. Its node's edges decide the inputs and outputs."""

    def __init__(self) -> None:
        self.operator_def = OperatorDef()
        self._device = ""

    @property
    def device_option(self) -> DeviceOption:
        """Where the operator runs."""
        return self.operator_def.device_option

    @device_option.setter
    def device_option(self, option: DeviceOption) -> None:
        self.operator_def.device_option.CopyFrom(option)

    def hasDeviceOption(self) -> bool:
        """Whether it says where the operator runs."""
        return self.operator_def.HasField("device_option")

    def getDeviceType(self) -> int:
        """The kind of device."""
        return self.device_option.device_type

    def setDeviceType(self, device_type: int) -> None:
        """Sets the kind of device."""
        self.device_option.device_type = device_type

    def getDevice(self) -> str:
        """What `setDevice` was given."""
        return self._device

    def setDevice(self, device: str) -> None:
        """Labels it with a device's name, which is no part of the definition."""
        self._device = device


class Node:
    """A node, with its neighbours in the order of the edges to them."""

    def __init__(self, data: Any) -> None:
        self.annotation = Annotation()
        if isinstance(data, OperatorDef):
            self.annotation.operator_def = copy.deepcopy(data)
            data = NeuralNetOperator(data.type)
        self.data = data
        self.inputs: list[Node] = []
        self.outputs: list[Node] = []

    def __repr__(self) -> str:
        return f"{self.getType()}({self.name!r})"

    @property
    def name(self) -> str:
        """The operator's type, or the blob's name."""
        return self.data.getName() if isinstance(self.data, _Named) else str(self.data)

    @property
    def consumers(self) -> list[Node]:
        """The operators that read a tensor."""
        return self.outputs

    @property
    def producer(self) -> Node:
        """The operator that writes a tensor."""
        if not self.inputs:
            raise ValueError(f"no operator writes `{self.name}`")
        return self.inputs[0]

    def hasProducer(self) -> bool:
        """Whether an operator writes this tensor."""
        return bool(self.inputs)

    def isOperator(self) -> bool:
        """Whether it is an operator."""
        return isinstance(self.data, NeuralNetOperator)

    def isTensor(self) -> bool:
        """Whether it is a tensor."""
        return isinstance(self.data, NeuralNetData)

    def getType(self) -> str:
        """`Operator`, `Tensor` or `Unknown`."""
        if self.isOperator():
            return "Operator"
        return "Tensor" if self.isTensor() else "Unknown"

    def getName(self) -> str:
        """See `name`."""
        return self.name

    def getOperator(self) -> Any:
        """What it holds."""
        return self.data

    getTensor = getOperator

    def getAnnotation(self) -> Annotation:
        """The rest of an operator's definition."""
        return self.annotation

    def setAnnotation(self, annotation: Annotation) -> None:
        """Replaces the rest of an operator's definition."""
        self.annotation = annotation

    def getOperatorPredecessors(self) -> list[Node]:
        """The operators that write this one's inputs."""
        return [op for tensor in self.inputs for op in tensor.inputs]

    def getOperatorSuccessors(self) -> list[Node]:
        """The operators that read this one's outputs."""
        return [op for tensor in self.outputs for op in tensor.outputs]
