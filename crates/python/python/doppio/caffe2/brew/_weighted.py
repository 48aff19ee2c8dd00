"""Layers that have parameters, which are named after the output: `<blob_out>_w` and so on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Optional

from doppio.caffe2.brew._plain import concat
from doppio.caffe2.brew._registry import Register
from doppio.caffe2.core import BlobReference, output_to_list
from doppio.caffe2.model_helper import ModelHelper
from doppio.caffe2.modeling.initializers import ExternalInitializer, Initializer
from doppio.caffe2.modeling.parameter_info import ParameterTags

Fill = Optional[tuple[str, Mapping[str, Any]]]
"""An operator type and its arguments, such as `("GaussianFill", {"std": 0.1})`."""
InitializerType = Optional[type[Initializer]]

WEIGHT, BIAS, COMPUTED = ParameterTags.WEIGHT, ParameterTags.BIAS, ParameterTags.COMPUTED_PARAM
XAVIER: Fill = ("XavierFill", {})


def constant(value: float) -> Fill:
    """Fills with one value."""
    return "ConstantFill", {"value": float(value)}


def param(
    model: ModelHelper,
    name: Any,
    shape: Sequence[int],
    fill: Fill,
    tags: str | Sequence[str] | None = None,
    kind: InitializerType = None,
) -> BlobReference:
    """Adds a parameter, filled with zeros unless `fill` says otherwise."""
    op_type, arguments, *_ = fill or ("ConstantFill", {})
    kind = (kind or Initializer) if model.init_params else ExternalInitializer
    return model.create_param(name, shape, kind(op_type, **arguments), tags)


@Register
def fc(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim_in: int,
    dim_out: int,
    weight_init: Fill = None,
    bias_init: Fill = None,
    WeightInitializer: InitializerType = None,
    BiasInitializer: InitializerType = None,
    freeze_bias: bool = False,
    **kwargs: Any,
) -> Any:
    """A fully connected layer."""
    out = blob_out or model.net.NextName()
    fill, bias_tags = weight_init or XAVIER, [BIAS, COMPUTED] if freeze_bias else BIAS
    weight = param(model, out + "_w", [dim_out, dim_in], fill, WEIGHT, WeightInitializer)
    bias = param(model, out + "_b", [dim_out], bias_init, bias_tags, BiasInitializer)
    return model.net.FC([blob_in, weight, bias], out, **kwargs)


@Register
def packed_fc(model: ModelHelper, *args: Any, **kwargs: Any) -> Any:
    """The same as `fc`, which packs its weights where that is faster."""
    return fc(model, *args, **kwargs)


@Register
def fc_decomp(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim_in: int,
    dim_out: int,
    rank_approx: int = 5,
    weight_init: Fill = None,
    bias_init: Fill = None,
    WeightInitializer: InitializerType = None,
    BiasInitializer: InitializerType = None,
    **kwargs: Any,
) -> Any:
    """A fully connected layer whose weight is the product of two matrices of low rank."""
    out = blob_out or model.net.NextName()
    fill = weight_init or XAVIER
    left = param(model, out + "_u", [dim_out, rank_approx], fill, kind=WeightInitializer)
    right = param(model, out + "_v", [dim_in, rank_approx], fill, kind=WeightInitializer)
    bias = param(model, out + "_b", [dim_out], bias_init, kind=BiasInitializer)
    narrow = model.net.MatMul([blob_in, right], out + "_narrow")
    return model.net.FC([narrow, left, bias], out, **kwargs)


def _convolution(name: str, doc: str, geometry: Callable[[Any], dict[str, Any]]) -> Any:
    def layer(
        model: ModelHelper,
        blob_in: Any,
        blob_out: Any,
        dim_in: int,
        dim_out: int,
        kernel: int | Sequence[int],
        weight_init: Fill = None,
        bias_init: Fill = None,
        WeightInitializer: InitializerType = None,
        BiasInitializer: InitializerType = None,
        group: int = 1,
        transform_inputs: Callable[[ModelHelper, Any, list[Any]], None] | None = None,
        order: str = "NCHW",
        no_bias: bool = False,
        **kwargs: Any,
    ) -> Any:
        out, window = blob_out or model.net.NextName(), geometry(kernel)
        sizes = window.get("kernels") or [window.get(f"kernel_{axis}", kernel) for axis in "hw"]
        is_transposed = name == "conv_transpose"
        first, depth = (dim_in, dim_out // group) if is_transposed else (dim_out, dim_in // group)
        shape = [first, depth, *sizes] if order == "NCHW" else [first, *sizes, depth]
        fill = weight_init or XAVIER
        inputs = [blob_in, param(model, out + "_w", shape, fill, WEIGHT, WeightInitializer)]
        # Caffe2's transposed layer ignores `no_bias`, so weights trained there count on a bias.
        if is_transposed or not no_bias:
            inputs.append(param(model, out + "_b", [dim_out], bias_init, BIAS, BiasInitializer))
        if transform_inputs is not None:
            transform_inputs(model, out, inputs)
        add = model.net.ConvTranspose if is_transposed else model.net.Conv
        return add(
            inputs, out, order=order, group=None if group == 1 else group, **window, **kwargs
        )

    layer.__name__, layer.__doc__ = name, doc
    return Register(layer)


def _planar(kernel: int | Sequence[int]) -> dict[str, Any]:
    if not isinstance(kernel, Sequence):
        return {"kernel": kernel}
    height, width = kernel
    return {"kernel_h": height, "kernel_w": width}


def _any_rank(kernel: int | Sequence[int]) -> dict[str, Any]:
    return {"kernels": kernel if isinstance(kernel, Sequence) else [kernel]}


conv = _convolution("conv", "A convolution; `kernel` is a size, or [height, width].", _planar)
group_conv = _convolution("group_conv", "The same as `conv`, which takes `group` too.", _planar)
conv_nd = _convolution("conv_nd", "A convolution; `kernel` has a size for each axis.", _any_rank)
conv_transpose = _convolution(
    "conv_transpose", "A transposed convolution, always with a bias.", _planar
)


@Register
def group_conv_deprecated(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim_in: int,
    dim_out: int,
    kernel: int,
    weight_init: Fill = None,
    bias_init: Fill = None,
    group: int = 1,
    order: str = "NCHW",
    **kwargs: Any,
) -> Any:
    """A grouped convolution with parameters of its own for each group, as older models have."""
    if dim_in % group or dim_out % group:
        raise ValueError(f"{group} groups do not divide {dim_in} and {dim_out} channels")
    names = ["_" + blob_out + f"_gconv_split_{index}" for index in range(group)]
    parts = output_to_list(model.net.Split(blob_in, names, order=order))
    layer = (dim_in // group, dim_out // group, kernel, weight_init, bias_init)
    results = [
        conv(model, part, blob_out + f"_gconv_{index}", *layer, order=order, **kwargs)
        for index, part in enumerate(parts)
    ]
    return concat(model, results, blob_out, order)


@Register
def prelu(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    num_channels: int = 1,
    slope_init: Fill = None,
    order: str = "NCHW",
    **kwargs: Any,
) -> Any:
    """A rectifier that learns its negative slope, for each channel or for all."""
    slope = param(model, blob_out + "_slope", [num_channels], slope_init or constant(0.25))
    return model.net.PRelu([blob_in, slope], blob_out, order=order, **kwargs)


@Register
def elementwise_linear(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim: int,
    weight_init: Fill = None,
    bias_init: Fill = None,
    **kwargs: Any,
) -> Any:
    """Scales and shifts each feature."""
    out = blob_out or model.net.NextName()
    weight = param(model, out + "_w", [dim], weight_init or constant(1), WEIGHT)
    bias = param(model, out + "_b", [dim], bias_init, BIAS)
    return model.net.ElementwiseLinear([blob_in, weight, bias], out, **kwargs)


@Register
def spatial_bn(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim_in: int,
    init_scale: float = 1.0,
    init_bias: float = 0.0,
    ScaleInitializer: InitializerType = None,
    BiasInitializer: InitializerType = None,
    RunningMeanInitializer: InitializerType = None,
    RunningVarianceInitializer: InitializerType = None,
    order: str = "NCHW",
    **kwargs: Any,
) -> Any:
    """Batch normalisation. Unless `is_test`, it also updates its running mean and variance."""
    out, shape = blob_out or model.net.NextName(), [dim_in]
    scale = param(model, out + "_s", shape, constant(init_scale), WEIGHT, ScaleInitializer)
    bias = param(model, out + "_b", shape, constant(init_bias), BIAS, BiasInitializer)
    mean = param(model, out + "_rm", shape, constant(0), COMPUTED, RunningMeanInitializer)
    variance = param(model, out + "_riv", shape, constant(1), COMPUTED, RunningVarianceInitializer)
    inputs = [blob_in, scale, bias, mean, variance]
    if kwargs.get("is_test"):
        return model.net.SpatialBN(inputs, out, order=order, **kwargs)
    outputs = [out, mean, variance, out + "_sm", out + "_siv"]
    return model.net.SpatialBN(inputs, outputs, order=order, **kwargs)[0]


@Register
def moments_with_running_stats(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim_in: int,
    RunningMeanInitializer: InitializerType = None,
    RunningVarianceInitializer: InitializerType = None,
    order: str = "NCHW",
    **kwargs: Any,
) -> Any:
    """The mean and variance of each channel of images. The caller updates the running ones."""
    param(model, blob_out + "_rm", [dim_in], constant(0), COMPUTED, RunningMeanInitializer)
    param(model, blob_out + "_riv", [dim_in], constant(1), COMPUTED, RunningVarianceInitializer)
    net = model.net
    axes = [0, 2, 3] if order == "NCHW" else [0, 1, 2]
    mean = net.ReduceMean(blob_in, blob_out + "_sm", axes=axes, keepdims=0, **kwargs)
    centred = net.Sub([blob_in, mean], 1, broadcast=1, axis=order.index("C"), **kwargs)
    squares = net.Sqr(centred, 1, **kwargs)
    return mean, net.ReduceMean(squares, blob_out + "_sv", axes=axes, keepdims=0, **kwargs)


def _scale_and_bias(
    model: ModelHelper, names: Sequence[Any], shape: Sequence[int], scale: float, bias: float
) -> list[BlobReference]:
    return [
        param(model, names[0], shape, constant(scale), WEIGHT),
        param(model, names[1], shape, constant(bias), BIAS),
    ]


@Register
def spatial_gn(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim_in: int,
    init_scale: float = 1.0,
    init_bias: float = 0.0,
    order: str = "NCHW",
    **kwargs: Any,
) -> Any:
    """Group normalisation."""
    out = blob_out or model.net.NextName()
    scale_kind = kwargs.pop("ScaleInitializer", None)
    bias_kind = kwargs.pop("BiasInitializer", None)
    # It has no running statistics, but may get the defaults that were meant for `spatial_bn`.
    kwargs = {key: value for key, value in kwargs.items() if not key.startswith("Running")}
    scale = param(model, out + "_s", [dim_in], constant(init_scale), WEIGHT, scale_kind)
    bias = param(model, out + "_b", [dim_in], constant(init_bias), BIAS, bias_kind)
    outputs = [out, out + "_mean", out + "_std"]
    return model.net.GroupNorm([blob_in, scale, bias], outputs, order=order, **kwargs)[0]


@Register
def instance_norm(
    model: ModelHelper, blob_in: Any, blob_out: Any, dim_in: int, order: str = "NCHW", **kwargs: Any
) -> Any:
    """Normalises each channel of each image."""
    out = blob_out or model.net.NextName()
    inputs = [blob_in, *_scale_and_bias(model, [out + "_s", out + "_b"], [dim_in], 1, 0)]
    if kwargs.get("is_test"):
        return model.net.InstanceNorm(inputs, out, order=order, **kwargs)
    return model.net.InstanceNorm(inputs, [out, out + "_sm", out + "_siv"], order=order, **kwargs)[
        0
    ]


@Register
def layer_norm(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim_in: int | Sequence[int],
    axis: int = 1,
    epsilon: float = 1e-4,
    initial_scale: float = 1.0,
    initial_bias: float = 0.0,
) -> Any:
    """Normalises over the axes from `axis` on. Returns the result, the means and the deviations."""
    names = [blob_out + "_scale", blob_out + "_bias"]
    shape = dim_in if isinstance(dim_in, Sequence) else [dim_in]
    return model.net.LayerNorm(
        [blob_in, *_scale_and_bias(model, names, shape, initial_scale, initial_bias)],
        [blob_out, blob_out + "_mean", blob_out + "_std"],
        axis=axis,
        epsilon=epsilon,
        elementwise_affine=True,
    )
