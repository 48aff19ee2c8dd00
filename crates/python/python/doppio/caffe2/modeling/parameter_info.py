"""What a model knows about one of its parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from doppio.caffe2.core import BlobReference

__all__ = ["ParameterInfo", "ParameterTags"]


class ParameterTags:
    """The roles of a parameter. Weight decay applies to weights; computed ones are not trained."""

    WEIGHT = "WEIGHT"
    BIAS = "BIAS"
    COMPUTED_PARAM = "COMPUTED_PARAM"


class ParameterInfo:
    """A parameter's blob and shape, its gradient once known, and any optimizer of its own."""

    def __init__(
        self,
        param_id: int | None,
        param: BlobReference,
        *,
        shape: Sequence[int] | None = None,
        grad: Any = None,
    ) -> None:
        self.param_id = param_id
        self.blob = self.parameter = param
        self.name = str(param)
        self.shape = shape
        self.grad = grad
        self.optimizer: Any = None

    def __str__(self) -> str:
        return self.name
