"""Runs ONNX models, under the names that ONNX Runtime's Python module has."""

import sys as _sys
import typing as _typing

from doppio.onnx import _install
from doppio.onnx._environment import (
    __version__,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from doppio.onnx._errors import (
    EngineError,
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    NoSuchFile,
    RuntimeException,
)
from doppio.onnx._install import install
from doppio.onnx._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from doppio.onnx._session import InferenceSession, ModelMetadata, NodeArg
from doppio.onnx._values import IOBinding, OrtValue

# `import *` leaves it out, as it would hide the built-in constant.
from doppio.onnx._errors import NotImplemented as NotImplemented  # isort: skip

__all__ = [
    "EPFail",
    "EngineError",
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "RuntimeException",
    "SessionOptions",
    "__version__",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]

# A type checker that saw this would accept any misspelled attribute.
if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _install.INNER_MODULES:
            return _sys.modules[__name__]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
