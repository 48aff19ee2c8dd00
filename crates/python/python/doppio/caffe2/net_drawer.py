"""Pictures of nets and plans. SVG and DOT need neither pydot nor Graphviz."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from doppio import _doppio
from doppio.caffe2._definitions import message_of, serialized
from doppio.caffe2._objects import serialized_plan
from doppio.caffe2.proto.caffe2_pb2 import NetDef

__all__ = ["GetPlanGraph", "GetPydotGraph", "GetPydotGraphMinimal", "Graph"]


class Graph:
    """A picture, with the output methods of pydot's graphs. A notebook shows it inline."""

    def __init__(self, native: _doppio.Graph) -> None:
        self._native = native

    def to_string(self) -> str:
        """The picture in the DOT language."""
        return self._native.to_dot()

    def _repr_svg_(self) -> str:
        return self._native.to_svg()

    def create(self, prog: str = "dot", format: str = "svg") -> bytes:
        """The picture as `svg`, as `dot`, or in a format that the Graphviz program `prog` makes."""
        if format == "svg":
            return self._native.to_svg().encode()
        dot = self.to_string().encode()
        if format in ("dot", "raw"):
            return dot
        if shutil.which(prog) is None:
            raise RuntimeError(f"{format} needs Graphviz's `{prog}`; svg and dot need nothing")
        command = [prog, f"-T{format}"]
        return subprocess.run(command, input=dot, stdout=subprocess.PIPE, check=True).stdout

    def write(self, path: str | os.PathLike[str], prog: str = "dot", format: str = "dot") -> None:
        """Writes what `create` gives."""
        Path(path).write_bytes(self.create(prog, format))

    def create_svg(self, prog: str = "dot") -> bytes:
        """The picture as SVG."""
        return self.create(prog, "svg")

    def create_png(self, prog: str = "dot") -> bytes:
        """The picture as PNG."""
        return self.create(prog, "png")

    def create_pdf(self, prog: str = "dot") -> bytes:
        """The picture as PDF."""
        return self.create(prog, "pdf")

    def write_dot(self, path: str | os.PathLike[str], prog: str = "dot") -> None:
        """Writes the picture as DOT."""
        self.write(path, prog, "dot")

    def write_svg(self, path: str | os.PathLike[str], prog: str = "dot") -> None:
        """Writes the picture as SVG."""
        self.write(path, prog, "svg")

    def write_png(self, path: str | os.PathLike[str], prog: str = "dot") -> None:
        """Writes the picture as PNG."""
        self.write(path, prog, "png")

    def write_pdf(self, path: str | os.PathLike[str], prog: str = "dot") -> None:
        """Writes the picture as PDF."""
        self.write(path, prog, "pdf")


def GetPydotGraph(operators_or_net: Any, name: str | None = None, *_: Any, **__: Any) -> Graph:
    """A picture of a net or a list of operators. Options for layout and style are ignored."""
    net = message_of(operators_or_net)
    if not isinstance(net, (NetDef, bytes)):
        net = NetDef(name=name, op=net)
    return Graph(_doppio.Graph.of_net(serialized(net)))


GetPydotGraphMinimal = GetPydotGraph


def GetPlanGraph(plan_def: object, *_: Any, **__: Any) -> Graph:
    """A picture of a plan's steps and nets."""
    return Graph(_doppio.Graph.of_plan(serialized_plan(plan_def)))
