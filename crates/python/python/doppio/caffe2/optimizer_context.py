"""Choosing an optimizer for the parameters that are created within a block."""

from __future__ import annotations

from typing import Any

from doppio.caffe2.modifier_context import DEFAULT_MODIFIER, ModifierContext, UseModifierBase

__all__ = ["DEFAULT_OPTIM", "OptimizerContext", "UseOptimizer"]

DEFAULT_OPTIM = DEFAULT_MODIFIER


class OptimizerContext(ModifierContext):
    """The optimizers on offer."""

    def has_optimizer(self, name: str) -> bool:
        """Whether there is one of that name."""
        return name in self._stack[-1]

    def get_optimizer(self, name: str) -> Any:
        """The one of that name."""
        return self._stack[-1][name]


class UseOptimizer(UseModifierBase):
    """Gives new parameters an optimizer: that of their tag in a dict, or else `DEFAULT`."""

    def _context_class(self) -> type[ModifierContext]:
        return OptimizerContext
