"""Clipping each dense gradient on its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from doppio.caffe2 import core
from doppio.caffe2.modeling.net_modifier import NetModifier
from doppio.caffe2.optimizer import get_param_device
from doppio.caffe2.proto.caffe2_pb2 import CPU

__all__ = ["GradientClipping"]


class GradientClipping(NetModifier):
    """Clips gradients to an interval, or scales them down to a norm of `clip_threshold`.

    With `use_parameter_norm` that threshold is a multiple of the parameter's norm. The two lists
    hold the names of parameters.
    """

    L1_NORM = "l1_norm"
    L2_NORM = "l2_norm"
    BY_NORM = "by_norm"
    BY_VALUE = "by_value"
    GRAD_CLIP_METHODS = (BY_NORM, BY_VALUE)
    CLIP_GRADIENT_NORM_TYPES = (L2_NORM, L1_NORM)

    def __init__(
        self,
        grad_clip_method: str,
        clip_norm_type: str = "l2_norm",
        clip_threshold: float = 0.1,
        use_parameter_norm: bool = False,
        compute_norm_ratio: bool = False,
        clip_max: float = 1,
        clip_min: float = -1,
        blobs_to_include: Sequence[object] | None = None,
        blobs_to_exclude: Sequence[object] | None = None,
    ) -> None:
        if grad_clip_method not in self.GRAD_CLIP_METHODS:
            raise ValueError(f"`{grad_clip_method}` is none of {self.GRAD_CLIP_METHODS}")
        if clip_norm_type not in (None, *self.CLIP_GRADIENT_NORM_TYPES):
            raise ValueError(f"`{clip_norm_type}` is none of {self.CLIP_GRADIENT_NORM_TYPES}")
        self.grad_clip_method = grad_clip_method
        self.clip_norm_type = clip_norm_type
        self.clip_threshold = float(clip_threshold)
        self.use_parameter_norm = use_parameter_norm
        self.compute_norm_ratio = compute_norm_ratio
        self.clip_max = float(clip_max)
        self.clip_min = float(clip_min)
        self.blobs_to_include = blobs_to_include
        self.blobs_to_exclude = blobs_to_exclude

    def _is_chosen(self, param: object) -> bool:
        is_included = self.blobs_to_include is None or param in self.blobs_to_include
        return is_included and param not in (self.blobs_to_exclude or ())

    def _norm(self, net: core.Net, blob: Any) -> Any:
        p = 1 if self.clip_norm_type == self.L1_NORM else 2
        total = net.LpNorm(blob, net.NextScopedBlob(f"{blob}_l{p}_norm"), p=p)
        return total if p == 1 else net.Sqrt(total, 1)

    def modify_net(
        self,
        net: core.Net,
        init_net: core.Net | None = None,
        grad_map: Mapping[Any, Any] | None = None,
        blob_to_device: Mapping[str, Any] | None = None,
        modify_output_record: bool = False,
    ) -> None:
        """Appends the clipping of the gradients in `grad_map`."""
        if grad_map is None:
            raise ValueError("clipping needs `grad_map`")
        for param, grad in grad_map.items():
            if isinstance(grad, core.GradientSlice) or not self._is_chosen(param):
                continue
            with core.DeviceScope(
                get_param_device(param, grad, blob_to_device, core.DeviceOption(CPU))
            ):
                if self.grad_clip_method == self.BY_VALUE:
                    net.Clip(grad, grad, min=self.clip_min, max=self.clip_max)
                    continue
                norms = [self._norm(net, grad)]
                if self.use_parameter_norm:
                    norms.append(self._norm(net, param))
                    if self.compute_norm_ratio:
                        net.Div(norms, net.NextScopedBlob(f"{param}_norm_ratio"))
                net.ClipTensorByScaling([grad, *norms], grad, threshold=self.clip_threshold)
