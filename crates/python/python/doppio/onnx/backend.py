"""doppio as an `onnx.backend`. Unlike the rest of `doppio.onnx`, this needs the `onnx` package."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Union

import numpy as np
import onnx
from onnx.backend import base

from doppio import _doppio
from doppio.onnx import _errors
from doppio.onnx._options import SessionOptions
from doppio.onnx._providers import CUDA_PROVIDER
from doppio.onnx._session import InferenceSession

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run",
    "run_model",
    "run_node",
    "supports_device",
]

_Model = Union[onnx.ModelProto, str, "os.PathLike[str]", bytes]


def _named(inputs: Any, names: list[str]) -> dict[str, Any]:
    """Inputs by name, from a dict, a list in order, or the only one."""
    if isinstance(inputs, Mapping):
        return dict(inputs)
    values = inputs if isinstance(inputs, (list, tuple)) else [inputs]
    if len(values) != len(names):
        raise _errors.InvalidArgument(f"expected the inputs {names}, but {len(values)} were given")
    return dict(zip(names, values))


def _declared(name: str, value: Any) -> onnx.ValueInfoProto:
    """An input that takes an array like this one, or a list of such arrays."""
    is_sequence = isinstance(value, list)
    array = np.asarray(value[0] if is_sequence else value)
    code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    if is_sequence:
        return onnx.helper.make_tensor_sequence_value_info(name, code, None)
    return onnx.helper.make_tensor_value_info(name, code, array.shape)


class BackendRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs = [port.name for port in session.get_inputs()]
        self._outputs: Any = base.namedtupledict("Outputs", [p.name for p in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the model's order, or one array. Outputs go by name or index."""
        outputs: tuple[Any, ...] = self._outputs(
            *self._session.run(None, _named(inputs, self._inputs))
        )
        return outputs


class Backend(base.Backend):
    """Loads and runs models. Its methods are also the functions of this module."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether the device is `CPU`, or a `CUDA` or `CUDA:N` that can be used."""
        kind, _, number = device.partition(":")
        gpus = map(str, range(_doppio.cuda_device_count() if kind == "CUDA" else 0))
        return kind == "CPU" or (number or "0") in gpus

    @classmethod
    def is_compatible(cls, model: _Model, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the model loads."""
        try:
            cls.prepare(model, device, **kwargs)
        except (_errors.InvalidGraph, _errors.NotImplemented):
            return False
        return True

    @classmethod
    def prepare(cls, model: _Model, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Loads a model, a file or its contents. Keywords may set fields of `SessionOptions`."""
        if not cls.supports_device(device):
            raise _errors.NotImplemented(f"there is no device `{device}` to run on")
        options = SessionOptions()
        for name in kwargs.keys() & vars(options):
            setattr(options, name, kwargs[name])
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        kind, _, number = device.partition(":")
        providers = [(CUDA_PROVIDER, {"device_id": number or 0})] if kind == "CUDA" else []
        return BackendRep(InferenceSession(source, options, providers))

    @classmethod
    def run_model(
        cls, model: _Model, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        """Loads a model and runs it once."""
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, in the opset `opset_version` or else in the newest."""
        feed = _named(inputs, [name for name in node.input if name])
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [_declared(name, value) for name, value in feed.items()],
            [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        version = kwargs.get("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        opset = onnx.helper.make_opsetid(node.domain, version)
        model = onnx.helper.make_model(graph, opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(feed)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run = run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
