"""Shows images, filters and feature maps with Matplotlib, which only drawing imports."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]

__all__ = ["NCHW", "NHWC", "ChannelFirst", "ChannelLast", "PatchVisualizer"]


def ChannelFirst(arr: Array) -> Array:
    """A view of images with their last three axes turned from HWC to CHW."""
    return np.moveaxis(arr, -1, -3)


def ChannelLast(arr: Array) -> Array:
    """A view of images with their last three axes turned from CHW to HWC."""
    return np.moveaxis(arr, -3, -1)


def _pyplot() -> Any:
    return importlib.import_module("matplotlib.pyplot")


def _draw(image: Array, cmap: Any, **options: Any) -> None:
    _pyplot().imshow(image, cmap="gray" if cmap is None and image.ndim == 2 else cmap, **options)


def _grey_or_colour(patch: Array) -> Array:
    if patch.ndim == 3 and patch.shape[2] == 1:
        return patch[:, :, 0]
    if patch.ndim != 2 and patch.shape[2:] != (3,):
        raise ValueError(f"expected a patch of H x W, with 1 or 3 channels; found {patch.shape}")
    return patch


class PatchVisualizer:
    """Draws HWC patches, `gap` pixels apart. Each `Show` method returns the image that it drew."""

    def __init__(self, gap: int = 1) -> None:
        self.gap = gap

    def get_patch_shape(self, patch: Array) -> tuple[int, ...]:
        """The square, grey or else in colour, that has as many elements as `patch`."""
        for channels in ((), (3,)):
            side = math.isqrt(patch.size // math.prod(channels))
            if math.prod((side, side, *channels)) == patch.size:
                return (side, side, *channels)
        raise ValueError(f"{patch.size} elements make no square of 1 or 3 channels")

    def _as_image(self, patch: Array) -> Array:
        is_flat = patch.ndim == 1
        return _grey_or_colour(patch.reshape(self.get_patch_shape(patch)) if is_flat else patch)

    def ShowSingle(self, patch: Array, cmap: Any = None) -> Array:
        """Draws one patch, which may be flattened."""
        image = self._as_image(patch)
        _draw(image, cmap)
        return image

    def ShowMultiple(
        self,
        patches: Array,
        ncols: int | None = None,
        cmap: Any = None,
        bg_func: Callable[[Array], Any] = np.mean,
    ) -> Array:
        """Draws patches in a grid, on a background of `bg_func(patches)`."""
        if len(patches) == 0:
            raise ValueError("there is no patch to show")
        tiles = [self._as_image(patch) for patch in patches]
        height, width, *channels = tiles[0].shape
        columns = ncols or math.ceil(math.sqrt(len(tiles)))
        rows = math.ceil(len(tiles) / columns)
        down = height + self.gap
        across = width + self.gap
        shape = (rows * down - self.gap, columns * across - self.gap, *channels)
        image = np.full(shape, bg_func(patches), np.float64)
        for index, tile in enumerate(tiles):
            row, column = divmod(index, columns)
            image[row * down :, column * across :][:height, :width] = tile
        _draw(image, cmap, interpolation="nearest")
        _pyplot().axis("off")
        return image

    def ShowImages(self, patches: Array, *args: Any, **kwargs: Any) -> Array:
        """Like `ShowMultiple`, with the values stretched to run from 0 to 1."""
        shifted = patches.astype(np.float64) - patches.min()
        return self.ShowMultiple(shifted / (shifted.max() or 1.0), *args, **kwargs)

    def ShowChannels(
        self, patch: Array, cmap: Any = None, bg_func: Callable[[Array], Any] = np.mean
    ) -> Array:
        """Draws each channel of one patch in grey."""
        if patch.ndim != 3:
            raise ValueError(f"expected a patch of H x W x C, found {patch.shape}")
        return self.ShowMultiple(ChannelFirst(patch), cmap=cmap, bg_func=bg_func)


class NHWC:
    """The methods of `PatchVisualizer` without their results, which a notebook would print."""

    @staticmethod
    def _channels_last(patch: Array) -> Array:
        return patch

    @classmethod
    def ShowSingle(cls, patch: Array, *args: Any, **kwargs: Any) -> None:
        """Draws one patch."""
        PatchVisualizer().ShowSingle(cls._channels_last(patch), *args, **kwargs)

    @classmethod
    def ShowMultiple(cls, patch: Array, *args: Any, **kwargs: Any) -> None:
        """Draws patches in a grid."""
        PatchVisualizer().ShowMultiple(cls._channels_last(patch), *args, **kwargs)

    @classmethod
    def ShowImages(cls, patch: Array, *args: Any, **kwargs: Any) -> None:
        """Draws patches in a grid, with their values stretched to run from 0 to 1."""
        PatchVisualizer().ShowImages(cls._channels_last(patch), *args, **kwargs)

    @classmethod
    def ShowChannels(cls, patch: Array, *args: Any, **kwargs: Any) -> None:
        """Draws each channel of one patch."""
        PatchVisualizer().ShowChannels(cls._channels_last(patch), *args, **kwargs)


class NCHW(NHWC):
    """The same as `NHWC`, for patches whose channels come first."""

    @staticmethod
    def _channels_last(patch: Array) -> Array:
        return ChannelLast(patch)
