"""An operator-graph runtime that runs Caffe2's nets, plans and Python scripts."""

from doppio._doppio import Sequence, __version__, num_threads, set_num_threads
from doppio._function import Function

__all__ = [
    "Function",
    "Sequence",
    "__version__",
    "num_threads",
    "set_num_threads",
]
