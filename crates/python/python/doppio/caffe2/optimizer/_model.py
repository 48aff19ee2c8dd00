"""Applying an optimizer to a whole model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from doppio.caffe2 import core, scope, workspace
from doppio.caffe2.core import BlobReference, GradientSlice
from doppio.caffe2.model_helper import ModelHelper
from doppio.caffe2.optimizer._adam import AdamOptimizer
from doppio.caffe2.optimizer._base import Optimizer, current_device
from doppio.caffe2.optimizer._composed import (
    DecayAdagradOptimizer,
    FtrlOptimizer,
    GFtrlOptimizer,
    StormOptimizer,
    WngradOptimizer,
)
from doppio.caffe2.optimizer._precision import FP16SgdOptimizer, MultiPrecisionSgdOptimizer
from doppio.caffe2.optimizer._rules import (
    AdadeltaOptimizer,
    AdagradOptimizer,
    RmsPropOptimizer,
    SgdOptimizer,
    WeightDecayBuilder,
)
from doppio.caffe2.optimizer._yellowfin import YellowFinOptimizer
from doppio.caffe2.proto import caffe2_pb2

_LR_INJECTION = "lr_injection"
_O = TypeVar("_O", bound=Optimizer)


def _clipping_factor(model: ModelHelper, gradients: dict[Any, Any], max_norm: float) -> Any:
    """The blob that scales the norm of all gradients together down to at most `max_norm`."""
    net, squares = model.net, []
    with core.NameScope("norm_clipped_grad_update"):
        for values, device in gradients.items():
            with core.DeviceScope(device):
                squares.append(net.EnsureCPUOutput(net.SumSqrElements(values, 1), 1))
        with core.DeviceScope(core.DeviceOption(caffe2_pb2.CPU)):
            norm = net.Sqrt(net.Sum(squares, 1), "global_norm")
            limit = model.param_init_net.ConstantFill([], "clip_norm", value=float(max_norm))
            return net.Div([limit, net.Max([norm, limit], "max_norm")], "norm_ratio")


def _get_param_to_device(model: ModelHelper) -> dict[str, caffe2_pb2.DeviceOption]:
    """The device of each blob that a model writes. For a parameter, that of its fill."""
    return {**core.InferBlobDevices(model.net), **core.InferBlobDevices(model.param_init_net)}


def get_param_device(
    param_name: object,
    grad: Any,
    param_to_device: Mapping[str, caffe2_pb2.DeviceOption] | None = None,
    default_device: caffe2_pb2.DeviceOption | None = None,
) -> caffe2_pb2.DeviceOption:
    """The device of a parameter, or else of its gradient, or else the default."""
    placed = param_to_device or {}
    parts = [grad.values, grad.indices] if isinstance(grad, GradientSlice) else [grad]
    known = (placed[str(blob)] for blob in (param_name, *parts) if str(blob) in placed)
    device = next(known, default_device)
    if device is None:
        raise ValueError(f"the device of parameter `{param_name}` is unknown")
    return device


def _build(
    model: ModelHelper,
    optimizer: _O,
    weights_only: bool = False,
    use_param_info_optim: bool = True,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
) -> _O:
    """Applies an optimizer to a model. Caffe2 scripts call this for optimizers of their own."""
    model.Validate()
    infos = [
        i for i in model.GetOptimizationParamInfo() if not weights_only or i.blob in model.weights
    ]
    values = [i.grad.values if isinstance(i.grad, GradientSlice) else i.grad for i in infos]
    placed = _get_param_to_device(model)
    devices = [get_param_device(i.blob, i.grad, placed, current_device()) for i in infos]

    factor = None
    if max_gradient_norm is not None:
        factor = _clipping_factor(model, dict(zip(values, devices)), max_gradient_norm)
    if allow_lr_injection:
        injected = BlobReference(_LR_INJECTION)
        model.param_init_net.ConstantFill([], injected, shape=[1], value=1.0)
        factor = model.net.Mul([injected, factor], "lr_multiplier") if factor else injected
    if factor is not None:
        optimizer.add_lr_multiplier(factor)

    for info, device in zip(infos, devices):
        # An operator with no device option follows its net, which may be moved to a GPU later.
        with core.DeviceScope(device) if device.ListFields() else scope.EmptyDeviceScope():
            chosen = info.optimizer if use_param_info_optim and info.optimizer else optimizer
            chosen(model.net, model.param_init_net, info)
    return optimizer


def _builder(kind: Callable[..., _O]) -> Callable[..., _O]:
    def build(
        model: ModelHelper,
        base_learning_rate: float,
        max_gradient_norm: float | None = None,
        allow_lr_injection: bool = False,
        **kwargs: Any,
    ) -> _O:
        """Adds the updates of all of a model's parameters, and returns the optimizer.

        `max_gradient_norm` scales the rate down when the gradients' joint norm is larger.
        `allow_lr_injection` lets `set_lr_injection` scale it between runs.
        """
        optimizer = kind(base_learning_rate, **kwargs)
        return _build(model, optimizer, False, True, max_gradient_norm, allow_lr_injection)

    return build


def _builder_with_parameters(kind: Callable[..., _O]) -> Callable[..., _O]:
    """Some of Caffe2's builders have a third argument that they ignore."""
    plain = _builder(kind)

    def build(
        model: ModelHelper,
        base_learning_rate: float,
        parameters: object = None,
        max_gradient_norm: float | None = None,
        allow_lr_injection: bool = False,
        **kwargs: Any,
    ) -> _O:
        return plain(model, base_learning_rate, max_gradient_norm, allow_lr_injection, **kwargs)

    build.__doc__ = plain.__doc__
    return build


build_sgd = _builder(SgdOptimizer)
build_adagrad = _builder_with_parameters(AdagradOptimizer)
build_adadelta = _builder_with_parameters(AdadeltaOptimizer)
build_adam = _builder(AdamOptimizer)
build_rms_prop = _builder(RmsPropOptimizer)
build_multi_precision_sgd = _builder(MultiPrecisionSgdOptimizer)
build_fp16_sgd = _builder(FP16SgdOptimizer)
build_decay_adagrad = _builder(DecayAdagradOptimizer)
build_storm = _builder_with_parameters(StormOptimizer)
build_wngrad = _builder_with_parameters(WngradOptimizer)


def build_ftrl(model: ModelHelper, engine: str = "SIMD", **kwargs: Any) -> FtrlOptimizer:
    """Adds the FTRL updates of all of a model's parameters, and returns the optimizer."""
    return _build(model, FtrlOptimizer(engine=engine, **kwargs))


def build_yellowfin(
    model: ModelHelper, base_learning_rate: float = 0.1, **kwargs: Any
) -> YellowFinOptimizer:
    """Like `build_ftrl`, with `YellowFinOptimizer`."""
    return _build(model, YellowFinOptimizer(base_learning_rate, **kwargs))


def build_gftrl(model: ModelHelper, engine: str = "", **kwargs: Any) -> GFtrlOptimizer:
    """Like `build_ftrl`, with `GFtrlOptimizer`."""
    return _build(model, GFtrlOptimizer(engine=engine, **kwargs))


def add_weight_decay(model: ModelHelper, weight_decay: float) -> None:
    """Adds L2 regularisation to the weights' gradients. Call it before building an optimizer."""
    _build(model, WeightDecayBuilder(weight_decay), weights_only=True, use_param_info_optim=False)


def get_lr_injection() -> Any:
    """The factor that `set_lr_injection` set."""
    return workspace.FetchBlob(_LR_INJECTION)


def set_lr_injection(lr_injection_value: float) -> None:
    """Scales the learning rate of optimizers that were built with `allow_lr_injection`."""
    workspace.FeedBlob(_LR_INJECTION, np.array([lr_injection_value], np.float32))
