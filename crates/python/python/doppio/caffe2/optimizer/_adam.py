"""Adam, and its variants for sparse gradients."""

from __future__ import annotations

from typing import Any

from doppio.caffe2._formula import Rows, Term
from doppio.caffe2.core import DataType
from doppio.caffe2.optimizer._base import ScheduledOptimizer, Update, rows_and_gradient


def _power(base: float, exponent: Term) -> Term:
    return exponent.apply("ConstantFill", value=base).apply("Pow", exponent)


def _as_column(values: Term, rows: Term) -> Term:
    """One value for each of `rows`, repeated along that row."""
    ones = rows.apply("ConstantFill", value=1.0)
    return ones.apply("Mul", values, broadcast=1, axis=0)


class AdamOptimizer(ScheduledOptimizer):
    """Adam. Three variants are for sparse gradients, and exclude each other.

    `rowWise` keeps one second moment for each row. `enableRAdam` rectifies the early steps.
    `use_smart_decay` makes up for the steps that a row has missed, and corrects no bias.

    With `use_lr_adaption`, each update changes the rate for the later parameters of that iteration.
    """

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        policy: str = "fixed",
        use_lr_adaption: bool = False,
        lr_alpha: float = 0.01,
        normalized_lr_adaption: bool = True,
        *,
        rowWise: bool = False,
        enableRAdam: bool = False,
        use_smart_decay: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, kwargs)
        if sum(map(bool, (rowWise, enableRAdam, use_smart_decay))) > 1:
            raise NotImplementedError("choose one of rowWise, enableRAdam and use_smart_decay")
        if use_smart_decay and use_lr_adaption:
            raise NotImplementedError("use_smart_decay does not go with use_lr_adaption")
        self.beta1 = float(beta1)
        self.beta2 = float(beta2)
        self.epsilon = float(epsilon)
        self.use_lr_adaption = use_lr_adaption
        self.lr_alpha = lr_alpha
        self.normalized_lr_adaption = normalized_lr_adaption
        self.rowWise = rowWise
        self.enableRAdam = enableRAdam
        self.use_smart_decay = use_smart_decay

    def _update(self, u: Update) -> None:
        if self.rowWise and not u.indices:
            raise ValueError(f"row-wise Adam cannot use the dense gradient of `{u.param}`")
        if self.use_smart_decay and u.indices:
            self._catch_up(u)
            return
        step = self._row_wise(u) if self.rowWise else self._plain(u)
        if self.use_lr_adaption:
            self._adapt_rate(u, step)

    def _plain(self, u: Update) -> Term:
        updated = [u.param, u.zeros("first_moment"), u.zeros("second_moment")]
        step = u.param + "_effective_grad"
        u.operator("Adam")(
            [*updated, *u.indices, u.values, u.rate, u.iteration],
            [*updated, step] if self.use_lr_adaption else updated,
            beta1=self.beta1,
            beta2=self.beta2,
            epsilon=self.epsilon,
            enableRAdam=True if self.enableRAdam and u.indices else None,
        )
        return Term(u.net, step)

    def _row_wise(self, u: Update) -> Term:
        u.indices[0], u.values = u.net.DeduplicateGradientSlices(u.grad)
        rows = Rows(u.net, u.indices[0])
        grad = Term(u.net, u.values)
        first = u.zeros("first_moment")
        second = u.zeros_by_row("avg_second_moment")
        squares = (grad * grad).apply("Flatten").apply("ReduceBackMean")
        mean = rows.read(first) * self.beta1 + grad * (1 - self.beta1)
        variance = rows.read(second) * self.beta2 + squares * (1 - self.beta2)
        rows.write(first, mean)
        rows.write(second, variance)
        steps = Term(u.net, u.iteration).apply("Cast", to=DataType.FLOAT) + 1
        correction = (1 - _power(self.beta2, steps)).sqrt() / (1 - _power(self.beta1, steps))
        step = mean * correction / _as_column(variance.sqrt() + self.epsilon, grad)
        rows.write(u.param, rows.read(u.param) + step * Term(u.net, u.rate))
        return step

    def _catch_up(self, u: Update) -> None:
        rows, grad = rows_and_gradient(u.net, u.grad)
        first = u.zeros("first_moment")
        second = u.zeros("second_moment")
        waited = _as_column(u.steps_since(rows, "last_seen", offset=1), grad)
        old_mean = rows.read(first)
        mean = old_mean * _power(self.beta1, waited) + grad * (1 - self.beta1)
        variance = rows.read(second) * _power(self.beta2, waited) + grad * grad * (1 - self.beta2)
        # In each step that it missed, a row would have moved by its decaying first moment.
        missed = (1 - _power(self.beta1, waited - 1)) * (self.beta1 / (1 - self.beta1))
        step = (mean + old_mean * missed) / (variance.sqrt() + self.epsilon)
        rows.write(u.param, rows.read(u.param) + step * Term(u.net, u.rate))
        rows.write(first, mean)
        rows.write(second, variance)

    def _adapt_rate(self, u: Update, step: Term) -> None:
        grad = Term(u.net, u.values)
        rate = Term(u.net, u.rate)
        change = (grad * step).apply("SumElements") * self.lr_alpha
        if self.normalized_lr_adaption:
            norms = [t.sum_of_squares().apply("Clip", min=1e-12).sqrt() for t in (grad, step)]
            change = change * rate / (norms[0] * norms[1])
        Rows(u.net).write(u.rate, rate - change)
