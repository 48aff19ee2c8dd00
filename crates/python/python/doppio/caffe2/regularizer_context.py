"""Offering regularizers by name within a block."""

from __future__ import annotations

from typing import Any

from doppio.caffe2.modifier_context import ModifierContext, UseModifierBase

__all__ = ["RegularizerContext", "UseRegularizer"]


class RegularizerContext(ModifierContext):
    """The regularizers on offer."""

    def has_regularizer(self, name: str) -> bool:
        """Whether there is one of that name."""
        return name in self._stack[-1]

    def get_regularizer(self, name: str) -> Any:
        """The one of that name."""
        return self._stack[-1][name]


class UseRegularizer(UseModifierBase):
    """Offers a dict of regularizers, or one under the name `DEFAULT`."""

    def _context_class(self) -> type[ModifierContext]:
        return RegularizerContext
