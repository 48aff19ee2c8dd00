"""The interface that came before `brew`, in which layers are methods of the model."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from doppio.caffe2 import brew
from doppio.caffe2.model_helper import ModelHelper

__all__ = ["CNNModelHelper"]

_LAYERS: dict[str, Callable[..., Any]] = {
    "Accuracy": brew.accuracy,
    "AddWeightDecay": brew.add_weight_decay,
    "AveragePool": brew.average_pool,
    "Concat": brew.concat,
    "Conv": brew.conv,
    "ConvNd": brew.conv_nd,
    "ConvTranspose": brew.conv_transpose,
    "DepthConcat": brew.concat,
    "Dropout": brew.dropout,
    "FC": brew.fc,
    "GroupConv": brew.group_conv,
    "InstanceNorm": brew.instance_norm,
    "Iter": brew.iter,
    "LRN": brew.lrn,
    "MaxPool": brew.max_pool,
    "PRelu": brew.prelu,
    "Relu": brew.relu,
    "Softmax": brew.softmax,
    "SpatialBN": brew.spatial_bn,
    "SpatialGN": brew.spatial_gn,
    "Transpose": brew.transpose,
}


class CNNModelHelper(ModelHelper):
    """A model on which `model.Conv(...)` means `brew.conv(model, ...)`, and so on."""

    def __init__(
        self,
        order: str = "NCHW",
        name: str | None = None,
        use_cudnn: bool = True,
        cudnn_exhaustive_search: bool = False,
        ws_nbytes_limit: int | None = None,
        init_params: bool = True,
        skip_sparse_optim: bool = False,
        param_model: ModelHelper | None = None,
    ) -> None:
        if order not in ("NCHW", "NHWC"):
            raise ValueError(f"order must be NCHW or NHWC, found {order}")
        super().__init__(
            name or "CNN",
            init_params,
            skip_sparse_optim=skip_sparse_optim,
            param_model=param_model,
            arg_scope={"order": order},
        )
        self.order = order

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type in _LAYERS:
            return functools.partial(_LAYERS[op_type], self)
        return super().__getattr__(op_type)
