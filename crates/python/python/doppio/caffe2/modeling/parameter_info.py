"""What a model knows about one of its parameters."""

from __future__ import annotations

import math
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
    """A parameter's blob and shape, its gradient once known, and any optimizer of its own.

    `blob_copy` has its copies in other precisions, by `core.DataType`.
    """

    def __init__(
        self,
        param_id: int | None,
        param: BlobReference,
        key: Any = None,
        shape: Sequence[int] | None = None,
        length: int | None = None,
        grad: Any = None,
        blob_copy: dict[int, BlobReference] | None = None,
    ) -> None:
        self.param_id = param_id
        self.blob = self.parameter = param
        self.name = str(param)
        self.shape = shape
        self.size = None if shape is None else math.prod(shape)
        self.key = key
        self.length = max(1, length or 1)
        self.grad = grad
        self.blob_copy = blob_copy
        self.optimizer: Any = None

    def __str__(self) -> str:
        return self.name
