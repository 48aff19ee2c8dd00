"""Makes `import onnxruntime` give `doppio.onnx`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from typing import TYPE_CHECKING

from doppio._aliases import alias_spec

if TYPE_CHECKING:
    from importlib import metadata

_NAME = "onnxruntime"

# Libraries import classes and exceptions from these parts of ONNX Runtime. Here all are one module.
INNER_MODULES = frozenset(
    {"capi", "_pybind_state", "onnxruntime_inference_collection", "onnxruntime_pybind11_state"}
)


class _Alias:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, *inside = name.split(".")
        if package != _NAME:
            return None
        if INNER_MODULES.issuperset(inside):
            return alias_spec(name, "doppio.onnx")
        if inside == ["backend"]:
            return alias_spec(name, "doppio.onnx.backend")
        # With `name=`, `from package import module` would replace this message with its own.
        raise ModuleNotFoundError(f"doppio stands in for ONNX Runtime here, and has no `{name}`")

    def find_distributions(
        self, context: metadata.DistributionFinder.Context | None = None
    ) -> Iterator[metadata.Distribution]:
        if context and context.name == _NAME:
            from doppio.onnx._distribution import Distribution

            yield Distribution(_NAME)


def _is_redirected() -> bool:
    return any(isinstance(finder, _Alias) for finder in sys.meta_path)


def redirect() -> None:
    """Serves all that is under `onnxruntime` from now on."""
    if not _is_redirected():
        sys.meta_path.insert(0, _Alias())


def install() -> None:
    """Makes `import onnxruntime` give this module, in this process and its forks.

    Call it before importing any library that uses ONNX Runtime.
    """
    if _NAME in sys.modules and not _is_redirected():
        raise RuntimeError("ONNX Runtime is already imported; call doppio.onnx.install() first")
    redirect()
