"""For libraries that look for ONNX Runtime with `importlib.metadata`, which is slow to import."""

from __future__ import annotations

from importlib import metadata
from pathlib import Path

from doppio.onnx._environment import __version__


class Distribution(metadata.Distribution):
    """An installed package that has only a name and a version."""

    def __init__(self, name: str) -> None:
        self._fields = f"Metadata-Version: 2.1\nName: {name}\nVersion: {__version__}\n"

    def read_text(self, filename: str) -> str | None:
        return self._fields if filename == "METADATA" else None

    def locate_file(self, path: object) -> Path:
        return Path(__file__).parent / str(path)
