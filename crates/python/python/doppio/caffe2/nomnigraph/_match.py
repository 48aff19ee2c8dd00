"""Patterns, which are matched downstream from their first node."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from doppio.caffe2.nomnigraph._graph import Graph, NNSubgraph
from doppio.caffe2.nomnigraph._nodes import Node


class NNMatchGraph(Graph):
    """A pattern. An operator matches those of its type, and a tensor matches any tensor.

    A `strict` node must also have just the successors that the pattern gives it, in that order.
    """

    def __init__(self) -> None:
        super().__init__()
        self._strict: set[Node] = set()

    def createNode(self, data: Any = None, strict: bool = False) -> Node:
        """Adds an operator, a tensor, a predicate on nodes, or else a node that matches any."""
        node = super().createNode(data)
        if strict:
            self._strict.add(node)
        return node

    def _match_at(self, start: Node) -> NNSubgraph | None:
        roots = [node for node in self._nodes if not node.inputs]
        if len(roots) != 1:
            raise ValueError(f"a pattern must start at one node, but this starts at {roots}")
        matched: dict[Node, Node] = {}
        pending = [(roots[0], start)]
        while pending:
            wanted, node = pending.pop()
            if wanted in matched:
                if matched[wanted] is not node:
                    return None
                continue
            if not _accepts(wanted, node):
                return None
            matched[wanted] = node
            if wanted in self._strict:
                if len(wanted.outputs) != len(node.outputs):
                    return None
                pending += zip(wanted.outputs[::-1], node.outputs[::-1])
        found = NNSubgraph()
        for node in matched.values():
            found.addNode(node)
        return found


def _accepts(wanted: Node, node: Node) -> bool:
    if wanted.isOperator():
        return node.isOperator() and node.name == wanted.name
    if wanted.isTensor():
        return node.isTensor()
    predicate: Callable[[Node], bool] | None = wanted.data
    return predicate is None or predicate(node)
