"""Times doppio beside Caffe2, ONNX Runtime and PyTorch. `cargo xtask bench --peers` runs it."""
