"""Makes `caffe2.python` and `caffe2.proto` stand for doppio's modules."""

from doppio.compat import _redirect

_redirect()
