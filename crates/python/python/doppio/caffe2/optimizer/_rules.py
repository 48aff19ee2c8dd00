"""The update rules."""

from __future__ import annotations

import math
from typing import Any

from doppio.caffe2._formula import Rows
from doppio.caffe2.core import DataType, GradientSlice, Net
from doppio.caffe2.modeling.parameter_info import ParameterInfo
from doppio.caffe2.optimizer._base import Optimizer, ScheduledOptimizer, Update, constant


class SgdOptimizer(ScheduledOptimizer):
    """Stochastic gradient descent, with Nesterov's or plain momentum."""

    def __init__(
        self,
        base_learning_rate: float = 0.01,
        policy: str = "fixed",
        momentum: float = 0.0,
        nesterov: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(base_learning_rate, policy, kwargs)
        self.momentum = float(momentum)
        self.nesterov = nesterov
        self._subtracts = momentum > 0

    @property
    def base_learning_rate(self) -> float:
        """The rate before any schedule."""
        return self.alpha

    def _update(self, u: Update) -> None:
        if self.momentum > 0:
            velocity = u.zeros("momentum")
            u.operator("MomentumSGDUpdate")(
                [u.values, velocity, u.rate, u.param, *u.indices],
                [u.values, velocity, u.param],
                momentum=self.momentum,
                nesterov=self.nesterov,
            )
        else:
            add = u.net.ScatterWeightedSum if u.indices else u.net.WeightedSum
            add([u.param, constant(u.init, "ONE", 1), *u.indices, u.values, u.rate], u.param)


class AdagradOptimizer(ScheduledOptimizer):
    """Adagrad. With `rowWise`, a sparse parameter keeps one sum for each row.

    `weight_decay` spares dense vectors, such as biases. With `rowWise` and a `counter_halflife`, it
    is stronger for the rows that are seldom updated. The two `output` options write a dense
    parameter's `_effective_lr` and `_update`.
    """

    def __init__(
        self,
        alpha: float = 0.01,
        epsilon: float = 1e-4,
        decay: float = 1.0,
        weight_decay: float = 0.0,
        policy: str = "fixed",
        *,
        rowWise: bool = False,
        output_effective_lr: bool = False,
        output_effective_lr_and_update: bool = False,
        counter_halflife: int = -1,
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, kwargs)
        self.epsilon, self.decay, self.weight_decay = map(float, (epsilon, decay, weight_decay))
        self.rowWise = rowWise
        self.output_effective_lr = output_effective_lr or output_effective_lr_and_update
        self.output_effective_lr_and_update = output_effective_lr_and_update
        self.counter_halflife = counter_halflife

    def _count_updates(self, u: Update, counts: Any) -> None:
        """Adds one to the counts of the updated rows. Older updates count for less."""
        rows = Rows(u.net, u.net.Unique(u.indices, 1))
        waited = u.steps_since(rows, "prev_update_iter")
        kept = (waited * (-math.log(2) / self.counter_halflife)).apply("Exp")
        count = rows.read(counts).apply("Cast", to=DataType.FLOAT) * kept + 1
        rows.write(counts, count.apply("Cast", to=DataType.DOUBLE))

    def _update(self, u: Update) -> None:
        if u.indices and self.decay != 1:
            raise ValueError(f"`{u.param}` has a sparse gradient, so `decay` must be 1")
        counts = []
        reports = []
        if self.output_effective_lr and not u.indices:
            reports.append(u.param + "_effective_lr")
        if self.output_effective_lr_and_update and not u.indices:
            reports.append(u.param + "_update")
        if self.rowWise and u.indices:
            sums = u.zeros_by_row("avg_squared_sum")
            add = u.net.RowWiseSparseAdagrad
            if self.counter_halflife > 0:
                counts.append(u.zeros_by_row("update_counter", DataType.DOUBLE))
        else:
            sums, add = u.zeros("squared_sum"), u.operator("Adagrad")
        decays = bool(u.indices) or u.info.shape is None or len(u.info.shape) > 1
        add(
            [u.param, sums, *u.indices, u.values, u.rate, *counts],
            [u.param, sums, *reports],
            counter_halflife=self.counter_halflife if counts else None,
            epsilon=self.epsilon,
            decay=None if u.indices else self.decay,
            weight_decay=self.weight_decay if self.weight_decay and decays else None,
        )
        if counts:
            self._count_updates(u, *counts)


class AdadeltaOptimizer(ScheduledOptimizer):
    """Adadelta."""

    def __init__(
        self,
        alpha: float = 0.01,
        epsilon: float = 1e-4,
        decay: float = 0.95,
        policy: str = "fixed",
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, kwargs)
        self.epsilon, self.decay = float(epsilon), float(decay)

    def _update(self, u: Update) -> None:
        updated = [u.param, u.zeros("squared_moment"), u.zeros("squared_moment_update")]
        inputs = [*updated, *u.indices, u.values, u.rate]
        u.operator("Adadelta")(inputs, updated, epsilon=self.epsilon, decay=self.decay)


class RmsPropOptimizer(ScheduledOptimizer):
    """RMSProp, for dense gradients."""

    _subtracts = True

    def __init__(
        self,
        alpha: float = 0.01,
        decay: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-5,
        policy: str = "fixed",
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, kwargs)
        self.decay, self.momentum, self.epsilon = map(float, (decay, momentum, epsilon))

    def _update(self, u: Update) -> None:
        if u.indices:
            raise ValueError(f"RMSProp cannot use the sparse gradient of `{u.param}`")
        squares, velocity = u.zeros("mean_squares"), u.zeros("momentum")
        step, _, _ = u.net.RmsProp(
            [u.values, squares, velocity, constant(u.init, "ONE", 1)],
            [f"{u.param}_grad_o", squares, velocity],
            decay=self.decay,
            momentum=self.momentum,
            epsilon=self.epsilon,
        )
        u.net.MomentumSGDUpdate([step, velocity, u.rate, u.param], [step, velocity, u.param])


class WeightDecayBuilder(Optimizer):
    """Adds a multiple of a parameter to its dense gradient."""

    def __init__(self, weight_decay: float) -> None:
        super().__init__()
        self.weight_decay = weight_decay

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        param, grad = param_info.blob, param_info.grad
        if isinstance(grad, GradientSlice):
            raise ValueError(f"weight decay cannot use the sparse gradient of `{param}`")
        one = constant(param_init_net, "ONE", 1)
        net.WeightedSum([grad, one, param, constant(param_init_net, "wd", self.weight_decay)], grad)
