"""Update rules that have no operator of their own, written out in elementwise operators.

Repeated rows of a sparse gradient are summed first, and then updated once.
"""

from __future__ import annotations

import math
from typing import Any

from doppio.caffe2._formula import Rows, Term
from doppio.caffe2.core import DataType, GradientSlice, Net
from doppio.caffe2.modeling.parameter_info import ParameterInfo
from doppio.caffe2.optimizer._base import Optimizer, ScheduledOptimizer, Update, rows_and_gradient


class WngradOptimizer(ScheduledOptimizer):
    """WNGrad, which divides the rate by one growing number for each parameter."""

    def __init__(
        self,
        alpha: float = 1.0,
        epsilon: float = 1e-9,
        policy: str = "fixed",
        *,
        moment_init: float = 100.0,
        output_effective_lr: bool = False,
        output_effective_lr_and_update: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, kwargs)
        self.epsilon = epsilon
        self.moment_init = moment_init
        self.output_effective_lr = output_effective_lr or output_effective_lr_and_update
        self.output_effective_lr_and_update = output_effective_lr_and_update

    def _update(self, u: Update) -> None:
        rows, grad = rows_and_gradient(u.net, u.grad)
        moment = Term(u.net, u.number("moment", self.moment_init))
        divisor = moment + self.epsilon
        rate = Term(u.net, u.rate) / divisor
        step = grad * rate
        rows.write(u.param, rows.read(u.param) + step)
        if self.output_effective_lr and not u.indices:
            rows.write(u.param + "_effective_lr", rate)
        if self.output_effective_lr_and_update and not u.indices:
            rows.write(u.param + "_update", step)
        Rows(u.net).write(moment.blob, moment + grad.sum_of_squares() / divisor)


class StormOptimizer(ScheduledOptimizer):
    """STORM, whose rate and momentum follow the sum of all squared gradients so far."""

    def __init__(
        self,
        lr: float = 0.1,
        momentum: float = 10.0,
        beta: float = 0.1,
        grad_sq_init: float = 0.01,
        policy: str = "fixed",
        **kwargs: Any,
    ) -> None:
        super().__init__(lr, policy, kwargs)
        self.momentum = momentum
        self.beta = beta
        self.grad_sq_init = grad_sq_init

    def _update(self, u: Update) -> None:
        rows, grad = rows_and_gradient(u.net, u.grad)
        moment = u.zeros("moment")
        total = Term(u.net, u.number("grad_sq_sum", self.grad_sq_init))
        Rows(u.net).write(total.blob, total + grad.sum_of_squares())
        rate = Term(u.net, u.rate) * (total + self.beta) ** (-1 / 3)
        direction = grad + (rows.read(moment) - grad) * (1 - rate * rate * self.momentum)
        rows.write(moment, direction)
        rows.write(u.param, rows.read(u.param) + direction * rate)


class DecayAdagradOptimizer(ScheduledOptimizer):
    """Adagrad with momentum and decoupled weight decay. Sparse gradients get plain Adagrad."""

    def __init__(
        self,
        alpha: float = 0.01,
        beta1: float = 0.0,
        beta2: float = 0.999,
        epsilon: float = 0.1,
        weight_decay: float = 0.0,
        *,
        bias_correction_first: bool = True,
        policy: str = "fixed",
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, kwargs)
        self.beta1 = beta1
        self.beta2 = beta2
        self.epsilon = float(epsilon)
        self.weight_decay = weight_decay
        self.bias_correction_first = bias_correction_first

    def _update(self, u: Update) -> None:
        if u.indices:
            updated = [u.param, u.zeros("squared_sum")]
            u.net.SparseAdagrad(
                [*updated, *u.indices, u.values, u.rate], updated, epsilon=self.epsilon
            )
            return
        rows, grad = rows_and_gradient(u.net, u.grad)
        # Caffe2's checkpoints have this spelling.
        mean = rows.read(u.zeros("first_mo1ment"))
        squares = rows.read(u.zeros("second_moment"))
        rows.write(mean.blob, mean * self.beta1 + grad * (1 - self.beta1))
        rows.write(squares.blob, squares + grad * grad)
        if self.bias_correction_first and self.beta1 > 0:
            steps = Term(u.net, u.iteration).apply("Cast", to=DataType.FLOAT) + 1
            mean = mean / (1 - (steps * math.log(self.beta1)).apply("Exp"))
        param = rows.read(u.param)
        step = mean / (squares.sqrt() + self.epsilon) + param * self.weight_decay
        rows.write(u.param, param + step * Term(u.net, u.rate))


class FtrlOptimizer(Optimizer):
    """Follow the regularised leader, with L1 and L2 penalties."""

    _STATE = "ftrl_nz"

    def __init__(
        self,
        alpha: float = 0.01,
        beta: float = 1e-4,
        lambda1: float = 0,
        lambda2: float = 0,
        sparse_dedup_aggregator: str | None = None,
        engine: str = "",
    ) -> None:
        super().__init__()
        self.alpha = alpha
        self.beta = beta
        self.lambda1 = lambda1
        self.lambda2 = lambda2
        self.sparse_dedup_aggregator = sparse_dedup_aggregator

    def scale_learning_rate(self, scale: float) -> None:
        """Scales the base rate of the nets that it is added to from now on."""
        self.alpha *= scale

    def _shrunk(self, z: Term) -> Term:
        """`z`, brought closer to zero by the L1 penalty."""
        return z - z.apply("Clip", min=-float(self.lambda1), max=float(self.lambda1))

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        if self.alpha <= 0:
            return
        param = param_info.blob
        # A last axis of two holds the sum of squared gradients, then the sum of adjusted ones.
        state = param_init_net.ConstantFill(
            param, param + f"_{self._STATE}", extra_shape=[2], value=0.0
        )
        self._aux_params.local.append(state)
        rows, grad = rows_and_gradient(net, param_info.grad, self.sparse_dedup_aggregator)
        halves = net.Split(rows.read(state).blob, 2, axis=-1)
        n, z = (Term(net, half).apply("ResizeLike", grad) for half in halves)
        new_n = n + grad * grad
        root = new_n.sqrt()
        new_z = z + grad - (root - n.sqrt()) / self.alpha * rows.read(param)
        rows.write(
            param, (0 - self._shrunk(new_z)) / ((root + self.beta) / self.alpha + self.lambda2)
        )
        joined, _ = net.Concat([new_n.blob, new_z.blob], 2, axis=-1, add_axis=1)
        rows.write(state, Term(net, joined))


class GFtrlOptimizer(FtrlOptimizer):
    """FTRL whose L1 penalty is on the norm of each column, for dense gradients."""

    _STATE = "gftrl_nz"

    def _shrunk(self, z: Term) -> Term:
        limit = z.apply("ConstantFill", value=float(self.lambda1)).norms(0)
        norms = z.norms(0)
        return z * ((norms - limit).apply("Relu") / norms.apply("Clip", min=1e-30))

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        if isinstance(param_info.grad, GradientSlice):
            raise ValueError(f"group FTRL cannot use the sparse gradient of `{param_info}`")
        super()._run(net, param_init_net, param_info)
