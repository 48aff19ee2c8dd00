"""Weights to and from safetensors files, which other frameworks read and write."""

from __future__ import annotations

import os
from collections.abc import Iterable

from doppio import _doppio
from doppio.caffe2._definitions import name_of
from doppio.caffe2.workspace import Workspace

__all__ = ["load", "save"]


def save(
    path: str | os.PathLike[str], blobs: Iterable[object], workspace: Workspace | None = None
) -> None:
    """Writes the named tensors of a workspace. An old file is replaced only by a whole new one."""
    source = workspace or Workspace.current
    _doppio.write_safetensors(path, [(name_of(blob), source.fetch_blob(blob)) for blob in blobs])


def load(path: str | os.PathLike[str], workspace: Workspace | None = None) -> list[str]:
    """Feeds every tensor of a file to a workspace, and returns their names."""
    tensors = _doppio.read_safetensors(path)
    for name, array in tensors:
        (workspace or Workspace.current).feed_blob(name, array)
    return [name for name, _ in tensors]
