"""The update rules."""

from __future__ import annotations

from typing import Any

from doppio.caffe2.core import GradientSlice, Net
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

    `weight_decay` spares dense vectors, such as biases.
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
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, kwargs)
        self.epsilon, self.decay, self.weight_decay = map(float, (epsilon, decay, weight_decay))
        self.rowWise = rowWise

    def _update(self, u: Update) -> None:
        if u.indices and self.decay != 1:
            raise ValueError(f"`{u.param}` has a sparse gradient, so `decay` must be 1")
        if self.rowWise and u.indices:
            rows = u.init.Slice(u.init.Shape(u.param, 1), 1, starts=[0], ends=[1])
            sums = u.zeros("avg_squared_sum", like=rows, input_as_shape=1)
            add = u.net.RowWiseSparseAdagrad
        else:
            sums, add = u.zeros("squared_sum"), u.operator("Adagrad")
        decays = bool(u.indices) or u.info.shape is None or len(u.info.shape) > 1
        add(
            [u.param, sums, *u.indices, u.values, u.rate],
            [u.param, sums],
            epsilon=self.epsilon,
            decay=None if u.indices else self.decay,
            weight_decay=self.weight_decay if self.weight_decay and decays else None,
        )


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


class AdamOptimizer(ScheduledOptimizer):
    """Adam."""

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        policy: str = "fixed",
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, kwargs)
        self.beta1, self.beta2, self.epsilon = map(float, (beta1, beta2, epsilon))

    def _update(self, u: Update) -> None:
        updated = [u.param, u.zeros("first_moment"), u.zeros("second_moment")]
        inputs = [*updated, *u.indices, u.values, u.rate, u.iteration]
        u.operator("Adam")(
            inputs, updated, beta1=self.beta1, beta2=self.beta2, epsilon=self.epsilon
        )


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
