"""Where a parameter's first value comes from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from doppio.caffe2.core import BlobReference, DataType, Net
from doppio.caffe2.modeling.parameter_info import ParameterInfo

__all__ = [
    "ExternalInitializer",
    "Initializer",
    "PseudoFP16Initializer",
    "ReversePseudoFP16Initializer",
    "update_initializer",
]


class Initializer:
    """Fills a parameter with an operator, such as `Initializer("GaussianFill", std=0.1)`."""

    def __init__(self, operator_name: str = "ConstantFill", **kwargs: Any) -> None:
        self.operator_name = operator_name
        self.operator_kwargs = kwargs

    def update(self, operator_name: str, kwargs: Mapping[str, Any]) -> None:
        """Replaces the operator and its arguments."""
        self.operator_name = operator_name
        self.operator_kwargs = dict(kwargs)

    def create_param(
        self, param_name: BlobReference, init_net: Net, shape: Sequence[int]
    ) -> ParameterInfo:
        """Adds the operator to `init_net`."""
        fill = getattr(init_net, self.operator_name)
        return ParameterInfo(
            None, fill([], param_name, shape=shape, **self.operator_kwargs), shape=shape
        )


class ExternalInitializer(Initializer):
    """For a parameter that something else fills, such as a checkpoint or another model."""

    def create_param(
        self, param_name: BlobReference, init_net: Net, shape: Sequence[int]
    ) -> ParameterInfo:
        """Adds nothing."""
        return ParameterInfo(None, BlobReference(param_name, init_net), shape=shape)


class PseudoFP16Initializer(Initializer):
    """A `float16` parameter with a `float32` copy, `<name>_fp32`, for the optimizer to update."""

    def create_param(
        self, param_name: BlobReference, init_net: Net, shape: Sequence[int]
    ) -> ParameterInfo:
        """Fills the copy, and converts it."""
        master = super().create_param(param_name + "_fp32", init_net, shape).blob
        param = init_net.FloatToHalf(master, param_name)
        return ParameterInfo(None, param, shape=shape, blob_copy={DataType.FLOAT: master})


class ReversePseudoFP16Initializer(Initializer):
    """A `float32` parameter with a `float16` copy, `<name>_fp16`."""

    def create_param(
        self, param_name: BlobReference, init_net: Net, shape: Sequence[int]
    ) -> ParameterInfo:
        """Fills the parameter, and converts it."""
        info = super().create_param(param_name, init_net, shape)
        info.blob_copy = {DataType.FLOAT16: init_net.FloatToHalf(info.blob, param_name + "_fp16")}
        return info


def update_initializer(
    initializer_class: type[Initializer] | None,
    operator_name_and_kwargs: tuple[str, Mapping[str, Any]] | None,
    default_operator_name_and_kwargs: tuple[str, Mapping[str, Any]],
) -> Initializer:
    """An initializer of the given class, with the given fill or else the default one."""
    operator_name, kwargs = operator_name_and_kwargs or default_operator_name_and_kwargs
    return (initializer_class or Initializer)(operator_name, **kwargs)
