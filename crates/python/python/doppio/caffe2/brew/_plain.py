"""Layers without parameters, and the pieces of a training loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from doppio.caffe2 import core, scope
from doppio.caffe2.brew._registry import Register
from doppio.caffe2.model_helper import ModelHelper
from doppio.caffe2.proto import caffe2_pb2


def _layer(name: str, op_type: str, has_order: bool = False) -> Callable[..., Any]:
    def layer(
        model: ModelHelper, blob_in: Any, blob_out: Any = None, order: str = "NCHW", **kwargs: Any
    ) -> Any:
        add = getattr(model.net, op_type)
        return add(blob_in, blob_out, order=order if has_order else None, **kwargs)

    layer.__name__, layer.__doc__ = name, f"Adds a `{op_type}` operator."
    return Register(layer)


accuracy = _layer("accuracy", "Accuracy")
arg_min = _layer("arg_min", "ArgMin")
average_pool = _layer("average_pool", "AveragePool", has_order=True)
batch_mat_mul = _layer("batch_mat_mul", "BatchMatMul")
fused_8bit_rowwise_quantized_to_float = _layer(
    "fused_8bit_rowwise_quantized_to_float", "Fused8BitRowwiseQuantizedToFloat"
)
mat_mul = _layer("mat_mul", "MatMul")
max_pool = _layer("max_pool", "MaxPool", has_order=True)
reduce_sum = _layer("reduce_sum", "ReduceSum")
relu = _layer("relu", "Relu")
softmax = _layer("softmax", "Softmax")
sub = _layer("sub", "Sub", has_order=True)
sum = _layer("sum", "Sum")
tanh = _layer("tanh", "Tanh")
transpose = _layer("transpose", "Transpose")


@Register
def concat(
    model: ModelHelper, blobs_in: Any, blob_out: Any, order: str = "NCHW", **kwargs: Any
) -> Any:
    """Joins blobs along `axis`, or else along the channels."""
    if "axis" not in kwargs:
        kwargs["order"] = order
    return model.net.Concat(blobs_in, [blob_out, "_" + blob_out + "_concat_dims"], **kwargs)[0]


@Register
def depth_concat(
    model: ModelHelper, blobs_in: Any, blob_out: Any, order: str = "NCHW", **kwargs: Any
) -> Any:
    """The older name of `concat`."""
    return concat(model, blobs_in, blob_out, order, **kwargs)


@Register
def max_pool_with_index(
    model: ModelHelper, blob_in: Any, blob_out: Any, order: str = "NCHW", **kwargs: Any
) -> Any:
    """The same as `max_pool`, whose gradient needs no blob of indices."""
    return max_pool(model, blob_in, blob_out, order, **kwargs)


@Register
def dropout(model: ModelHelper, blob_in: Any, blob_out: Any, *, is_test: int, **kwargs: Any) -> Any:
    """Zeroes a random `ratio` of the elements, unless `is_test`."""
    outputs = [blob_out, "_" + blob_out + "_mask"]
    return model.net.Dropout(blob_in, outputs, is_test=is_test, **kwargs)[0]


@Register
def lrn(model: ModelHelper, blob_in: Any, blob_out: Any, order: str = "NCHW", **kwargs: Any) -> Any:
    """Local response normalisation."""
    return model.net.LRN(blob_in, [blob_out, "_" + blob_out + "_scale"], order=order, **kwargs)[0]


@Register
def db_input(model: ModelHelper, blobs_out: Any, batch_size: int, db: str, db_type: str) -> Any:
    """Reads a batch in each run from a database of `TensorProtos`."""
    return model.TensorProtosDBInput([], blobs_out, batch_size, db, db_type)


@Register
def image_input(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Sequence[Any],
    order: str = "NCHW",
    use_gpu_transform: bool = False,
    *,
    is_test: int,
    **kwargs: Any,
) -> Any:
    """Decodes a batch from the reader `blob_in`. `blob_out` names the images, then the labels."""
    images, *others = blob_out
    if order == "NCHW" and use_gpu_transform:
        kwargs["use_gpu_transform"] = 1
    if order != "NCHW" or use_gpu_transform:
        return model.net.ImageInput(blob_in, blob_out, is_test=is_test, **kwargs)
    decoded, *rest = model.net.ImageInput(
        blob_in, [images + "_nhwc", *others], is_test=is_test, **kwargs
    )
    return model.net.NHWC2NCHW(decoded, images), *rest


@Register
def iter(model: ModelHelper, blob_out: Any, **kwargs: Any) -> Any:
    """A blob on the CPU that counts the net's runs."""
    kwargs["device_option"] = core.DeviceOption(caffe2_pb2.CPU)
    model.param_init_net.ConstantFill(
        [], blob_out, shape=[1], value=0, dtype=core.DataType.INT64, **kwargs
    )
    return model.net.Iter(blob_out, blob_out, **kwargs)


@Register
def add_weight_decay(model: ModelHelper, weight_decay: float) -> None:
    """Adds `weight_decay` times each weight of the current name scope to its gradient."""
    if weight_decay <= 0:
        return
    one = model.param_init_net.ConstantFill([], "ONE", shape=[1], value=1.0)
    decay = model.param_init_net.ConstantFill([], "wd", shape=[1], value=float(weight_decay))
    for weight in model.weights:
        if scope.CurrentNameScope() in ("", weight.GetNameScope()):
            gradient = model.param_to_grad[weight]
            model.net.WeightedSum([gradient, one, weight, decay], gradient)
