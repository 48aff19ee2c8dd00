"""Caffe2's command-line flags, which are kept and have no effect."""

from __future__ import annotations

from collections.abc import Iterable

_given: list[str] = []


def GlobalInit(args: Iterable[str]) -> bool:
    """Accepts Caffe2's command-line flags, none of which doppio needs."""
    _given.extend(list(args)[1:])
    return True


def GetGlobalInitArgs() -> list[str]:
    """The flags that `GlobalInit` has been given."""
    return list(_given)
