"""Decoding with a conditional random field, in operators that a predictor can run."""

from __future__ import annotations

from typing import Any

from doppio.caffe2 import core, crf
from doppio.caffe2.model_helper import ModelHelper

__all__ = ["apply_crf", "crf_update_predictions"]


def apply_crf(
    init_net: core.Net, net: core.Net, transitions: Any, predictions: Any, num_classes: int
) -> Any:
    """`predictions`, with each row's highest score moved to the best path."""
    return crf._decode(init_net, net, transitions, predictions, num_classes)


def crf_update_predictions(model: ModelHelper, crf_with_loss: crf.CRFWithLoss, classes: Any) -> Any:
    """`apply_crf` with the nets of a model and the transitions of a `CRFWithLoss`."""
    field = crf_with_loss
    return apply_crf(model.param_init_net, model.net, field.transitions, classes, field.num_classes)
