"""Layers that approximate a kernel by a random projection, which is not trained."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from doppio.caffe2 import schema
from doppio.caffe2.core import BlobReference, Net
from doppio.caffe2.layers._records import require, require_fields, row_shape
from doppio.caffe2.layers.layers import ModelLayer


class RandomFourierFeatures(ModelLayer):
    """`sqrt(2 / outputs) cos(x Wᵀ + b)`, for a Gaussian kernel of width `sigma`."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        output_dims: int,
        sigma: float,
        w_init: Any = None,
        b_init: Any = None,
        name: str = "random_fourier_features",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        require(min(output_dims, sigma) > 0, "`output_dims` and `sigma` must be positive")
        self.output_dims = output_dims
        frequencies = w_init or ("GaussianFill", {"std": 1 / sigma})
        phases = b_init or ("UniformFill", {"min": 0.0, "max": math.tau})
        shape = [output_dims, row_shape(input_record)[0]]
        self.w = self.create_param("w", shape, frequencies, model.NoOptim)
        self.b = self.create_param("b", [output_dims], phases, model.NoOptim)
        self.output_schema = self._column("output", [output_dims])

    def add_ops(self, net: Net) -> None:
        """Adds the formula."""
        waves = net.Cos(net.FC([self.input_record(), self.w, self.b]))
        net.Scale(waves, self.output_schema(), scale=math.sqrt(2 / self.output_dims))


class ArcCosineFeatureMap(ModelLayer):
    """`z` to the power `s` where `z = x Wᵀ + b` is positive, and otherwise 0.

    For an `s` of 0, the softsign of `z` stands in for the step.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        output_dims: int,
        s: int = 1,
        scale: float = 1.0,
        weight_init: Any = None,
        bias_init: Any = None,
        weight_optim: Any = None,
        bias_optim: Any = None,
        set_weight_as_global_constant: bool = False,
        initialize_output_schema: bool = True,
        name: str = "arc_cosine_feature_map",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        require(isinstance(s, int) and s >= 0, f"`s` must be a whole number, found {s!r}")
        require(output_dims > 0, f"`output_dims` must be positive, found {output_dims}")
        self.s = s
        self._shape = [output_dims, row_shape(input_record)[0]]
        if set_weight_as_global_constant:
            spread = self._spread(scale)
            weights = np.random.normal(scale=spread, size=self._shape)
            biases = np.random.uniform(-spread / 2, spread / 2, output_dims)
            self.random_w = model.add_global_constant(f"{self.name}_fixed_rand_W", weights)
            self.random_b = model.add_global_constant(f"{self.name}_fixed_rand_b", biases)
        else:
            self.random_w, self.random_b = self._projection(
                "random", scale, (weight_init, bias_init), (weight_optim, bias_optim)
            )
        if initialize_output_schema:
            self.output_schema = self._features(f"{name}_output")

    def _spread(self, scale: float) -> float:
        require(scale > 0, f"a scale must be positive, found {scale}")
        return scale / math.sqrt(self._shape[1])

    def _projection(
        self, name: str, scale: float, fills: tuple[Any, Any], optimizers: tuple[Any, Any]
    ) -> list[BlobReference]:
        spread = self._spread(scale)
        weights = fills[0] or ("GaussianFill", {"std": spread})
        biases = fills[1] or ("UniformFill", {"min": -spread / 2, "max": spread / 2})
        fixed = self.model.NoOptim
        return [
            self.create_param(f"{name}_w", self._shape, weights, optimizers[0] or fixed),
            self.create_param(f"{name}_b", self._shape[:1], biases, optimizers[1] or fixed),
        ]

    def _features(self, name: str) -> schema.Scalar:
        return schema.Scalar((np.float32, self._shape[0]), self.model.net.NextScopedBlob(name))

    def _map(self, net: Net, source: BlobReference, target: BlobReference) -> None:
        projected = net.FC([source, self.random_w, self.random_b])
        if self.s > 1:
            net.Mul([net.Relu(projected), net.Pow(projected, exponent=self.s - 1.0)], target)
        else:
            net.Relu(projected if self.s else net.Softsign(projected), target)

    def add_ops(self, net: Net) -> None:
        """Adds the formula."""
        self._map(net, self.input_record(), self.output_schema())


class SemiRandomFeatures(ArcCosineFeatureMap):
    """Gives `random`, an `ArcCosineFeatureMap`, and `full`, its product with a learned projection.

    The input is one column, or the fields `full` and `random` of a layer like this.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        output_dims: int,
        s: int = 1,
        scale_random: float = 1.0,
        scale_learned: float = 1.0,
        weight_init_random: Any = None,
        bias_init_random: Any = None,
        weight_init_learned: Any = None,
        bias_init_learned: Any = None,
        weight_optim: Any = None,
        bias_optim: Any = None,
        set_weight_as_global_constant: bool = False,
        name: str = "semi_random_features",
        **kwargs: Any,
    ) -> None:
        full = self._random_input = input_record
        if not isinstance(input_record, schema.Scalar):
            require_fields(input_record, "full", "random")
            full = input_record.full
            self._random_input = input_record.random
        super().__init__(
            model,
            full,
            output_dims,
            s,
            scale_random,
            weight_init_random,
            bias_init_random,
            set_weight_as_global_constant=set_weight_as_global_constant,
            initialize_output_schema=False,
            name=name,
            **kwargs,
        )
        fills = (weight_init_learned, bias_init_learned)
        optimizers = (weight_optim, bias_optim)
        self.learned_w, self.learned_b = self._projection(
            "learned", scale_learned, fills, optimizers
        )
        outputs = ((part, self._features(f"{name}_{part}_output")) for part in ("full", "random"))
        self.output_schema = schema.Struct(*outputs)

    def add_ops(self, net: Net) -> None:
        """Adds both projections, and their product."""
        learned = net.FC([self.input_record(), self.learned_w, self.learned_b])
        self._map(net, self._random_input(), self.output_schema.random())
        net.Mul([self.output_schema.random(), learned], self.output_schema.full())
