"""Choosing the device of a session from a list of execution providers."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Union

from doppio import _doppio
from doppio.onnx._errors import InvalidArgument

Providers = Sequence[Union[str, tuple[str, Mapping[str, Any]]]]

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"


def choose_gpu(
    providers: Providers | None, options: Sequence[Mapping[str, Any]] | None
) -> int | None:
    """The device of the first provider that works, or `None` for the CPU. It warns of the rest."""
    listed = [providers] if isinstance(providers, str) else providers or ()
    for position, provider in enumerate(listed):
        separate = options[position] if options and position < len(options) else {}
        name, settings = (provider, separate) if isinstance(provider, str) else provider
        if name == CPU_PROVIDER:
            break
        if name != CUDA_PROVIDER:
            warnings.warn(f"doppio has no {name}, and skips it", stacklevel=3)
            continue
        number = _device_id(settings)
        problem = _doppio.cuda_problem(number)
        if problem is None:
            return number
        warnings.warn(f"doppio has no {name} here, and skips it: {problem}", stacklevel=3)
    return None


def _device_id(settings: Mapping[str, Any]) -> int:
    given = str(settings.get("device_id", 0))
    if not (given.isdecimal() and int(given) < 1 << 16):
        raise InvalidArgument(f"`device_id` must be the number of a device, not `{given}`")
    return int(given)
