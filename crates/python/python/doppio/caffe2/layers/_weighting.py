"""Layers that add up the columns of a record, such as losses, with weights."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from doppio.caffe2._formula import Term
from doppio.caffe2.core import BlobReference, DataType, Net
from doppio.caffe2.layers._records import require, row_shape
from doppio.caffe2.layers.layers import ModelLayer
from doppio.caffe2.regularizer import BoundedGradientProjection, LogBarrier, Regularizer


def _inverse_decay(net: Net, iteration: Any, gamma: float, power: float) -> Term:
    steps = Term(net, iteration)
    return steps.apply("LearningRate", policy="inv", base_lr=1.0, gamma=gamma, power=power)


def next_iteration(net: Net, counter: Any, gamma: float, power: float) -> Term:
    """Counts a run, and gives `(1 + gamma runs) ** -power`."""
    net.Iter(counter, counter)
    return _inverse_decay(net, counter, gamma, power)


def _per_column(record: Any, weights: Sequence[float] | None, default: float | None) -> list[float]:
    """A weight for each column. Without a default, they are equal and add up to 1."""
    count = len(record.all_scalars())
    require(count > 0, "expected at least one column")
    if weights is None:
        return [1 / count if default is None else default] * count
    require(len(weights) == count, f"expected {count} weights, found {len(weights)}")
    return list(map(float, weights))


class _WeightedSum(ModelLayer):
    def _add_sum(self, net: Net, weights: Iterable[Any], **arguments: Any) -> None:
        pairs = zip(self.input_record.field_blobs(), weights)
        net.WeightedSum([b for pair in pairs for b in pair], self.output_schema(), **arguments)


class ConstantWeight(_WeightedSum):
    """A sum with fixed weights; by default, the mean."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        weights: Sequence[float] | None = None,
        name: str = "constant_weight",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.weights = [
            model.add_global_constant(f"{self.name}_weight_{index}", weight)
            for index, weight in enumerate(_per_column(input_record, weights, None))
        ]
        self.output_schema = self._column("constant_weight")

    def add_ops(self, net: Net) -> None:
        """Adds the sum."""
        self._add_sum(net, self.weights)


class BlobWeightedSum(_WeightedSum):
    """A sum of columns of one shape, with a learned weight for each that starts at 1."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        init_weights: Sequence[float] | None = None,
        weight_optim: Any = None,
        name: str = "blob_weighted_sum",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.weights = [
            self.create_param(f"w_{index}", [1], ("ConstantFill", {"value": weight}), weight_optim)
            for index, weight in enumerate(_per_column(input_record, init_weights, 1.0))
        ]
        shapes = set(map(row_shape, input_record.all_scalars()))
        require(len(shapes) == 1, f"expected columns of one shape, found {input_record!r}")
        dtype = input_record.field_types()[0]
        self.output_schema = self._column("blob_weighted_sum_out", dtype.shape, dtype.base)

    def add_ops(self, net: Net) -> None:
        """Adds the sum."""
        self._add_sum(net, self.weights, grad_on_w=True)


class HomotopyWeight(_WeightedSum):
    """A sum of two columns. The first's weight sinks from `max_weight`, as the second's rises.

    Half of its lead over `min_weight` is left after `half_life` runs, and about a quarter after
    `quad_life`. The runs are its own count, or the blob `atomic_iter`.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        name: str = "homotopy_weight",
        min_weight: float = 0.0,
        max_weight: float = 1.0,
        half_life: float = 1e6,
        quad_life: float = 3e6,
        atomic_iter: BlobReference | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        require(len(input_record.all_scalars()) == 2, f"expected two columns: {input_record!r}")
        require(min_weight < max_weight, "`min_weight` must be below `max_weight`")
        require(0 < 2 * half_life < quad_life, "`quad_life` must be over twice `half_life`")
        self._range = (min_weight, max_weight)
        # At the half-life, the base of the decay has this value.
        base = quad_life / half_life * (1 + math.sqrt(2)) / 2 - math.sqrt(2)
        self.gamma = (base - 1) / half_life
        self.power = math.log(2, base)
        self._counts_runs = atomic_iter is None
        self.atomic_iter = atomic_iter or self._state(
            f"{self.name}_atomic_iter", [1], "ConstantFill", dtype=DataType.INT64
        )
        self.output_schema = self._column("homotopy_weight")

    def add_ops(self, net: Net) -> None:
        """Adds the weights of this run, and the sum."""
        decay = next_iteration if self._counts_runs else _inverse_decay
        least, most = self._range
        lead = decay(net, self.atomic_iter, self.gamma, self.power) * (most - least)
        self._add_sum(net, [(lead + least).blob, (most - lead).blob])


class AdaptiveWeight(ModelLayer):
    """A sum of losses, each weighted by its learned uncertainty: `Σ (k loss - log k) / 2`.

    The parameter is `mu = -log k` for "log_std". For "inv_var" it is `k`, which "log_barrier" or
    "pos_grad_proj" keeps positive. `enable_diagnose` makes each weight a metric of the model.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        name: str = "adaptive_weight",
        optimizer: Any = None,
        weights: Sequence[float] | None = None,
        enable_diagnose: bool = False,
        estimation_method: str = "log_std",
        pos_optim_method: str = "log_barrier",
        reg_lambda: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        precisions = 2 * np.array(_per_column(input_record, weights, None))
        require(precisions.min() > 0, f"the weights must be positive, found {weights}")
        self.estimation_method = estimation_method.lower()
        if self.estimation_method == "log_std":
            fill = ("GivenTensorFill", {"values": -np.log(precisions)})
            self.mu = self.create_param("mu", precisions.shape, fill, optimizer)
        else:
            require(self.estimation_method == "inv_var", f"unknown method {estimation_method!r}")
            guards: dict[str, Regularizer] = {
                "log_barrier": LogBarrier(reg_lambda),
                "pos_grad_proj": BoundedGradientProjection(lb=0, left_open=True),
            }
            guard = guards.get(pos_optim_method.lower())
            require(guard, f"expected a method among {list(guards)}, found {pos_optim_method!r}")
            fill = ("GivenTensorFill", {"values": precisions})
            self.k = self.create_param("k", precisions.shape, fill, optimizer, regularizer=guard)
        self.output_schema = self._column("adaptive_weight")
        shown = range(len(precisions) if enable_diagnose else 0)
        self.weight_i = [self.get_next_blob_reference(f"adaptive_weight_{i}") for i in shown]
        for blob in self.weight_i:
            model.add_ad_hoc_plot_blob(blob)

    def add_ops(self, net: Net) -> None:
        """Adds the formula."""
        losses, _ = net.Concat(map(net.FlattenToVec, self.input_record.field_blobs()), 2, axis=0)
        if self.estimation_method == "log_std":
            logarithms = Term(net, self.mu).apply("Negative")
            precisions = logarithms.apply("Exp")
        else:
            precisions = Term(net, self.k)
            logarithms = precisions.apply("Log")
        terms = (precisions * Term(net, losses) - logarithms) * 0.5
        net.SumElements(terms.blob, self.output_schema())
        if self.weight_i:
            net.Split((precisions * 0.5).blob, self.weight_i, axis=0)
