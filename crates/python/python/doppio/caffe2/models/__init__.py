"""Builders of well-known networks, with the blob names that Caffe2's checkpoints have."""
