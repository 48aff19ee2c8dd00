"""What this build of the runtime has."""

from doppio import _doppio

__all__ = ["CAFFE2_NO_OPERATOR_SCHEMA", "build_options"]

CAFFE2_NO_OPERATOR_SCHEMA = False
build_options = {
    "USE_CUDA": "ON" if _doppio.has_cuda else "OFF",
    "USE_MPI": "ON" if hasattr(_doppio, "Job") else "OFF",
}
