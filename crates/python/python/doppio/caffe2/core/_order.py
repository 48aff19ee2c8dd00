"""Ordering operators whose dependencies have changed."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from graphlib import TopologicalSorter


def lowest_first(graph: TopologicalSorter[int]) -> Iterator[int]:
    """The nodes, each after those that it depends on. Of those that are ready, the lowest leads."""
    graph.prepare()
    ready: list[int] = []
    while graph.is_active():
        for node in graph.get_ready():
            heapq.heappush(ready, node)
        node = heapq.heappop(ready)
        yield node
        graph.done(node)
