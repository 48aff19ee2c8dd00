"""The end that the classifiers share."""

from __future__ import annotations

from typing import Any

from doppio.caffe2 import brew
from doppio.caffe2.model_helper import ModelHelper

MSRA: tuple[str, dict[str, Any]] = ("MSRAFill", {})


def classify(model: ModelHelper, scores: Any, label: Any, no_loss: bool) -> Any:
    """The scores if `no_loss`. Otherwise the softmax, paired with the loss if there is a label."""
    if no_loss:
        return scores
    if label is None:
        return brew.softmax(model, scores, "softmax")
    return model.net.SoftmaxWithLoss([scores, label], ["softmax", "loss"])
