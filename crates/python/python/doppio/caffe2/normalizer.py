"""Normalisations that a model of layers can be given as a setting."""

from __future__ import annotations

from typing import Any

__all__ = ["BatchNormalizer", "LayerNormalizer", "Normalizer"]


class Normalizer:
    """The base class. A subclass overrides `_run`."""

    def __call__(self, net: Any, param: Any) -> Any:
        """Adds a layer to the `LayerModelHelper` `net`, and returns the normalised record."""
        return self._run(net, param)

    def _run(self, net: Any, param: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no `_run`")


class BatchNormalizer(Normalizer):
    """Adds a `BatchNormalization`."""

    def __init__(self, momentum: float, scale_init_value: float = 1.0) -> None:
        self._options = {"momentum": momentum, "scale_init_value": scale_init_value}

    def _run(self, net: Any, param: Any) -> Any:
        return net.BatchNormalization(param, **self._options)


class LayerNormalizer(Normalizer):
    """Adds a `LayerNormalization`."""

    def __init__(
        self, epsilon: float, use_layer_norm_op: bool = True, scale_init_value: float = 1.0
    ) -> None:
        self._options = {"epsilon": epsilon, "scale_init_value": scale_init_value}

    def _run(self, net: Any, param: Any) -> Any:
        return net.LayerNormalization(param, **self._options)
