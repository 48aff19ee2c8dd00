"""A net as a graph, and back.

Each write of a blob makes a tensor node of its own, so a net that works in place has no cycle. The
operators' order is worked out from the edges, and is the nearest one to the original.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable, Iterator
from graphlib import TopologicalSorter
from typing import Any

from doppio.caffe2._definitions import message_of
from doppio.caffe2.core import _ssa
from doppio.caffe2.core._order import lowest_first
from doppio.caffe2.nomnigraph import _graph
from doppio.caffe2.nomnigraph._graph import DataFlow, Edge, NNSubgraph
from doppio.caffe2.nomnigraph._match import NNMatchGraph
from doppio.caffe2.nomnigraph._nodes import NeuralNetData, Node
from doppio.caffe2.proto.caffe2_pb2 import NetDef


class NNModule:
    """The graph of a `core.Net` or a `NetDef`, or else an empty one."""

    def __init__(self, net: object = None) -> None:
        definition = NetDef() if net is None else message_of(net)
        if not isinstance(definition, NetDef):
            raise TypeError(f"expected a net, found {type(net).__name__}")
        self.dataFlow = DataFlow()
        self._external_inputs = list(definition.external_input)
        self._external_outputs = list(definition.external_output)
        latest: dict[str, Node] = {}
        for op in definition.op:
            node = self.createNode(op)
            for blob in op.input:
                if blob not in latest:
                    latest[blob] = self.createNode(NeuralNetData(blob))
                self.createEdge(latest[blob], node)
            for blob in op.output:
                latest[blob] = self.createNode(NeuralNetData(blob))
                self.createEdge(node, latest[blob])

    @property
    def nodes(self) -> list[Node]:
        """All nodes."""
        return self.dataFlow.nodes

    @property
    def operators(self) -> list[Node]:
        """The nodes that are operators."""
        return self.dataFlow.operators

    @property
    def tensors(self) -> list[Node]:
        """The nodes that are tensors."""
        return self.dataFlow.tensors

    @property
    def controlFlow(self) -> list[Node]:
        """The operators, in an order in which they can run."""
        operators = self.operators
        positions = {op: position for position, op in enumerate(operators)}
        order: TopologicalSorter[int] = TopologicalSorter()
        for op in operators:
            order.add(positions[op], *map(positions.__getitem__, op.getOperatorPredecessors()))
        # A blob is overwritten only once its earlier value has been written and read.
        earlier: dict[str, Node] = {}
        for tensor in self.tensors:
            if (old := earlier.get(tensor.name)) and tensor.hasProducer():
                users = {*old.inputs, *old.outputs} - {tensor.producer}
                order.add(positions[tensor.producer], *map(positions.__getitem__, users))
            earlier[tensor.name] = tensor
        return [operators[position] for position in lowest_first(order)]

    def createNode(self, val: Any) -> Node:
        """Adds a `NeuralNetData`, a `NeuralNetOperator` or an `OperatorDef`."""
        return self.dataFlow.createNode(val)

    def createUniqueDataNode(self, prefix: str = "_unique") -> Node:
        """Adds a tensor whose name starts with `prefix` and is new."""
        taken = {tensor.name for tensor in self.tensors}
        names = (f"{prefix}_{number}" for number in itertools.count())
        return self.createNode(NeuralNetData(next(name for name in names if name not in taken)))

    def createEdge(self, a: Node, b: Node) -> Edge:
        """Makes a tensor the last input of an operator, or its last output."""
        return self.dataFlow.createEdge(a, b)

    def deleteNode(self, node: Node) -> None:
        """Removes a node with its edges."""
        self.dataFlow.deleteNode(node)

    def deleteEdge(self, a: Node | Edge, b: Node | None = None) -> None:
        """Removes an edge, given as such or by its two ends."""
        self.dataFlow.deleteEdge(a, b)

    def deleteSubgraph(self, subgraph: NNSubgraph) -> None:
        """Removes some nodes with their edges."""
        for node in subgraph.nodes:
            self.deleteNode(node)

    def replaceNode(self, old_node: Node, new_node: Node) -> None:
        """Moves all edges from one node to another."""
        self.dataFlow.replaceNode(old_node, new_node)

    def replaceProducer(self, tensor: Node, new_producer: Node) -> None:
        """Makes a tensor the last output of another operator."""
        if tensor.hasProducer():
            self.deleteEdge(tensor.producer, tensor)
        self.createEdge(new_producer, tensor)

    def replaceAllUsesWith(self, old_tensor: Node, new_tensor: Node) -> None:
        """Makes the readers of one tensor read another."""
        _graph.move_outputs(old_tensor, new_tensor)

    def replaceAsConsumer(self, old_consumer: Node, new_consumer: Node) -> None:
        """Moves the inputs of one operator to another."""
        _graph.move_inputs(old_consumer, new_consumer)

    def replaceSubgraph(
        self, subgraph: NNSubgraph, new_node: Node, inputs: Iterable[Node], outputs: Iterable[Node]
    ) -> None:
        """Removes a subgraph but for these tensors, which become the operands of `new_node`."""
        reads = list(inputs)
        writes = list(outputs)
        for node in set(subgraph.nodes).difference(reads, writes):
            self.deleteNode(node)
        for tensor in reads:
            self.createEdge(tensor, new_node)
        for tensor in writes:
            self.replaceProducer(tensor, new_node)

    def match(self, pattern: NNMatchGraph) -> Iterator[NNSubgraph]:
        """Each place where the pattern occurs. The graph may be edited in between."""
        for node in self.nodes:
            if self.dataFlow.hasNode(node) and (found := pattern._match_at(node)):
                yield found

    def convertToCaffe2Proto(self, old_proto: NetDef | None = None) -> NetDef:
        """The graph as a net, which takes its name and settings from any `old_proto`."""
        net = NetDef() if old_proto is None else copy.deepcopy(old_proto)
        del net.op[:]
        for node in self.controlFlow:
            net.op.append(node.annotation.operator_def)
            net.op[-1].type = node.name
            net.op[-1].input[:] = [tensor.name for tensor in node.inputs]
            net.op[-1].output[:] = [tensor.name for tensor in node.outputs]
        inputs = self._external_inputs
        if inputs:
            inputs = list(dict.fromkeys(inputs + _ssa.free_blobs(net.op)[0]))
        defined = {*inputs, *(blob for op in net.op for blob in op.output)}
        net.external_input[:] = inputs
        net.external_output[:] = [b for b in self._external_outputs if b in defined]
        return net
