"""YellowFin, which tunes each parameter's rate and momentum from running averages.

It tracks the range of the curvature, the variance of the gradient and the distance to the optimum,
and picks the momentum that is best for a noisy quadratic with those properties.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from doppio.caffe2 import utils
from doppio.caffe2._formula import Rows, Term
from doppio.caffe2.core import DataType, GradientSlice, Net
from doppio.caffe2.modeling.parameter_info import ParameterInfo
from doppio.caffe2.optimizer._base import Optimizer


def _best_momentum(low: Term, high: Term, distance: Term, variance: Term) -> Term:
    """The square of the real root of a cubic, or else the least that the curvatures allow."""
    p = (distance * low) ** 2 / (variance * 2)
    w = 0 - (((p * p + p**3 * (4 / 27)).sqrt() + p) / 2) ** (1 / 3)
    spread = (high / low).sqrt()
    return ((w - p / 3 / w + 1) ** 2).apply("Max", ((spread - 1) / (spread + 1)) ** 2)


class YellowFinOptimizer(Optimizer):
    """YellowFin, for dense gradients. `alpha` and `mu` are the first rate and momentum."""

    def __init__(
        self,
        alpha: float = 0.1,
        mu: float = 0.0,
        beta: float = 0.999,
        curv_win_width: int = 20,
        zero_debias: bool = True,
        epsilon: float = 1e-6,
        policy: str = "fixed",
        sparse_dedup_aggregator: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        if alpha <= 0 or not 0 < beta < 1 or curv_win_width < 1:
            raise ValueError("YellowFin needs alpha > 0, 0 < beta < 1 and curv_win_width > 0")
        self.alpha = alpha
        self.mu = mu
        self.beta = beta
        self.curv_win_width = curv_win_width
        self.zero_debias = zero_debias
        self.epsilon = float(epsilon)

    def scale_learning_rate(self, scale: float) -> None:
        """Scales the first rate of the nets that it is added to from now on."""
        self.alpha *= scale

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        if isinstance(param_info.grad, GradientSlice):
            raise ValueError(f"YellowFin cannot use the sparse gradient of `{param_info}`")
        param = Term(net, param_info.blob)
        grad = Term(net, param_info.grad)
        write = Rows(net).write

        def state(suffix: str, size: int | None = None, value: float = 0) -> Term:
            like, shape = ([], [size]) if size else ([param.blob], None)
            name = f"{param_info}_{suffix}"
            blob = param_init_net.ConstantFill(like, name, shape=shape, value=float(value))
            self._aux_params.local.append(blob)
            return Term(net, blob)

        counter = utils.BuildUniqueMutexIter(param_init_net, net)
        if counter not in self._aux_params.shared:
            self._aux_params.shared.append(counter)
        step = Term(net, counter).apply("Cast", to=DataType.FLOAT)
        weight = 1 - (step * math.log(self.beta)).apply("Exp") if self.zero_debias else 1.0

        def track(average: Term, value: Term) -> Term:
            """Moves an average towards a value, and gives it without its bias towards zero."""
            write(average.blob, average * self.beta + value * (1 - self.beta))
            return average / weight

        def positive(value: Term) -> Term:
            return value.apply("Clip", min=self.epsilon)

        memory = state("scalars_memory", 5)
        averages = [Term(net, part) for part in net.Split(memory.blob, 5, axis=0)]
        norm, square, log_low, log_high, distance = averages
        squared = positive(grad.sum_of_squares())
        mean = track(state("g_avg"), grad)
        # Nothing reads this one, but Caffe2's checkpoints have it.
        track(state("g2_avg"), grad * grad)
        variance = positive(track(square, squared) - mean.sum_of_squares())
        track(norm, squared.sqrt())
        window = state("curv_win", self.curv_win_width)
        least, most = self._record(window, Term(net, counter), squared.apply("Log"))
        low = positive(track(log_low, least).apply("Exp"))
        high = positive(track(log_high, most).apply("Exp"))
        best = _best_momentum(low, high, track(distance, norm / square), variance)
        net.Concat(
            [average.blob for average in averages], [memory.blob, net.NextScopedBlob()], axis=0
        )

        mu = state("mu_avg", 1, self.mu)
        rate = state("lr_avg", 1, self.alpha)
        velocity = state("moment")
        write(velocity.blob, velocity * mu + grad * rate)
        write(param.blob, param - velocity)
        # One gradient says nothing of the variance.
        is_tuning = step.apply("GT", 1)
        track(mu, is_tuning.apply("Where", best, mu))
        track(rate, is_tuning.apply("Where", (1 - best.sqrt()) ** 2 / low, rate))

    def _record(self, window: Term, counter: Term, value: Term) -> tuple[Term, Term]:
        """Puts a value in a ring of the latest ones, and gives their least and their most."""
        net = window.net
        slots = Term(net, net.Const(np.arange(self.curv_win_width, dtype=np.int64)))
        slot = (counter - Term(net, net.Const([1], dtype=np.int64))).apply(
            "Mod", divisor=self.curv_win_width
        )
        Rows(net, slot.blob).write(window.blob, value)
        filled = slots.apply("LT", counter).apply(
            "Where", window, window.apply("ConstantFill") + value
        )
        return filled.apply("ReduceMin", axes=[0]), filled.apply("ReduceMax", axes=[0])
