"""Scopes that offer optimizers or regularizers by name."""

from __future__ import annotations

import threading
from typing import Any, TypeVar

__all__ = ["DEFAULT_MODIFIER", "ModifierContext", "UseModifierBase"]

DEFAULT_MODIFIER = "DEFAULT"

_C = TypeVar("_C", bound="ModifierContext")
_contexts = threading.local()


class ModifierContext:
    """A stack of mappings by name, in which the innermost wins. Each thread has its own."""

    def __init__(self) -> None:
        self._stack: list[dict[str, Any]] = [{}]

    @classmethod
    def current(cls: type[_C]) -> _C:
        """This thread's context."""
        context: _C = vars(_contexts).setdefault(f"{cls.__module__}.{cls.__name__}", cls())
        return context

    def push_modifiers(self, modifiers: dict[str, Any]) -> None:
        """Offers more modifiers."""
        self._stack.append({**self._stack[-1], **modifiers})

    def pop_modifiers(self) -> None:
        """Undoes the last `push_modifiers`."""
        self._stack.pop()


class UseModifierBase:
    """A `with` block that offers a dict of modifiers, or one under the name `DEFAULT`."""

    def __init__(self, modifier_or_dict: Any) -> None:
        is_named = isinstance(modifier_or_dict, dict)
        self._modifiers = modifier_or_dict if is_named else {DEFAULT_MODIFIER: modifier_or_dict}

    def _context_class(self) -> type[ModifierContext]:
        raise NotImplementedError

    def __enter__(self) -> UseModifierBase:
        self._context_class().current().push_modifiers(self._modifiers)
        return self

    def __exit__(self, *exception: object) -> None:
        self._context_class().current().pop_modifiers()
