"""Penalties to add to a loss, and constraints to apply to parameters after their update."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from doppio.caffe2 import utils
from doppio.caffe2._formula import Rows, Term
from doppio.caffe2.core import GradientSlice, Net

__all__ = [
    "BoundedGradientProjection",
    "ConstantNorm",
    "ElasticNet",
    "ElasticNetL1NormTrimmed",
    "GroupL1Norm",
    "L0ApproxNorm",
    "L1Norm",
    "L1NormTrimmed",
    "L2Norm",
    "LogBarrier",
    "LpNorm",
    "MaxNorm",
    "RegularizationBy",
    "Regularizer",
    "SparseL1Norm",
    "SparseL2Norm",
    "SparseLpNorm",
]


class RegularizationBy:
    """The two stages at which a regularizer can act."""

    AFTER_OPTIMIZER = "after_optimizer"
    ON_LOSS = "on_loss"


class Regularizer:
    """The base class. A subclass overrides `_run_on_loss`, `_run_after_optimizer` or both."""

    def __init__(self) -> None:
        self.kEpsilon = 1e-9

    def __call__(
        self, net: Net, param_init_net: Net, param: Any, grad: Any = None, by: str | None = None
    ) -> Any:
        """Adds its operators for one stage. On the loss, returns the penalty's blob, if any."""
        if by == RegularizationBy.ON_LOSS:
            return self._run_on_loss(net, param_init_net, param, grad)
        if by == RegularizationBy.AFTER_OPTIMIZER:
            return self._run_after_optimizer(net, param_init_net, param, grad)
        raise ValueError(f"`by` must be a value of RegularizationBy, found {by!r}")

    def _run_on_loss(self, net: Net, param_init_net: Net, param: Any, grad: Any = None) -> Any:
        return None

    def _run_after_optimizer(self, net: Net, param_init_net: Net, param: Any, grad: Any) -> Any:
        return None


def _not_negative(name: str, value: float) -> float:
    if value < 0:
        raise ValueError(f"`{name}` must not be negative, found {value}")
    return float(value)


class _Penalty(Regularizer):
    """A function of the parameter, times `reg_lambda`, in a blob that is named after both."""

    _SUFFIX: str

    def __init__(self, reg_lambda: float) -> None:
        super().__init__()
        self.reg_lambda = _not_negative("reg_lambda", reg_lambda)

    def _measure(self, param: Term) -> Term:
        raise NotImplementedError

    def _run_on_loss(self, net: Net, param_init_net: Net, param: Any, grad: Any = None) -> Any:
        measure = self._measure(Term(net, param))
        penalty = net.NextScopedBlob(f"{param}_{self._SUFFIX}")
        return net.Scale(measure.blob, penalty, scale=self.reg_lambda)


def _column_norms(param: Term) -> Term:
    return param.apply("Sqr").apply("ReduceFrontSum").sqrt()


def _trimmed_sum(param: Term, k: int) -> Term:
    sizes = param.apply("Abs")
    largest, _ = param.net.TopK(sizes.blob, 2, k=k)
    return sizes.apply("SumElements") - Term(param.net, largest).apply("SumElements")


class L1Norm(_Penalty):
    """The sum of absolute values."""

    _SUFFIX = "l1_regularization"

    def _measure(self, param: Term) -> Term:
        return param.apply("LpNorm", p=1)


class L2Norm(_Penalty):
    """The sum of squares."""

    _SUFFIX = "l2_regularization"

    def _measure(self, param: Term) -> Term:
        return param.sum_of_squares()


class LpNorm(_Penalty):
    """The p-norm of the Euclidean norms of a matrix's columns."""

    _SUFFIX = "dense_feature_regularization"

    def __init__(self, reg_lambda: float, p_value: float = 0.5) -> None:
        super().__init__(reg_lambda)
        if p_value <= 0:
            raise ValueError(f"`p_value` must be positive, found {p_value}")
        self.p_value = p_value

    def _measure(self, param: Term) -> Term:
        return (_column_norms(param) ** self.p_value).apply("ReduceFrontSum") ** (1 / self.p_value)


class L0ApproxNorm(_Penalty):
    """The number of columns in use beyond `budget`. One with a norm below `alpha` counts partly."""

    _SUFFIX = "dense_feature_regularization"

    def __init__(self, reg_lambda: float, alpha: float = 0.01, budget: float = 0) -> None:
        super().__init__(reg_lambda)
        if alpha <= 0:
            raise ValueError(f"`alpha` must be positive, found {alpha}")
        self.alpha = float(alpha)
        self.budget = _not_negative("budget", budget)

    def _measure(self, param: Term) -> Term:
        used = _column_norms(param).apply("Clip", max=self.alpha).apply("ReduceFrontSum")
        return (used / self.alpha - self.budget).apply("Relu")


class L1NormTrimmed(_Penalty):
    """The sum of absolute values, without the `k` largest of each row."""

    _SUFFIX = "l1_trimmed_regularization"

    def __init__(self, reg_lambda: float, k: int) -> None:
        super().__init__(reg_lambda)
        self.k = k

    def _measure(self, param: Term) -> Term:
        return _trimmed_sum(param, self.k)


class ElasticNet(_Penalty):
    """`L1Norm(l1)` plus `L2Norm(l2)`."""

    _SUFFIX = "elastic_net_regularization"

    def __init__(self, l1: float, l2: float) -> None:
        super().__init__(1)
        self.l1 = l1
        self.l2 = l2

    def _measure(self, param: Term) -> Term:
        return param.apply("LpNorm", p=1) * self.l1 + param.sum_of_squares() * self.l2


class ElasticNetL1NormTrimmed(ElasticNet):
    """`L1NormTrimmed(l1, k)` plus `L2Norm(l2)`."""

    _SUFFIX = "elastic_net_l1_trimmed_regularization"

    def __init__(self, l1: float, l2: float, k: int) -> None:
        super().__init__(l1, l2)
        self.k = k

    def _measure(self, param: Term) -> Term:
        return _trimmed_sum(param, self.k) * self.l1 + param.sum_of_squares() * self.l2


class GroupL1Norm(_Penalty):
    """The group lasso. `groups` has the number of columns in each group."""

    _SUFFIX = "group_l1_regularization"

    def __init__(
        self, reg_lambda: float, groups: Sequence[int], stabilizing_val: float = 0
    ) -> None:
        super().__init__(reg_lambda)
        self.groups = groups
        self.stabilizing_val = stabilizing_val

    def _measure(self, param: Term) -> Term:
        net = param.net
        columns = param.apply("Sqr").apply("ReduceSum", axes=[0], keepdims=0)
        squares = columns.apply("LengthsSum", Term(net, net.Const(self.groups, dtype=np.int32)))
        weights = Term(net, net.Const(np.sqrt(self.groups)))
        return ((squares + self.stabilizing_val).sqrt() * weights).apply("LpNorm", p=1)


def _project(net: Net, param: Any, grad: Any, projection: Callable[[Term], Term]) -> None:
    """Replaces, once each, the rows that a gradient touches."""
    rows = Rows(net, net.Unique(grad.indices, 1) if isinstance(grad, GradientSlice) else None)
    rows.write(param, projection(rows.read(param)))


class _RowConstraint(Regularizer):
    """Acts on the rows of a matrix that a sparse gradient touches."""

    def _constrain(self, rows: Term) -> Term:
        raise NotImplementedError

    def _run_after_optimizer(self, net: Net, param_init_net: Net, param: Any, grad: Any) -> None:
        if not isinstance(grad, GradientSlice):
            raise NotImplementedError(
                f"{type(self).__name__} needs a sparse gradient for `{param}`"
            )
        _project(net, param, grad, self._constrain)


class ConstantNorm(_RowConstraint):
    """Scales each updated row to the given Euclidean norm."""

    def __init__(self, norm: float = 1.0) -> None:
        super().__init__()
        self.norm = _not_negative("norm", norm)

    def _constrain(self, rows: Term) -> Term:
        return rows * (self.norm / (rows.norms(1) + 1e-12))


class MaxNorm(_RowConstraint):
    """Scales each updated row down to at most the given norm. `dtype="fp16"` is for `float16`."""

    def __init__(self, norm: float = 1.0, dtype: str | None = None) -> None:
        super().__init__()
        self.norm = _not_negative("norm", norm)
        self.dtype = dtype

    def _constrain(self, rows: Term) -> Term:
        wide = rows.apply("HalfToFloat") if self.dtype == "fp16" else rows
        scaled = wide * (self.norm / (wide.norms(1) + 1e-12)).apply("Clip", max=1.0)
        return scaled.apply("FloatToHalf") if self.dtype == "fp16" else scaled


class SparseLpNorm(_RowConstraint):
    """Shrinks updated rows: by `reg_lambda` if `p` is 1, or by that share if it is 2."""

    def __init__(self, p: float, reg_lambda: float) -> None:
        super().__init__()
        if p not in (1, 2):
            raise ValueError(f"`p` must be 1 or 2, found {p}")
        self.p = p
        self.reg_lambda = _not_negative("reg_lambda", reg_lambda)

    def _constrain(self, rows: Term) -> Term:
        if self.p == 2:
            return rows * (1 - self.reg_lambda)
        return rows - rows.apply("Clip", min=-self.reg_lambda, max=self.reg_lambda)


class SparseL1Norm(SparseLpNorm):
    """`SparseLpNorm` with a `p` of 1."""

    def __init__(self, reg_lambda: float) -> None:
        super().__init__(1.0, reg_lambda)


class SparseL2Norm(SparseLpNorm):
    """`SparseLpNorm` with a `p` of 2."""

    def __init__(self, reg_lambda: float) -> None:
        super().__init__(2.0, reg_lambda)


class LogBarrier(Regularizer):
    """Keeps a parameter positive, with a logarithmic penalty that a schedule lowers."""

    def __init__(
        self,
        reg_lambda: float,
        discount_policy: str = "inv",
        discount_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.reg_lambda = _not_negative("reg_lambda", reg_lambda)
        self.discount_policy = discount_policy
        self.discount_options = discount_options or {"gamma": 1.0, "power": 1.0}

    def _run_on_loss(self, net: Net, param_init_net: Net, param: Any, grad: Any = None) -> Any:
        iteration = Term(net, utils.BuildUniqueMutexIter(param_init_net, net))
        discount = iteration.apply(
            "LearningRate",
            base_lr=-self.reg_lambda,
            policy=self.discount_policy,
            **self.discount_options,
        )
        logs = Term(net, param).apply("Clip", min=self.kEpsilon).apply("Log").apply("SumElements")
        return net.Mul([logs.blob, discount.blob], net.NextScopedBlob(f"{param}_log_barrier"))

    def _run_after_optimizer(self, net: Net, param_init_net: Net, param: Any, grad: Any) -> None:
        _project(net, param, grad, lambda rows: rows.apply("Clip", min=self.kEpsilon))


class BoundedGradientProjection(Regularizer):
    """Clips a parameter to an interval. An open end is moved inwards by `epsilon`."""

    def __init__(
        self,
        lb: float | None = None,
        ub: float | None = None,
        left_open: bool = False,
        right_open: bool = False,
        epsilon: float | None = None,
    ) -> None:
        super().__init__()
        if epsilon is not None:
            self.kEpsilon = _not_negative("epsilon", epsilon)
        self._least = None if lb is None else float(lb) + self.kEpsilon * left_open
        self._most = None if ub is None else float(ub) - self.kEpsilon * right_open
        if self._least is not None and self._most is not None and self._least > self._most:
            raise ValueError(f"the interval from {self._least} to {self._most} is empty")

    def _run_after_optimizer(self, net: Net, param_init_net: Net, param: Any, grad: Any) -> None:
        _project(net, param, grad, lambda rows: rows.apply("Clip", min=self._least, max=self._most))
