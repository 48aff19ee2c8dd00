"""Operators as a graph of NetworkX, which only these functions need."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from itertools import combinations
from typing import Any

from doppio.caffe2.proto.caffe2_pb2 import OperatorDef


def compute_interference_graph(ops: Sequence[OperatorDef]) -> Any:
    """A `DiGraph` with an edge from each operator to every later one that reads a name it writes.

    A node is a position, with the attribute `op`. An edge has those names as `deps`.
    """
    graph = importlib.import_module("networkx").DiGraph()
    graph.add_nodes_from((position, {"op": op}) for position, op in enumerate(ops))
    written = [set(op.output) for op in ops]
    read = [set(op.input) for op in ops]
    for writer, reader in combinations(graph, 2):
        if names := written[writer] & read[reader]:
            graph.add_edge(writer, reader, deps=names)
    return graph


def topological_sort_traversal(g: Any) -> list[int]:
    """The nodes, each after those that it depends on."""
    return list(importlib.import_module("networkx").topological_sort(g))


def topological_sort_traversal_longest_path(g: Any) -> list[int]:
    """Such an order in which a node's deepest input is computed first, so the others wait less."""
    networkx = importlib.import_module("networkx")
    depths: dict[int, int] = {}
    for node in topological_sort_traversal(g):
        depths[node] = 1 + max((depths[source] for source in g.pred[node]), default=0)
    # A search follows edges in the order in which they were added.
    backwards = networkx.DiGraph()
    deepest_first = sorted(g, key=depths.__getitem__, reverse=True)
    backwards.add_nodes_from(deepest_first)
    backwards.add_edges_from((reader, node) for node in deepest_first for reader in g.succ[node])
    return list(networkx.dfs_postorder_nodes(backwards))
