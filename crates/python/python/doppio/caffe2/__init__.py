"""Caffe2's Python modules, under the names that they have in `caffe2.python`."""
