"""Where a parameter's first value comes from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from doppio.caffe2.core import BlobReference, Net
from doppio.caffe2.modeling.parameter_info import ParameterInfo

__all__ = ["ExternalInitializer", "Initializer"]


class Initializer:
    """Fills a parameter with an operator, such as `Initializer("GaussianFill", std=0.1)`."""

    def __init__(self, operator_name: str = "ConstantFill", **kwargs: Any) -> None:
        self.operator_name = operator_name
        self.operator_kwargs = kwargs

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
