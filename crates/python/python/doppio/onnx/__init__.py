"""Runs ONNX models, under the names that ONNX Runtime's Python module has."""

from doppio.onnx._session import InferenceSession, ModelMetadata, NodeArg

__all__ = ["InferenceSession", "ModelMetadata", "NodeArg"]
