"""Classes whose innermost `with` block, in this thread, can be asked for."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

__all__ = ["DefaultManaged", "Managed"]

_M = TypeVar("_M", bound="Managed")
_F = TypeVar("_F", bound=Callable[..., Any])


class _Active(threading.local):
    def __init__(self) -> None:
        self.entered: list[Managed] = []
        self.defaults: dict[type, Managed] = {}


_active = _Active()


class Managed:
    """Within `with Kind() as value`, `Kind.current()` is `value`. It also decorates functions."""

    @classmethod
    def current(cls, value: Managed | None = None, required: bool = True) -> Any:
        """`value` if given, or else the innermost instance. Unless `required`, that may be None."""
        if value is not None:
            assert isinstance(value, cls), f"expected a {cls.__name__}, found {value!r}"
            return value
        for entered in reversed(_active.entered):
            if isinstance(entered, cls):
                return entered
        if required and cls not in _active.defaults:
            assert issubclass(cls, DefaultManaged), f"this needs a `with {cls.__name__}()` block"
            _active.defaults[cls] = cls()
        return _active.defaults.get(cls)

    def __enter__(self: _M) -> _M:
        _active.entered.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        positions = [at for at, entered in enumerate(_active.entered) if entered is self]
        assert positions, f"this thread has not entered the {type(self).__name__}"
        del _active.entered[positions[-1]]

    def __call__(self, func: _F) -> _F:
        """Makes each call of `func` run within this instance."""

        @functools.wraps(func)
        def within(*args: Any, **kwargs: Any) -> Any:
            with self:
                return func(*args, **kwargs)

        return cast(_F, within)


class DefaultManaged(Managed):
    """Like `Managed`, but outside any block `current()` makes an instance for the thread."""
