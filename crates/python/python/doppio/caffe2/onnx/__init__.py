"""Caffe2's bridge to ONNX. Calling into it needs the `onnx` package."""
