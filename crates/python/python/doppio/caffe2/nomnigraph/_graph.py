"""Directed graphs whose edges are ordered. As a string, each is a picture in the DOT language."""

from __future__ import annotations

from typing import Any

from doppio.caffe2.nomnigraph._nodes import Node

Edge = tuple[Node, Node]


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
    return f'"{escaped}"'


class _Nodes:
    def __init__(self) -> None:
        self._nodes: dict[Node, None] = {}

    @property
    def nodes(self) -> list[Node]:
        """Its nodes, in the order in which they were added."""
        return list(self._nodes)

    @property
    def operators(self) -> list[Node]:
        """The nodes that are operators."""
        return [node for node in self._nodes if node.isOperator()]

    @property
    def tensors(self) -> list[Node]:
        """The nodes that are tensors."""
        return [node for node in self._nodes if node.isTensor()]

    def hasNode(self, node: Node) -> bool:
        """Whether `node` is one of its nodes."""
        return node in self._nodes

    def __str__(self) -> str:
        numbers = {node: number for number, node in enumerate(self._nodes)}
        lines = ["digraph G {", "rankdir=LR"]
        for node, number in numbers.items():
            shape = "box" if node.isOperator() else "ellipse"
            lines.append(f"{number} [label={_quoted(node.name)}, shape={shape}];")
            lines += [f"{number} -> {numbers[head]};" for head in node.outputs if head in numbers]
        return "\n".join([*lines, "}"])


class NNSubgraph(_Nodes):
    """Some nodes of a graph, with all the edges among them."""

    def __len__(self) -> int:
        return len(self._nodes)

    def addNode(self, node: Node) -> None:
        """Adds a node."""
        self._nodes[node] = None

    def induceEdges(self) -> None:
        """Does nothing, as the edges among its nodes always belong to it."""


class Graph(_Nodes):
    """A graph whose nodes hold any values."""

    def getMutableNodes(self) -> list[Node]:
        """See `nodes`."""
        return self.nodes

    def createNode(self, data: Any) -> Node:
        """Adds a node that holds `data`."""
        node = Node(data)
        self._nodes[node] = None
        return node

    def createEdge(self, a: Node, b: Node) -> Edge:
        """Adds an edge, as the last that leaves `a` and the last that enters `b`."""
        a.outputs.append(b)
        b.inputs.append(a)
        return a, b

    def deleteEdge(self, a: Node | Edge, b: Node | None = None) -> None:
        """Removes an edge, given as such or by its two ends."""
        tail, head = a if isinstance(a, tuple) else (a, b)
        if head is None or head not in tail.outputs:
            raise ValueError(f"there is no edge from {tail} to {head}")
        tail.outputs.remove(head)
        head.inputs.remove(tail)

    def deleteNode(self, node: Node) -> None:
        """Removes a node with its edges."""
        for tail in list(node.inputs):
            self.deleteEdge(tail, node)
        for head in list(node.outputs):
            self.deleteEdge(node, head)
        self._nodes.pop(node, None)

    def replaceNode(self, old_node: Node, new_node: Node) -> None:
        """Moves all edges from one node to another."""
        move_inputs(old_node, new_node)
        move_outputs(old_node, new_node)


class DataFlow(Graph):
    """A graph in which every edge joins an operator and a tensor."""

    def createNode(self, data: Any) -> Node:
        """Adds a `NeuralNetData`, a `NeuralNetOperator` or an `OperatorDef`."""
        if Node(data).getType() == "Unknown":
            raise TypeError(f"a node is an operator or a tensor, not {data!r}")
        return super().createNode(data)

    def createEdge(self, a: Node, b: Node) -> Edge:
        """Makes a tensor the last input of an operator, or its last output."""
        if a.isOperator() == b.isOperator():
            raise ValueError(f"an edge joins an operator and a tensor, not {a} and {b}")
        return super().createEdge(a, b)


def move_inputs(old: Node, new: Node) -> None:
    """Redirects the edges that enter `old`. Each keeps its position at its other end."""
    for tail in old.inputs:
        tail.outputs[tail.outputs.index(old)] = new
    moved, old.inputs = old.inputs, []
    new.inputs += moved


def move_outputs(old: Node, new: Node) -> None:
    """Redirects the edges that leave `old`. Each keeps its position at its other end."""
    for head in old.outputs:
        head.inputs[head.inputs.index(old)] = new
    moved, old.outputs = old.outputs, []
    new.outputs += moved


def render(s: object) -> None:
    """Prints a graph in the DOT language."""
    print(s)
