"""What libraries ask about the engine, or set for the whole process."""

from __future__ import annotations

from doppio import _doppio
from doppio.onnx._providers import CPU_PROVIDER, CUDA_PROVIDER

# Libraries compare this with ONNX Runtime's releases, so it is that of the interface.
__version__ = "1.32.0"


def get_version_string() -> str:
    """The release of ONNX Runtime whose interface this is. doppio's is `doppio.__version__`."""
    return __version__


def get_build_info() -> str:
    """Says that this is doppio, and its version."""
    return f"doppio {_doppio.__version__}"


def get_device() -> str:
    """`GPU` where NVIDIA's driver is installed, and otherwise `CPU`."""
    return "GPU" if _doppio.has_cuda else "CPU"


def get_available_providers() -> list[str]:
    """The execution providers that a session can ask for."""
    return [CUDA_PROVIDER, CPU_PROVIDER] if _doppio.has_cuda else [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    """The same as `get_available_providers`."""
    return get_available_providers()


def set_seed(seed: int) -> None:
    """Seeds the random operators that have no seed, in the sessions that are made next."""
    _doppio.set_onnx_seed(seed)


def set_default_logger_severity(severity: int) -> None:
    """Does nothing, as doppio keeps no log."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Does nothing, as doppio keeps no log."""


def enable_telemetry_events() -> None:
    """Does nothing, as doppio has no telemetry."""


def disable_telemetry_events() -> None:
    """Does nothing, as doppio has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Does nothing, as doppio finds cuBLAS and cuDNN by itself."""
