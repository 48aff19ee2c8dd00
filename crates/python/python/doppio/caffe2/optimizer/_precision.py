"""Momentum for `float16` parameters, kept in `float32` so that small steps are not lost."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from doppio.caffe2.core import DataType
from doppio.caffe2.modeling.parameter_info import ParameterInfo
from doppio.caffe2.optimizer._base import Update, constant
from doppio.caffe2.optimizer._rules import SgdOptimizer


class MultiPrecisionSgdOptimizer(SgdOptimizer):
    """SGD on the `float32` copy that `PseudoFP16Initializer` makes, where a parameter has one."""

    def __init__(
        self,
        base_learning_rate: float = 0.1,
        momentum: float = 0.0,
        policy: str = "fixed",
        nesterov: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(base_learning_rate, policy, momentum, nesterov, **kwargs)

    def _update(self, u: Update) -> None:
        master = (u.info.blob_copy or {}).get(DataType.FLOAT)
        if master is None:
            self._update_in_float32(u)
            return
        info = ParameterInfo(None, master, shape=u.info.shape)
        # The state is named after the parameter itself.
        info.name = u.info.name
        values = u.net.HalfToFloat(u.values, u.values + "_fp32")
        self._update_in_float32(replace(u, info=info, values=values))
        u.net.FloatToHalf(master, u.param)

    def _update_in_float32(self, u: Update) -> None:
        super()._update(u)


class FP16SgdOptimizer(MultiPrecisionSgdOptimizer):
    """`MultiPrecisionSgdOptimizer` with weight decay on all parameters, for dense gradients."""

    def __init__(
        self,
        base_learning_rate: float = 0.1,
        momentum: float = 0.0,
        policy: str = "fixed",
        nesterov: bool = True,
        weight_decay: float = 1e-4,
        **kwargs: Any,
    ) -> None:
        super().__init__(base_learning_rate, momentum, policy, nesterov, **kwargs)
        self.weight_decay = weight_decay

    def _update_in_float32(self, u: Update) -> None:
        if u.indices:
            raise ValueError(f"weight decay cannot use the sparse gradient of `{u.info}`")
        decay = constant(
            u.init, f"{type(self).__name__}_{self._instance_num}_wd", self.weight_decay
        )
        u.net.WeightedSum([u.values, constant(u.init, "ONE", 1), u.param, decay], u.values)
        super()._update_in_float32(u)
