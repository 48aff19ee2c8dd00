"""Layers: helpers that add operators and their parameters to a `ModelHelper`.

Keyword defaults come from the model's `arg_scope`, then from any enclosing `brew.arg_scope`.
"""

from collections.abc import Callable
from typing import Any

from doppio.caffe2.brew import _registry
from doppio.caffe2.brew._control import cond, loop
from doppio.caffe2.brew._plain import (
    accuracy,
    add_weight_decay,
    arg_min,
    average_pool,
    batch_mat_mul,
    concat,
    db_input,
    depth_concat,
    dropout,
    fused_8bit_rowwise_quantized_to_float,
    image_input,
    iter,
    lrn,
    mat_mul,
    max_pool,
    max_pool_with_index,
    reduce_sum,
    relu,
    softmax,
    sub,
    sum,
    tanh,
    transpose,
)
from doppio.caffe2.brew._registry import Register, arg_scope, get_current_scope, has_helper
from doppio.caffe2.brew._weighted import (
    conv,
    conv_nd,
    conv_transpose,
    elementwise_linear,
    fc,
    fc_decomp,
    group_conv,
    group_conv_deprecated,
    instance_norm,
    layer_norm,
    moments_with_running_stats,
    packed_fc,
    prelu,
    spatial_bn,
    spatial_gn,
)

__all__ = [
    "Register",
    "accuracy",
    "add_weight_decay",
    "arg_min",
    "arg_scope",
    "average_pool",
    "batch_mat_mul",
    "concat",
    "cond",
    "conv",
    "conv_nd",
    "conv_transpose",
    "db_input",
    "depth_concat",
    "dropout",
    "elementwise_linear",
    "fc",
    "fc_decomp",
    "fused_8bit_rowwise_quantized_to_float",
    "get_current_scope",
    "group_conv",
    "group_conv_deprecated",
    "has_helper",
    "image_input",
    "instance_norm",
    "iter",
    "layer_norm",
    "loop",
    "lrn",
    "mat_mul",
    "max_pool",
    "max_pool_with_index",
    "moments_with_running_stats",
    "packed_fc",
    "prelu",
    "reduce_sum",
    "relu",
    "softmax",
    "spatial_bn",
    "spatial_gn",
    "sub",
    "sum",
    "tanh",
    "transpose",
]


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in _registry.helpers:
        raise AttributeError(f"brew has no helper `{name}`; `brew.Register` adds your own")
    return _registry.helpers[name]
