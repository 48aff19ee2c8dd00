"""Nets as graphs."""

import numpy as np
import pytest

from doppio import core, nomnigraph, workspace
from doppio.nomnigraph import Data, NNMatchGraph, NNModule, Operator


def example():
    net = core.Net("example")
    net.Negative(net.Negative("x", "a"), "b")
    net.Relu("x", "x")
    net.Negative(net.Negative("x", "c"), "d")
    net.AddExternalOutput(net.Sum(["b", "c", "d"], "y"))
    return net


def double_negation():
    pattern = NNMatchGraph()
    between = pattern.createNode(Data("*"), strict=True)
    pattern.createEdge(pattern.createNode(Operator("Negative"), strict=True), between)
    pattern.createEdge(between, pattern.createNode(Operator("Negative")))
    return pattern


def test_a_net_comes_back_as_it_was():
    net = example().Proto()
    assert NNModule(net).convertToCaffe2Proto(net) == net


def test_a_replacement_runs_before_its_input_is_overwritten():
    graph = NNModule(example())
    # `c` has a second reader, so only the first pair matches.
    (found,) = graph.match(double_negation())
    first, second = found.operators
    graph.replaceSubgraph(found, graph.createNode(Operator("Copy")), first.inputs, second.outputs)
    assert [op.name for op in graph.controlFlow][:2] == ["Copy", "Relu"]
    workspace.FeedBlob("x", np.float32([-1, 2]))
    workspace.RunNetOnce(graph.convertToCaffe2Proto())
    assert workspace.FetchBlob("y").tolist() == [-1, 2]


def test_an_edge_joins_an_operator_and_a_tensor():
    graph = NNModule(example())
    with pytest.raises(ValueError, match="an operator and a tensor"):
        graph.createEdge(*graph.tensors[:2])


def test_a_name_stays_text_in_a_picture():
    graph = nomnigraph.Graph()
    graph.createNode('a"] \\N')
    assert r'[label="a\"] \\N", ' in str(graph)
