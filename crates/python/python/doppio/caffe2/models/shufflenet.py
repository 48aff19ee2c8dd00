"""ShuffleNet V2 (Ma and others, 2018), for images of 224 x 224."""

from __future__ import annotations

from typing import Any

from doppio.caffe2 import brew
from doppio.caffe2.model_helper import ModelHelper
from doppio.caffe2.models._head import MSRA, classify

__all__ = ["OUTPUT_CHANNELS", "ShuffleNetV2Builder", "create_shufflenet"]

OUTPUT_CHANNELS = {
    "0.5x": [24, 48, 96, 192, 1024],
    "1.0x": [24, 116, 232, 464, 1024],
    "1.5x": [24, 176, 352, 704, 1024],
    "2.0x": [24, 244, 488, 976, 2048],
}
"""For each width, the channels that each of the five stages gives."""


class ShuffleNetV2Builder:
    """Appends units to `prev_blob`. With `detection`, each sees a wider part of the image."""

    def __init__(
        self,
        model: ModelHelper,
        data: Any,
        num_input_channels: int,
        num_labels: int,
        num_groups: int = 2,
        width: str = "1.0x",
        is_test: bool = False,
        detection: bool = False,
        bn_epsilon: float = 1e-5,
    ) -> None:
        if width not in OUTPUT_CHANNELS:
            raise ValueError(f"width must be in {list(OUTPUT_CHANNELS)}, found {width!r}")
        self.model = model
        self.prev_blob = data
        self.num_input_channels = num_input_channels
        self.num_labels = num_labels
        self.num_groups = num_groups
        self.output_channels = OUTPUT_CHANNELS[width]
        self.stage_repeats = [3, 7, 3]
        self.is_test = is_test
        self.detection = detection
        self.bn_epsilon = bn_epsilon

    def create(self) -> None:
        """Adds the whole network, whose scores are then `last_out`."""
        model = self.model
        channels, *widths, features = self.output_channels
        sizes = (self.num_input_channels, channels)
        stem = brew.conv(model, self.prev_blob, "stage1_conv", *sizes, 3, MSRA, stride=2)
        self.prev_blob = brew.max_pool(model, stem, "stage1_pool", kernel=3, stride=2)
        for stage, (width, repeats) in enumerate(zip(widths, self.stage_repeats), start=2):
            self.add_spatial_ds_unit(f"stage{stage}_stride2", channels, width)
            channels = width
            for repeat in range(1, repeats + 1):
                self.add_basic_unit(f"stage{stage}_stride1_repeat{repeat}", channels)
        self.last_conv = brew.conv(model, self.prev_blob, "conv5", channels, features, kernel=1)
        self.avg_pool = brew.average_pool(model, self.last_conv, "avg_pool", kernel=7)
        name = f"last_out_L{self.num_labels}"
        self.last_out = brew.fc(model, self.avg_pool, name, features, self.num_labels)

    def add_spatial_ds_unit(
        self, prefix: str, in_channels: int, out_channels: int, stride: int = 2
    ) -> None:
        """Appends a unit that shrinks the image. Both of its branches see every channel."""
        half = out_channels // 2
        left = self._widened(self.prev_blob, f"{prefix}_left", in_channels)
        # Checkpoints have no underscore in this name.
        left = self.add_dwconv3x3_bn(left, f"{prefix}left_dwconv", in_channels, stride)
        left = self.add_conv1x1_bn(left, f"{prefix}_left_conv1", in_channels, half)
        self._finish_unit(prefix, left, self.prev_blob, in_channels, half, stride)

    def add_basic_unit(self, prefix: str, in_channels: int, stride: int = 1) -> None:
        """Appends a unit that passes half of the channels on unchanged."""
        halves = [f"{prefix}_left", f"{prefix}_right"]
        left, right = self.model.net.Split(self.prev_blob, halves)
        self._finish_unit(prefix, left, right, in_channels // 2, in_channels // 2, stride)

    def _finish_unit(
        self, prefix: str, left: Any, right: Any, channels: int, half: int, stride: int
    ) -> None:
        """Adds the right branch, and shuffles its channels with those of the left."""
        right = self._widened(right, f"{prefix}_right", channels)
        right = self.add_conv1x1_bn(right, f"{prefix}_right_conv1", channels, half)
        right = self.add_dwconv3x3_bn(right, f"{prefix}_right_dwconv", half, stride)
        right = self.add_conv1x1_bn(right, f"{prefix}_right_conv2", half, half)
        joined = brew.concat(self.model, [right, left], f"{prefix}_concat")
        self.prev_blob = self.model.net.ChannelShuffle(
            joined, f"{prefix}_ch_shuffle", group=self.num_groups, kernel=1
        )

    def _widened(self, source: Any, branch: str, channels: int) -> Any:
        if not self.detection:
            return source
        return self.add_detection_unit(source, f"{branch}_detection", channels, channels)

    def _normalised(self, source: Any, name: Any, channels: int) -> Any:
        return brew.spatial_bn(
            self.model, source, name, channels, epsilon=self.bn_epsilon, is_test=self.is_test
        )

    def add_detection_unit(
        self,
        prev_blob: Any,
        prefix: str,
        in_channels: int,
        out_channels: int,
        kernel: int = 3,
        pad: int = 1,
    ) -> Any:
        """A normalised depthwise convolution that keeps the image's size."""
        layer = (f"{prefix}_conv", in_channels, out_channels, kernel, MSRA)
        out = brew.conv(self.model, prev_blob, *layer, group=in_channels, pad=pad)
        return self._normalised(out, f"{prefix}_bn", out_channels)

    def add_conv1x1_bn(self, prev_blob: Any, blob: Any, in_channels: int, out_channels: int) -> Any:
        """A normalised and rectified 1 x 1 convolution."""
        out = brew.conv(self.model, prev_blob, blob, in_channels, out_channels, 1, MSRA)
        out = self._normalised(out, out + "_bn", out_channels)
        return brew.relu(self.model, out, out)

    def add_dwconv3x3_bn(self, prev_blob: Any, blob: Any, channels: int, stride: int) -> Any:
        """A normalised depthwise 3 x 3 convolution."""
        layer = (blob, channels, channels, 3, MSRA)
        out = brew.conv(self.model, prev_blob, *layer, group=channels, stride=stride, pad=1)
        return self._normalised(out, out + "_bn", channels)


def create_shufflenet(
    model: ModelHelper,
    data: Any,
    num_input_channels: int,
    num_labels: int,
    label: Any = None,
    is_test: bool = False,
    no_loss: bool = False,
) -> Any:
    """A ShuffleNet. Returns the scores if `no_loss`, else the softmax, with the loss if `label`."""
    builder = ShuffleNetV2Builder(model, data, num_input_channels, num_labels, is_test=is_test)
    builder.create()
    return classify(model, builder.last_out, label, no_loss)
