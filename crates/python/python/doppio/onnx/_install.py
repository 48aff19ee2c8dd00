"""Makes `import onnxruntime` give `doppio.onnx`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from importlib import metadata
from importlib.machinery import ModuleSpec
from pathlib import Path

from doppio._aliases import alias_spec
from doppio.onnx._environment import __version__

_NAME = "onnxruntime"

# Libraries import classes and exceptions from these parts of ONNX Runtime. Here all are one module.
INNER_MODULES = frozenset(
    {"capi", "_pybind_state", "onnxruntime_inference_collection", "onnxruntime_pybind11_state"}
)


class _Distribution(metadata.Distribution):
    """For libraries that look for ONNX Runtime with `importlib.metadata`."""

    def read_text(self, filename: str) -> str | None:
        fields = f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {__version__}\n"
        return fields if filename == "METADATA" else None

    def locate_file(self, path: object) -> Path:
        return Path(__file__).parent / str(path)


class _Alias(metadata.DistributionFinder):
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
            yield _Distribution()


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
