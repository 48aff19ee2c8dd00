"""The Python side of the `Python` and `PythonGradient` operators.

A definition holds only a token for its functions. Nothing in a model file is ever unpickled or
evaluated, so a net with this operator runs only in the process that built it.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from doppio import _doppio
from doppio.caffe2._objects import Blob, Tensor, Workspace

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

_registered: dict[str, tuple[Any, Any, bool]] = {}


class _Operand(Tensor):
    """A tensor whose `data` is writable. An output is stored when the function returns."""

    def __init__(self, blob: Blob) -> None:
        super().__init__(blob)
        self._array: NDArray[Any] | None = None

    @property
    def data(self) -> NDArray[Any]:
        if self._array is None:
            self._array = super().fetch()
        return self._array

    def fetch(self) -> NDArray[Any]:
        return self.data.copy()

    def feed(self, array: ArrayLike) -> None:
        self._array = np.array(array, order="C")

    def store(self) -> None:
        if self._array is not None:
            self._blob.feed(self._array)


def register(
    f: Any, grad_f: Any, python_func_type: Callable[[Any], Any] | None, pass_workspace: bool
) -> str:
    """Keeps an operator's functions for the life of the process, and returns their token."""
    if python_func_type is not None:
        pair = python_func_type(f)
        f, grad_f = pair.forward, pair.backward
    token = f"{getattr(f, '__name__', 'function')}:{uuid.uuid4().hex}"
    _registered[token] = (f, grad_f, pass_workspace)
    return token


def create(
    token: str,
    is_gradient: bool,
    inputs: list[tuple[str, _doppio.Blob]],
    outputs: list[tuple[str, _doppio.Blob]],
) -> Callable[[_doppio.Workspace], None]:
    """Called by the runtime for each operator that it creates. The result runs that operator."""
    if token not in _registered:
        raise RuntimeError(f"function `{token}` is not registered in this process")
    forward, backward, pass_workspace = _registered[token]
    function = backward if is_gradient else forward
    if function is None:
        raise RuntimeError(f"function `{token}` was registered without `grad_f`")
    if isinstance(function, tuple):
        build, args, kwargs = function
        function = build(*args, **kwargs)

    def run(workspace: _doppio.Workspace) -> None:
        operands = {name: _Operand(Blob(blob)) for name, blob in inputs + outputs}
        ins, outs = ([operands[name] for name, _ in side] for side in (inputs, outputs))
        function(ins, outs, *([Workspace._wrap(workspace)] if pass_workspace else []))
        for output in outs:
            output.store()

    return run
