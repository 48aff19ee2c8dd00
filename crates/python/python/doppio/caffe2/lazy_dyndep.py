"""Like `dyndep`, for scripts that put off the loading. There is nothing to load."""

from __future__ import annotations

from collections.abc import Callable

from doppio.caffe2.dyndep import GetImportedOpsLibraries, InitOpsLibrary

__all__ = ["GetImportedOpsLibraries", "RegisterOpsLibrary", "SetErrorHandler"]


def RegisterOpsLibrary(name: str) -> None:
    """See `dyndep.InitOpsLibrary`."""
    InitOpsLibrary(name)


def SetErrorHandler(handler: Callable[[BaseException], object]) -> None:
    """Accepts a handler for failures to load, of which there are none."""
