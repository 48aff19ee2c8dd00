"""`workspace.C`: the parts of Caffe2's native module that scripts use directly."""

from __future__ import annotations

from doppio._doppio import registered_operators
from doppio.caffe2._objects import Blob, Workspace
from doppio.caffe2._objects import Tensor as TensorCPU
from doppio.caffe2._storage import Mode, create_db, registered_dbs

__all__ = [
    "Blob",
    "Mode",
    "TensorCPU",
    "Workspace",
    "create_db",
    "registered_dbs",
    "registered_operators",
    "use_mkldnn",
]

use_mkldnn = False
