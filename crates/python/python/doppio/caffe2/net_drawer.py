"""Pictures of nets and plans. SVG and DOT need neither pydot nor Graphviz."""

from __future__ import annotations

import argparse
import json
import logging
import os
import shutil
import struct
import subprocess
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from doppio import _doppio
from doppio.caffe2._definitions import message_of, parsed, serialized
from doppio.caffe2._objects import serialized_plan
from doppio.caffe2.proto.caffe2_pb2 import NetDef, OperatorDef, PlanDef

__all__ = [
    "BLOB_STYLE",
    "OP_STYLE",
    "GetBlobNodeProducer",
    "GetGraphInJson",
    "GetGraphPngSafe",
    "GetOpNodeProducer",
    "GetOperatorMapForPlan",
    "GetPlanGraph",
    "GetPydotGraph",
    "GetPydotGraphMinimal",
    "Graph",
    "main",
]

# Pictures have one style, so these, and the node producers that take them, change nothing.
OP_STYLE: dict[str, str] = {}
BLOB_STYLE: dict[str, str] = {}


class Graph:
    """A picture, with the output methods of pydot's graphs. A notebook shows it inline."""

    def __init__(self, native: _doppio.Graph, name: str = "unnamed") -> None:
        self._native = native
        self._name = name

    def get_name(self) -> str:
        """The name of what it shows."""
        return self._name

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


def _net_of(operators_or_net: Any) -> NetDef:
    net = message_of(operators_or_net)
    if isinstance(net, bytes):
        return parsed(NetDef, net)
    return net if isinstance(net, NetDef) else NetDef(op=net)


def GetPydotGraph(operators_or_net: Any, name: str | None = None, *_: Any, **__: Any) -> Graph:
    """A picture of a net or a list of operators. Options for layout and style are ignored."""
    net = message_of(operators_or_net)
    if not isinstance(net, (NetDef, bytes)):
        net = NetDef(name=name, op=net)
    native = _doppio.Graph.of_net(serialized(net))
    return Graph(native, name or getattr(net, "name", "") or "unnamed")


GetPydotGraphMinimal = GetPydotGraph


def GetPlanGraph(plan_def: object, *_: Any, **__: Any) -> Graph:
    """A picture of a plan's steps and nets."""
    return Graph(_doppio.Graph.of_plan(serialized_plan(plan_def)))


def GetOpNodeProducer(append_output: bool, **kwargs: Any) -> None:
    """Accepts a style for operators."""


def GetBlobNodeProducer(**kwargs: Any) -> None:
    """Accepts a style for blobs."""


def GetOperatorMapForPlan(plan_def: PlanDef) -> dict[str, Sequence[OperatorDef]]:
    """The operators of each of a plan's nets, under `<plan>_<net>`."""
    return {
        f"{plan_def.name}_{net.name or f'network_{index}'}": net.op
        for index, net in enumerate(plan_def.network)
    }


def GetGraphInJson(operators_or_net: Any, output_filepath: str | os.PathLike[str]) -> None:
    """Writes a net as `nodes` and `edges`. A blob gets a new node each time that it is written."""
    nodes: list[dict[str, object]] = []
    edges = []
    latest: dict[str, int] = {}

    def add_node(label: str, kind: str, **more: object) -> int:
        nodes.append({"id": len(nodes), "label": label, **more, "type": kind})
        return len(nodes) - 1

    for position, op in enumerate(_net_of(operators_or_net).op):
        node = add_node(f"{op.name}/{op.type}" if op.name else op.type, "op", op_id=position)
        for blob in op.input:
            if blob not in latest:
                latest[blob] = add_node(blob, "blob")
            edges.append({"source": latest[blob], "target": node})
        for blob in op.output:
            latest[blob] = add_node(blob, "blob")
            edges.append({"source": node, "target": latest[blob]})
    Path(output_filepath).write_text(json.dumps({"nodes": nodes, "edges": edges}))


def _blank_png() -> bytes:
    """One white pixel."""
    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(b"\x00\xff")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (header, pixels, b"IEND")
    )


def GetGraphPngSafe(func: Callable[..., Graph], *args: Any, **kwargs: Any) -> bytes:
    """`func(*args, **kwargs)` as PNG. If that fails, it logs why and gives a blank image."""
    try:
        return func(*args, **kwargs).create_png()
    except Exception as error:
        logging.getLogger(__name__).error("cannot draw the graph: %s", error)
        return _blank_png()


def main() -> None:
    """Draws each net of a text file as DOT, and also as PDF if Graphviz is installed."""
    parser = argparse.ArgumentParser(description=main.__doc__)
    parser.add_argument("--input", required=True, type=Path, help="a NetDef or a PlanDef")
    parser.add_argument("--output_prefix", default="", help="goes before each file's name")
    for flag in ("--minimal", "--minimal_dependency", "--append_output"):
        parser.add_argument(flag, action="store_true", help="ignored")
    parser.add_argument("--rankdir", help="ignored")
    options = parser.parse_args()
    text = options.input.read_text()
    try:
        nets = GetOperatorMapForPlan(text_format.Parse(text, PlanDef()))
    except text_format.ParseError:
        net = text_format.Parse(text, NetDef())
        nets = {net.name: net.op}
    for name, operators in nets.items():
        graph = GetPydotGraph(operators, name)
        stem = options.output_prefix + graph.get_name().replace(os.sep, "_")
        graph.write_dot(f"{stem}.dot")
        if shutil.which("dot"):
            graph.write_pdf(f"{stem}.pdf")


if __name__ == "__main__":
    main()
