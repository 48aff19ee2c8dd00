"""Letting name scopes share their parameters."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from doppio.caffe2 import scope

__all__ = ["ParameterSharing", "ParameterSharingContext", "parameter_sharing_context"]


class ParameterSharingContext:
    """Which scopes keep their parameters in another. Scopes are full names that end in a slash."""

    def __init__(self) -> None:
        self._overrides: ChainMap[str, str] = ChainMap()

    def add_scope_overrides(self, shared_scopes: Mapping[str, str]) -> None:
        """Sends the parameters of each key to its value."""
        self._overrides = self._overrides.new_child(dict(shared_scopes))

    def pop(self) -> None:
        """Undoes the last `add_scope_overrides`."""
        self._overrides = self._overrides.parents

    def get_parameter_name(self, name: str) -> str:
        """The full name of a parameter of the current scope."""
        prefix = scope.CurrentNameScope()
        # The innermost scope is redirected first, and each at most once, so a cycle ends.
        unused = dict(self._overrides)
        while outer := [shared for shared in unused if prefix.startswith(shared)]:
            innermost = max(outer, key=len)
            prefix = unused.pop(innermost) + prefix.removeprefix(innermost)
        return prefix + name


parameter_sharing_context = ParameterSharingContext()


@contextmanager
def ParameterSharing(shared_scopes: Mapping[str, str]) -> Iterator[None]:
    """Within the current scope, `{"b": "a"}` makes the parameters of `b/` those of `a/`."""

    def full(name: str) -> str:
        return scope.CurrentNameScope() + scope._as_prefix(name)

    parameter_sharing_context.add_scope_overrides(
        {full(sharer): full(owner) for sharer, owner in shared_scopes.items()}
    )
    try:
        yield
    finally:
        parameter_sharing_context.pop()
