"""Caffe2's loader of operator libraries. doppio's operators are built in, so it loads nothing."""

from __future__ import annotations

import os
import sys

__all__ = ["GetImportedOpsLibraries", "InitOpsLibrary"]

_imported: set[str] = set()

# Detectron refuses to start unless it finds its library's file in a folder `lib` on the path.
sys.path.append(os.path.join(os.path.dirname(__file__), "_libraries"))


def InitOpsLibrary(name: str | os.PathLike[str], trigger_lazy: bool = True) -> None:
    """Accepts the path or build target of a library, and opens no file.

    An operator of that library that doppio lacks is reported where a net uses it.
    """
    if os.path.exists(name):
        _imported.add(os.fspath(name))


def GetImportedOpsLibraries() -> set[str]:
    """The existing files that `InitOpsLibrary` was given."""
    return set(_imported)
