"""ResNet (He and others, 2015) and ResNeXt (Xie and others, 2016)."""

from __future__ import annotations

from typing import Any

from doppio.caffe2 import brew
from doppio.caffe2.model_helper import ModelHelper
from doppio.caffe2.models._head import MSRA, classify

__all__ = [
    "RESNEXT_BLOCK_CONFIG",
    "RESNEXT_STRIDES",
    "ResNetBuilder",
    "create_resnet50",
    "create_resnet_32x32",
    "create_resnext",
]

RESNEXT_BLOCK_CONFIG = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
}
"""For each depth, the number of blocks in each stage."""
RESNEXT_STRIDES = [1, 2, 2, 2]
"""The stride of each stage's first block."""


class ResNetBuilder:
    """Appends layers to `prev_blob`. They are named after their block and their place in it."""

    def __init__(
        self,
        model: ModelHelper,
        prev_blob: Any,
        no_bias: int,
        is_test: int,
        bn_epsilon: float = 1e-5,
        bn_momentum: float = 0.9,
    ) -> None:
        self.model = model
        self.prev_blob = prev_blob
        self.no_bias = no_bias
        self.is_test = is_test
        self.bn_epsilon = bn_epsilon
        self.bn_momentum = bn_momentum
        self.comp_count = 0
        self.comp_idx = 0

    def _name(self, kind: str) -> str:
        return f"comp_{self.comp_count}_{kind}_{self.comp_idx}"

    def _conv(self, source: Any, name: str, *sizes: int, **window: int) -> Any:
        return brew.conv(
            self.model, source, name, *sizes, weight_init=MSRA, no_bias=self.no_bias, **window
        )

    def _normalised(self, source: Any, name: str, channels: int, **options: Any) -> Any:
        options = options or {"epsilon": self.bn_epsilon, "momentum": self.bn_momentum}
        return brew.spatial_bn(self.model, source, name, channels, is_test=self.is_test, **options)

    def add_conv(
        self,
        in_filters: int,
        out_filters: int,
        kernel: int,
        stride: int = 1,
        group: int = 1,
        pad: int = 0,
    ) -> Any:
        """Appends a convolution."""
        self.comp_idx += 1
        window = {"kernel": kernel, "stride": stride, "group": group, "pad": pad}
        name = self._name("conv")
        self.prev_blob = self._conv(self.prev_blob, name, in_filters, out_filters, **window)
        return self.prev_blob

    def add_relu(self) -> Any:
        """Appends a rectifier, in place."""
        self.prev_blob = brew.relu(self.model, self.prev_blob, self.prev_blob)
        return self.prev_blob

    def add_spatial_bn(self, num_filters: int) -> Any:
        """Appends a batch normalisation."""
        self.prev_blob = self._normalised(self.prev_blob, self._name("spatbn"), num_filters)
        return self.prev_blob

    def _add_block(
        self, channels: int, layers: list[dict[str, int]], normalise: bool, **shortcut_options: Any
    ) -> None:
        """Appends convolutions, and adds their input to their result."""
        shortcut = self.prev_blob
        self.comp_idx = 0
        width = channels
        for index, layer in enumerate(layers):
            if index > 0:
                self.add_relu()
            self.add_conv(width, **layer)
            width = layer["out_filters"]
            if normalise:
                self.add_spatial_bn(width)
        stride = max(layer.get("stride", 1) for layer in layers)
        if width != channels or stride > 1:
            name = f"shortcut_projection_{self.comp_count}"
            shortcut = self._conv(shortcut, name, channels, width, kernel=1, stride=stride)
            if normalise:
                shortcut = self._normalised(shortcut, f"{name}_spatbn", width, **shortcut_options)
        self.prev_blob = brew.sum(self.model, [shortcut, self.prev_blob], self._name("sum"))
        self.add_relu()
        self.comp_idx += 1
        self.comp_count += 1

    def add_bottleneck(
        self,
        input_filters: int,
        base_filters: int,
        output_filters: int,
        stride: int = 1,
        group: int = 1,
        spatial_batch_norm: bool = True,
    ) -> int:
        """Appends a block that narrows to `base_filters` channels. Returns `output_filters`."""
        layers = [
            {"out_filters": base_filters, "kernel": 1},
            {"out_filters": base_filters, "kernel": 3, "pad": 1, "stride": stride, "group": group},
            {"out_filters": output_filters, "kernel": 1},
        ]
        self._add_block(input_filters, layers, spatial_batch_norm)
        return output_filters

    def add_simple_block(
        self,
        input_filters: int,
        num_filters: int,
        down_sampling: bool = False,
        spatial_batch_norm: bool = True,
    ) -> None:
        """Appends a block of two 3 x 3 convolutions."""
        layer = {"out_filters": num_filters, "kernel": 3, "pad": 1}
        layers = [{**layer, "stride": 2 if down_sampling else 1}, layer]
        # Weights from Caffe2 were trained with this epsilon in the shortcut.
        self._add_block(input_filters, layers, spatial_batch_norm, epsilon=1e-3)


def create_resnet_32x32(
    model: ModelHelper,
    data: Any,
    num_input_channels: int,
    num_groups: int,
    num_labels: int,
    is_test: bool = False,
) -> Any:
    """The softmax of a ResNet for small images, with three stages of `2 * num_groups` blocks."""
    channels = 16
    stem = brew.conv(model, data, "conv1", num_input_channels, channels, kernel=3, stride=1)
    stem = brew.spatial_bn(model, stem, "conv1_spatbn", channels, epsilon=1e-3, is_test=is_test)
    builder = ResNetBuilder(model, brew.relu(model, stem, "relu1"), False, is_test)
    for width in (16, 32, 64):
        for _ in range(2 * num_groups):
            builder.add_simple_block(channels, width, down_sampling=width != channels)
            channels = width
    pooled = brew.average_pool(model, builder.prev_blob, "final_avg", kernel=8, stride=1)
    return brew.softmax(model, brew.fc(model, pooled, "last_out", channels, num_labels), "softmax")


def create_resnext(
    model: ModelHelper,
    data: Any,
    num_input_channels: int,
    num_labels: int,
    num_layers: int,
    num_groups: int,
    num_width_per_group: int,
    label: Any = None,
    is_test: bool = False,
    no_loss: bool = False,
    no_bias: int = 1,
    conv1_kernel: int = 7,
    conv1_stride: int = 2,
    final_avg_kernel: int = 7,
    log: object = None,
    bn_epsilon: float = 1e-5,
    bn_momentum: float = 0.9,
) -> Any:
    """A ResNeXt. Returns the scores if `no_loss`, else the softmax, with the loss if `label`.

    As in Caffe2, `bn_epsilon` and `bn_momentum` apply only to the first normalisation, and the
    last pooling is global whatever `final_avg_kernel` is.
    """
    if num_layers not in RESNEXT_BLOCK_CONFIG:
        raise ValueError(f"num_layers must be in {list(RESNEXT_BLOCK_CONFIG)}, found {num_layers}")
    channels = 64
    window = {"kernel": conv1_kernel, "stride": conv1_stride, "pad": 3}
    stem = brew.conv(
        model,
        data,
        "conv1",
        num_input_channels,
        channels,
        weight_init=MSRA,
        no_bias=no_bias,
        **window,
    )
    stem = brew.spatial_bn(
        model,
        stem,
        "conv1_spatbn_relu",
        channels,
        epsilon=bn_epsilon,
        momentum=bn_momentum,
        is_test=is_test,
    )
    stem = brew.max_pool(model, brew.relu(model, stem, stem), "pool1", kernel=3, stride=2, pad=1)

    builder = ResNetBuilder(model, stem, no_bias, is_test)
    first_width = 64 if num_layers < 50 else 256
    for stage, blocks in enumerate(RESNEXT_BLOCK_CONFIG[num_layers]):
        inner = num_groups * num_width_per_group * 2**stage
        outer = first_width * 2**stage
        for block in range(blocks):
            stride = RESNEXT_STRIDES[stage] if block == 0 else 1
            channels = builder.add_bottleneck(channels, inner, outer, stride, num_groups)

    pooled = brew.average_pool(
        model,
        builder.prev_blob,
        "final_avg",
        kernel=final_avg_kernel,
        stride=1,
        global_pooling=True,
    )
    scores = brew.fc(model, pooled, f"last_out_L{num_labels}", channels, num_labels)
    return classify(model, scores, label, no_loss)


def create_resnet50(
    model: ModelHelper,
    data: Any,
    num_input_channels: int,
    num_labels: int,
    label: Any = None,
    is_test: bool = False,
    no_loss: bool = False,
    no_bias: int = 0,
    conv1_kernel: int = 7,
    conv1_stride: int = 2,
    final_avg_kernel: int = 7,
) -> Any:
    """ResNet-50, which is `create_resnext` with one group of 64 channels."""
    options = (label, is_test, no_loss, no_bias, conv1_kernel, conv1_stride, final_avg_kernel)
    return create_resnext(model, data, num_input_channels, num_labels, 50, 1, 64, *options)
