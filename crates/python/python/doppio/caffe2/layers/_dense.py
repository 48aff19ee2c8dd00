"""Layers that multiply by weights or add biases."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from doppio.caffe2 import brew, schema
from doppio.caffe2._formula import Term
from doppio.caffe2.core import BlobReference, DataType, Net
from doppio.caffe2.layers._records import require, require_fields, row_shape
from doppio.caffe2.layers.layers import ModelLayer, get_layer_class


def uniform_fill(fan_in: int, numerator: float | None = None) -> tuple[str, dict[str, float]]:
    bound = math.sqrt((1.0 if numerator is None else numerator) / fan_in)
    return "UniformFill", {"min": -bound, "max": bound}


def get_fc_predictor_version(fc_version: str) -> str:
    """For `brew.arg_scope`. With "fp16", a predicting `FC` takes weights from `FbGemmPack`."""
    require(fc_version in ("fp32", "fp16"), f"expected fp32 or fp16, found {fc_version!r}")
    return fc_version


def _clipped(net: Net, params: Sequence[Any], bounds: Sequence[float | None] | None) -> list[Any]:
    if bounds is None:
        return list(params)
    low, high = (None if bound is None else float(bound) for bound in bounds)
    return [net.Clip(param, 1, min=low, max=high) for param in params]


def _check_bounds(bounds: Sequence[float | None] | None) -> None:
    if bounds is not None:
        given = [bound for bound in bounds if bound is not None]
        is_interval = len(bounds) == 2 and given and (len(given) == 1 or given[0] < given[1])
        require(is_interval, f"`clip_param` must be (least, most), one may be None; found {bounds}")


class SamplingTrainableMixin:
    """For a layer that `SamplingTrain` can train on some rows of its parameters.

    It has `param_blobs`, and `_add_ops(net, params)` for whichever blobs stand in for those.
    """

    _train_param_blobs: list[BlobReference] | None = None

    @property
    def param_blobs(self) -> list[BlobReference]:
        """The parameters, which have a row for each output."""
        raise NotImplementedError

    @property
    def train_param_blobs(self) -> list[BlobReference]:
        """What training uses in their place."""
        return self._train_param_blobs or self.param_blobs

    @train_param_blobs.setter
    def train_param_blobs(self, blobs: list[BlobReference]) -> None:
        self._train_param_blobs = blobs

    def _add_ops(self, net: Net, params: list[BlobReference]) -> None:
        raise NotImplementedError

    def add_ops(self, net: Net) -> None:
        """Uses the parameters."""
        self._add_ops(net, self.param_blobs)

    def add_train_ops(self, net: Net) -> None:
        """Uses what stands in for them."""
        self._add_ops(net, self.train_param_blobs)


class FC(SamplingTrainableMixin, ModelLayer):
    """`x Wᵀ + b` over the axes from `axis` on, counting that of the batch.

    The parameters are clipped to `clip_param` before use. With `max_fc_size`, they are cut by
    outputs into parts of at most that many weights. Further keywords go to the operator.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        output_dims: int,
        weight_init: Any = None,
        bias_init: Any = None,
        weight_optim: Any = None,
        bias_optim: Any = None,
        name: str = "fc",
        weight_reg: Any = None,
        bias_reg: Any = None,
        clip_param: Sequence[float | None] | None = None,
        max_fc_size: int | None = None,
        axis: int = 1,
        transposed: bool = False,
        uniform_weight_init_scale_numerator: float | None = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        require(axis >= 1, f"`axis` must be at least 1, found {axis}")
        _check_bounds(clip_param)
        shape = row_shape(input_record, axis)
        inputs = math.prod(shape[axis - 1 :])
        self.axis = axis
        self.transposed = transposed
        self._bounds = clip_param

        default = uniform_fill(inputs, uniform_weight_init_scale_numerator)
        widths = self.calculate_fc_output_dims(max_fc_size, inputs, output_dims) or [output_dims]
        self.w_vec: list[BlobReference] = []
        self.b_vec: list[BlobReference] = []
        for index, width in enumerate(widths):
            part = f"_sub_{index}" if len(widths) > 1 else ""
            sizes = [inputs, width] if transposed else [width, inputs]
            weights = (f"w{part}", sizes, weight_init or default, weight_optim)
            self.w_vec.append(self.create_param(*weights, regularizer=weight_reg))
            biases = (f"b{part}", [width], bias_init or default, bias_optim)
            self.b_vec.append(self.create_param(*biases, regularizer=bias_reg))
        if len(widths) == 1:
            self.w = self.w_vec[0]
            self.b = self.b_vec[0]
        self.output_schema = self._column("output", [*shape[: axis - 1], output_dims])

    @staticmethod
    def calculate_fc_output_dims(
        max_fc_size: int | None, input_dim: int, output_dim: int
    ) -> list[int] | None:
        """The outputs of each part, if there is a limit."""
        if max_fc_size is None or max_fc_size <= 0:
            return None
        width = int(max_fc_size // input_dim)
        require(width > 0, f"one output takes {input_dim} weights, more than `max_fc_size`")
        return [min(width, output_dim - start) for start in range(0, output_dim, width)]

    @property
    def param_blobs(self) -> list[BlobReference]:
        """The weights of each part, and then the biases."""
        return self.w_vec + self.b_vec

    def get_fp16_compatible_parameters(self) -> list[BlobReference]:
        """The weights."""
        return self.w_vec

    def add_ops(self, net: Net) -> None:
        """Uses the operator that `get_fc_predictor_version` chooses."""
        options = brew.get_current_scope().get("get_fc_predictor_version", {"fc_version": "fp32"})
        self._add_ops(net, self.param_blobs, get_fc_predictor_version(**options) == "fp16")

    def _add_ops(self, net: Net, params: list[BlobReference], is_packed: bool = False) -> None:
        multiply = net.FbFCPacked if is_packed else net.FCTransposed if self.transposed else net.FC
        blobs = _clipped(net, params, self._bounds)
        count = len(self.w_vec)
        output = self.output_schema()
        parts = [output] if count == 1 else [f"{output}_{index}" for index in range(count)]
        for weights, biases, part in zip(blobs[:count], blobs[count:], map(BlobReference, parts)):
            multiply([self.input_record(), weights, biases], part, axis=self.axis, **self.kwargs)
        if count > 1:
            net.Concat(map(BlobReference, parts), [output, output + "_concat_dims"], axis=self.axis)


class FCWithoutBias(SamplingTrainableMixin, ModelLayer):
    """`x Wᵀ`."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        output_dims: int,
        weight_init: Any = None,
        weight_optim: Any = None,
        name: str = "fc_without_bias",
        uniform_weight_init_scale_numerator: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        inputs = row_shape(input_record)[0]
        fill = weight_init or uniform_fill(inputs, uniform_weight_init_scale_numerator)
        self.w = self.create_param("w", [output_dims, inputs], fill, weight_optim)
        self.output_schema = self._column("output", [output_dims])

    @property
    def param_blobs(self) -> list[BlobReference]:
        """The weights."""
        return [self.w]

    def _add_ops(self, net: Net, params: list[BlobReference]) -> None:
        net.MatMul([self.input_record(), *params], self.output_schema(), trans_b=1, **self.kwargs)


class FCWithBootstrap(ModelLayer):
    """Several `FC`s, each trained on its own resampling of the batch.

    The output has, for each in turn, the rows that it drew and its predictions.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        output_dims: int,
        num_bootstrap: int,
        weight_init: Any = None,
        bias_init: Any = None,
        weight_optim: Any = None,
        bias_optim: Any = None,
        name: str = "fc_with_bootstrap",
        weight_reg: Any = None,
        bias_reg: Any = None,
        clip_param: Sequence[float | None] | None = None,
        axis: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        require(axis >= 1, f"`axis` must be at least 1, found {axis}")
        _check_bounds(clip_param)
        inputs = math.prod(row_shape(input_record, axis)[axis - 1 :])
        self.axis = axis
        self._bounds = clip_param
        self._members = [f"bootstrap_iteration_{index}" for index in range(num_bootstrap)]
        self.param_blobs: list[BlobReference] = []
        default = uniform_fill(inputs)
        for member in self._members:
            weights = (f"{member}/w", [output_dims, inputs], weight_init or default, weight_optim)
            self.param_blobs.append(self.create_param(*weights, regularizer=weight_reg))
            biases = (f"{member}/b", [output_dims], bias_init or default, bias_optim)
            self.param_blobs.append(self.create_param(*biases, regularizer=bias_reg))
        names = [f"{member}/{part}" for member in self._members for part in ("indices", "preds")]
        self.output_schema = schema.Struct(*zip(names, map(self.get_next_blob_reference, names)))

    def get_fp16_compatible_parameters(self) -> list[BlobReference]:
        """The weights."""
        return self.param_blobs[::2]

    def add_ops(self, net: Net) -> None:
        """Each predicts for the batch as it is."""
        self._add_members(net, resamples=False)

    def add_train_ops(self, net: Net) -> None:
        """Each predicts for the rows that it draws."""
        self._add_members(net, resamples=True)

    def _add_members(self, net: Net, resamples: bool) -> None:
        batch = self.input_record()
        rows = net.Gather([net.Shape(batch), net.Const([0], dtype=np.int64)])
        first, one = (net.Const([value], dtype=np.int32) for value in (0, 1))
        last = net.Sub([net.Cast(rows, to=DataType.INT32), one])
        for index, member in enumerate(self._members):
            drawn = self.output_schema[f"{member}/indices"]()
            net.UniformIntFill([rows, first, last], drawn, input_as_shape=1)
            examples = net.Gather([batch, drawn]) if resamples else batch
            params = _clipped(net, self.param_blobs[2 * index : 2 * index + 2], self._bounds)
            predictions = self.output_schema[f"{member}/preds"]()
            net.FC([examples, *params], predictions, axis=self.axis, **self.kwargs)


class SamplingTrain(ModelLayer):
    """A layer such as "FC" of the field `input`, which trains only the outputs in `indices`.

    With `subtract_log_odd`, training subtracts the logarithm of the field `sampling_prob`.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        prediction_layer: str,
        output_dims: int,
        subtract_log_odd: bool = True,
        name: str = "sampling_train",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        require_fields(input_record, "input", "indices", *["sampling_prob"] * subtract_log_odd)
        kind = get_layer_class(prediction_layer)
        require(issubclass(kind, SamplingTrainableMixin), f"{prediction_layer} cannot be sampled")
        self.subtract_log_odd = subtract_log_odd
        inner = kind(model, input_record.input, output_dims=output_dims, **kwargs)
        inner.train_param_blobs = [model.net.NextBlob(f"{b}_sampled") for b in inner.param_blobs]
        self._prediction_layer = inner
        self.params = inner.params
        self.output_schema = inner.output_schema

    def add_ops(self, net: Net) -> None:
        """Computes all the outputs."""
        self._prediction_layer.add_ops(net)

    def add_train_ops(self, net: Net) -> None:
        """Computes the sampled outputs."""
        inner = self._prediction_layer
        for whole, sampled in zip(inner.param_blobs, inner.train_param_blobs):
            net.Gather([whole, self.input_record.indices()], sampled)
        inner.add_train_ops(net)
        if self.subtract_log_odd:
            odds = Term(net, self.input_record.sampling_prob()).apply("Log")
            net.Sub([self.output_schema(), odds.blob], self.output_schema(), broadcast=1)


class AddBias(ModelLayer):
    """`x + b`."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        bias_init: Any = None,
        bias_optim: Any = None,
        name: str = "add_bias",
    ) -> None:
        super().__init__(model, name, input_record)
        width = row_shape(input_record)[0]
        self.b = self.create_param("b", [width], bias_init or uniform_fill(width), bias_optim)
        self.output_schema = self._column("output", [width], input_record.dtype.base)

    def add_ops(self, net: Net) -> None:
        """Adds the sum."""
        net.Add([self.input_record(), self.b], self.output_schema(), broadcast=1)


class Conv(ModelLayer):
    """A 2-D convolution. A pad defaults to half the kernel at a stride of 1, and otherwise to 0.

    The output's type has only its number of channels.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        output_dim: int,
        kernel_h: int,
        kernel_w: int,
        stride_h: int,
        stride_w: int,
        pad_b: int | None = None,
        pad_l: int | None = None,
        pad_r: int | None = None,
        pad_t: int | None = None,
        order: str = "NHWC",
        kernel_init: Any = None,
        bias_init: Any = None,
        kernel_optim: Any = None,
        bias_optim: Any = None,
        name: str = "conv",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        require(order in ("NHWC", "NCHW"), f"expected NHWC or NCHW, found {order!r}")
        self.order = order
        self._window = {
            "kernel_h": kernel_h,
            "kernel_w": kernel_w,
            "stride_h": stride_h,
            "stride_w": stride_w,
        }
        require(min(self._window.values()) > 0, f"expected sizes above 0, found {self._window}")
        above = (kernel_h - 1) // 2 if stride_h == 1 else 0
        beside = (kernel_w - 1) // 2 if stride_w == 1 else 0
        for side, pad in (("t", pad_t), ("l", pad_l), ("b", pad_b), ("r", pad_r)):
            default = above if side in "tb" else beside
            self._window[f"pad_{side}"] = default if pad is None else pad

        image = row_shape(input_record)
        window = [kernel_h, kernel_w]
        shape = [output_dim, *([*window, image[-1]] if order == "NHWC" else [image[0], *window])]
        weights = kernel_init or ("XavierFill",)
        self.kernel = self.create_param("conv_kernel", shape, weights, kernel_optim)
        biases = bias_init or ("ConstantFill",)
        self.bias = self.create_param("conv_bias", [output_dim], biases, bias_optim)
        self.output_schema = self._column("output", [output_dim])

    def add_ops(self, net: Net) -> None:
        """Adds the convolution."""
        inputs = [self.input_record(), self.kernel, self.bias]
        net.Conv(inputs, self.output_schema(), order=self.order, **self._window)
