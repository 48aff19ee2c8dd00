"""Optimizers, which add the operators that update a model's parameters from their gradients.

State blobs have Caffe2's names, so checkpoints carry over. Keywords that an optimizer does not know
go to its `LearningRate` operator: `policy="step", stepsize=100, gamma=0.9`, for example.
"""

from doppio.caffe2.optimizer._adam import AdamOptimizer
from doppio.caffe2.optimizer._base import (
    AuxOptimizerParams,
    Optimizer,
    reset_optimizer_instance_count,
)
from doppio.caffe2.optimizer._composed import (
    DecayAdagradOptimizer,
    FtrlOptimizer,
    GFtrlOptimizer,
    StormOptimizer,
    WngradOptimizer,
)
from doppio.caffe2.optimizer._model import (
    _build,
    _get_param_to_device,
    add_weight_decay,
    build_adadelta,
    build_adagrad,
    build_adam,
    build_decay_adagrad,
    build_fp16_sgd,
    build_ftrl,
    build_gftrl,
    build_multi_precision_sgd,
    build_rms_prop,
    build_sgd,
    build_storm,
    build_wngrad,
    build_yellowfin,
    get_lr_injection,
    get_param_device,
    set_lr_injection,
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

__all__ = [
    "AdadeltaOptimizer",
    "AdagradOptimizer",
    "AdamOptimizer",
    "AuxOptimizerParams",
    "DecayAdagradOptimizer",
    "FP16SgdOptimizer",
    "FtrlOptimizer",
    "GFtrlOptimizer",
    "MultiPrecisionSgdOptimizer",
    "Optimizer",
    "RmsPropOptimizer",
    "SgdOptimizer",
    "StormOptimizer",
    "WeightDecayBuilder",
    "WngradOptimizer",
    "YellowFinOptimizer",
    "_build",
    "_get_param_to_device",
    "add_weight_decay",
    "build_adadelta",
    "build_adagrad",
    "build_adam",
    "build_decay_adagrad",
    "build_fp16_sgd",
    "build_ftrl",
    "build_gftrl",
    "build_multi_precision_sgd",
    "build_rms_prop",
    "build_sgd",
    "build_storm",
    "build_wngrad",
    "build_yellowfin",
    "get_lr_injection",
    "get_param_device",
    "reset_optimizer_instance_count",
    "set_lr_injection",
]
