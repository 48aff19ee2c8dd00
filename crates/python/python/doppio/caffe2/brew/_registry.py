"""The table of layer helpers, and the defaults that they get."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from doppio.caffe2.model_helper import ModelHelper

_F = TypeVar("_F", bound=Callable[..., Any])

helpers: dict[str, Callable[..., Any]] = {}
_scoped: ContextVar[Mapping[str, Mapping[str, Any]]] = ContextVar("arg_scope")

# They choose among cuDNN's algorithms, and would only clutter the operators here.
_CUDNN_OPTIONS = {
    "use_cudnn",
    "cudnn_exhaustive_search",
    "ws_nbytes_limit",
    "enable_tensor_core",
    "float16_compute",
}


def Register(helper: _F) -> _F:
    """Makes `helper(model, ...)` available as `brew.<its name>`, with defaults from the scopes."""
    name = helper.__name__
    if name in helpers:
        raise AttributeError(f"brew already has a helper called `{name}`")
    signature = inspect.signature(helper)
    named = signature.parameters
    is_builtin = helper.__module__.startswith("doppio.")
    takes_any = any(p.kind is p.VAR_KEYWORD for p in named.values())

    @functools.wraps(helper)
    def with_defaults(*args: Any, **kwargs: Any) -> Any:
        model = args[0] if args else kwargs.get("model")
        if not isinstance(model, ModelHelper):
            raise TypeError(f"the first argument of brew.{name} must be a ModelHelper")
        defaults = {k: v for k, v in model.arg_scope.items() if takes_any or k in named}
        if is_builtin and "order" not in named:
            # Every model has an order, which would only clutter the operators that take none.
            defaults.pop("order", None)
        defaults.update(_scoped.get({}).get(name, {}))
        for positional in signature.bind_partial(*args).arguments:
            defaults.pop(positional, None)
        chosen = {**defaults, **kwargs}
        if is_builtin:
            chosen = {key: value for key, value in chosen.items() if key not in _CUDNN_OPTIONS}
        return helper(*args, **chosen)

    helpers[name] = with_defaults
    return cast(_F, with_defaults)


def has_helper(helper_or_helper_name: str | Callable[..., Any]) -> bool:
    """Whether a helper of this name is registered."""
    return getattr(helper_or_helper_name, "__name__", helper_or_helper_name) in helpers


def get_current_scope() -> dict[str, dict[str, Any]]:
    """A copy of the defaults that `arg_scope` has given, by the helper's name."""
    return {name: dict(defaults) for name, defaults in _scoped.get({}).items()}


@contextmanager
def arg_scope(
    single_helper_or_list: Callable[..., Any] | list[Callable[..., Any]], **kwargs: Any
) -> Iterator[None]:
    """Gives some helpers default keyword arguments, in this thread."""
    given = [single_helper_or_list] if callable(single_helper_or_list) else single_helper_or_list
    outer = _scoped.get({})
    inner = {helper.__name__: {**outer.get(helper.__name__, {}), **kwargs} for helper in given}
    token = _scoped.set({**outer, **inner})
    try:
        yield
    finally:
        _scoped.reset(token)
