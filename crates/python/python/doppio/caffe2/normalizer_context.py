"""Offering normalizers by name within a block."""

from __future__ import annotations

from typing import Any

from doppio.caffe2.modifier_context import ModifierContext, UseModifierBase

__all__ = ["NormalizerContext", "UseNormalizer"]


class NormalizerContext(ModifierContext):
    """The normalizers on offer."""

    def has_normalizer(self, name: str) -> bool:
        """Whether there is one of that name."""
        return name in self._stack[-1]

    def get_normalizer(self, name: str) -> Any:
        """The one of that name."""
        return self._stack[-1][name]


class UseNormalizer(UseModifierBase):
    """Offers a dict of normalizers, or one under the name `DEFAULT`."""

    def _context_class(self) -> type[ModifierContext]:
        return NormalizerContext
