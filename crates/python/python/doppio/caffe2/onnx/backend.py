"""Runs ONNX models under the names of Caffe2's `onnx.backend`.

A model is not translated to Caffe2's operators. Its predict net is one `ONNXModel` operator that
holds the whole model, so it runs on doppio only.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import onnx

from doppio.caffe2 import core, workspace
from doppio.caffe2.proto.caffe2_pb2 import NetDef
from doppio.onnx import InferenceSession, backend

__all__ = [
    "Caffe2Backend",
    "Caffe2Rep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


def _nets(model: onnx.ModelProto) -> tuple[NetDef, NetDef]:
    graph = model.graph
    initialized = {tensor.name for tensor in graph.initializer}
    initialized |= {tensor.values.name for tensor in graph.sparse_initializer}
    inputs = [port.name for port in graph.input if port.name not in initialized]
    outputs = [port.name for port in graph.output]
    operator = core.CreateOperator("ONNXModel", inputs, outputs, model=model.SerializeToString())
    predict_net = NetDef(
        name=f"{graph.name}_predict", op=[operator], external_input=inputs, external_output=outputs
    )
    return NetDef(name=f"{graph.name}_init"), predict_net


class Caffe2Rep(backend.BackendRep):
    """A model that is ready to run, and the nets that would run it."""

    def __init__(self, session: InferenceSession, model: onnx.ModelProto) -> None:
        super().__init__(session)
        self._model = model
        self.uninitialized = [port.name for port in session.get_inputs()]

    @cached_property
    def init_net(self) -> NetDef:
        """An empty net, as the weights are in the model."""
        return _nets(self._model)[0]

    @cached_property
    def predict_net(self) -> NetDef:
        """A net that runs the model."""
        return _nets(self._model)[1]

    @cached_property
    def workspace(self) -> workspace.Workspace:
        """A workspace with a placeholder for each input, as `mobile_exporter` expects."""
        placeholders = workspace.Workspace()
        for name in self.uninitialized:
            placeholders.feed_blob(name, np.zeros(1, np.float32))
        return placeholders


class Caffe2Backend(backend.Backend):
    """Loads and runs models. Its methods are also the functions of this module."""

    @classmethod
    def prepare(  # type: ignore[override]
        cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any
    ) -> Caffe2Rep:
        """Loads a model."""
        if kwargs.get("raw_values_dict"):
            raise NotImplementedError("`raw_values_dict`: put the weights in the model")
        return Caffe2Rep(super().prepare(model, device, **kwargs)._session, model)

    @classmethod
    def onnx_graph_to_caffe2_net(
        cls, model: onnx.ModelProto, device: str = "CPU", opset_version: int | None = None
    ) -> tuple[NetDef, NetDef]:
        """An init net and a predict net. The model's own opset counts, whatever is given."""
        return _nets(model)


is_compatible = Caffe2Backend.is_compatible
prepare = Caffe2Backend.prepare
run_model = Caffe2Backend.run_model
run_node = Caffe2Backend.run_node
supports_device = Caffe2Backend.supports_device
