"""A net as a graph of operators and tensors, to explore, search and edit."""

from doppio.caffe2.nomnigraph._graph import Graph, NNSubgraph, render
from doppio.caffe2.nomnigraph._match import NNMatchGraph
from doppio.caffe2.nomnigraph._module import NNModule
from doppio.caffe2.nomnigraph._nodes import Annotation, NeuralNetData, NeuralNetOperator

__all__ = [
    "Annotation",
    "Data",
    "Graph",
    "NNMatchGraph",
    "NNModule",
    "NNSubgraph",
    "NeuralNetData",
    "NeuralNetOperator",
    "Operator",
    "render",
]

Data = NeuralNetData
Operator = NeuralNetOperator
