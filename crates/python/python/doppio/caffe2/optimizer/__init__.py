"""Optimizers, which add the operators that update a model's parameters from their gradients.

State blobs have Caffe2's names, so checkpoints carry over. Keywords that an optimizer does not know
go to its `LearningRate` operator: `policy="step", stepsize=100, gamma=0.9`, for example.
"""

from doppio.caffe2.optimizer._base import (
    AuxOptimizerParams,
    Optimizer,
    reset_optimizer_instance_count,
)
from doppio.caffe2.optimizer._model import (
    _build,
    add_weight_decay,
    build_adadelta,
    build_adagrad,
    build_adam,
    build_rms_prop,
    build_sgd,
    get_lr_injection,
    set_lr_injection,
)
from doppio.caffe2.optimizer._rules import (
    AdadeltaOptimizer,
    AdagradOptimizer,
    AdamOptimizer,
    RmsPropOptimizer,
    SgdOptimizer,
    WeightDecayBuilder,
)

__all__ = [
    "AdadeltaOptimizer",
    "AdagradOptimizer",
    "AdamOptimizer",
    "AuxOptimizerParams",
    "Optimizer",
    "RmsPropOptimizer",
    "SgdOptimizer",
    "WeightDecayBuilder",
    "_build",
    "add_weight_decay",
    "build_adadelta",
    "build_adagrad",
    "build_adam",
    "build_rms_prop",
    "build_sgd",
    "get_lr_injection",
    "reset_optimizer_instance_count",
    "set_lr_injection",
]
