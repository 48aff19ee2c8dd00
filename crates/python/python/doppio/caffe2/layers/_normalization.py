"""Layers that normalise, and dropout."""

from __future__ import annotations

from typing import Any

from doppio.caffe2 import schema
from doppio.caffe2.core import Net
from doppio.caffe2.layers._records import require, row_shape
from doppio.caffe2.layers.layers import ModelLayer


class BatchNormalization(ModelLayer):
    """`SpatialBN` of vectors or of images."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        name: str = "batch_normalization",
        scale_optim: Any = None,
        bias_optim: Any = None,
        momentum: float = 0.9,
        order: str = "NCHW",
        scale_init_value: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        shape = row_shape(input_record)
        require(len(shape) in (1, 3), f"expected vectors or images, found rows of {shape}")
        require(order in ("NHWC", "NCHW"), f"expected NHWC or NCHW, found {order!r}")
        self.momentum = float(momentum)
        self.order = order
        channels = [shape[0] if order == "NCHW" else shape[-1]]
        first_scale = ("ConstantFill", {"value": float(scale_init_value)})
        self.scale = self.create_param("scale", channels, first_scale, scale_optim)
        self.bias = self.create_param("bias", channels, ("ConstantFill",), bias_optim)
        self.rm = self._state("running_mean", channels, "ConstantFill")
        self.riv = self._state("running_inv_var", channels, "ConstantFill", value=1.0)
        self.output_schema = self._column("output", shape)

    def add_ops(self, net: Net) -> None:
        """Uses the running statistics."""
        self._normalize(net, [])

    def add_train_ops(self, net: Net) -> None:
        """Uses the batch's statistics, and updates the running ones."""
        saved = map(net.NextScopedBlob, ["bn_saved_mean", "bn_saved_iv"])
        self._normalize(net, [self.rm, self.riv, *saved])

    def _normalize(self, net: Net, statistics: list[Any]) -> None:
        images = self.input_record()
        output = self.output_schema()
        has_vectors = len(self.input_record.dtype.shape) == 1
        pixel_axes = [2, 3] if self.order == "NCHW" else [1, 2]
        if has_vectors:
            images = net.ExpandDims(images, dims=pixel_axes)
        net.SpatialBN(
            [images, self.scale, self.bias, self.rm, self.riv],
            [output, *statistics],
            momentum=self.momentum,
            is_test=not statistics,
            order=self.order,
        )
        if has_vectors:
            net.Squeeze(output, output, dims=pixel_axes)


class LayerNormalization(ModelLayer):
    """`LayerNorm` from `axis` on, and then a scale and a bias along that axis."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        name: str = "layer_normalization",
        scale_optim: Any = None,
        bias_optim: Any = None,
        epsilon: float = 1e-4,
        axis: int = 1,
        use_layer_norm_op: bool = True,
        scale_init_value: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        require(axis >= 1, f"`axis` must be at least 1, found {axis}")
        shape = row_shape(input_record, axis)
        self.axis = axis
        self.epsilon = float(epsilon)
        first_scale = ("ConstantFill", {"value": float(scale_init_value)})
        self.scale = self.create_param("scale", [shape[axis - 1]], first_scale, scale_optim)
        self.bias = self.create_param("bias", [shape[axis - 1]], ("ConstantFill",), bias_optim)
        self.output_schema = self._column("output", shape)

    def add_ops(self, net: Net) -> None:
        """Adds the three steps."""
        normal, _, _ = net.LayerNorm(self.input_record(), 3, axis=self.axis, epsilon=self.epsilon)
        scaled = net.Mul([normal, self.scale], broadcast=1, axis=self.axis)
        net.Add([scaled, self.bias], self.output_schema(), broadcast=1, axis=self.axis)


class Dropout(ModelLayer):
    """Zeroes a share of the elements in training, and with `dropout_for_eval` in every net."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        name: str = "dropout",
        ratio: float = 0.5,
        dropout_for_eval: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        row_shape(input_record, 0)
        require(0 <= ratio < 1, f"`ratio` must be at least 0 and below 1, found {ratio}")
        self.ratio = float(ratio)
        self.dropout_for_eval = dropout_for_eval
        output = self.get_next_blob_reference("output")
        self.output_schema = schema.from_blob_list(input_record, output)

    def add_ops(self, net: Net) -> None:
        """Passes the input on, unless `dropout_for_eval` is set."""
        self._drop(net, is_test=not self.dropout_for_eval)

    def add_train_ops(self, net: Net) -> None:
        """Drops elements."""
        self._drop(net, is_test=False)

    def _drop(self, net: Net, is_test: bool) -> None:
        outputs = [self.output_schema(), net.NextScopedBlob("d_mask")]
        net.Dropout(self.input_record(), outputs, ratio=self.ratio, is_test=is_test)
