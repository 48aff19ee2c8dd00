"""Building operators, nets and plans, with Caffe2's names."""

from doppio.caffe2 import scope, utils, workspace
from doppio.caffe2.core._blobs import BlobReference, ScopedBlobReference, ScopedName, output_to_list
from doppio.caffe2.core._devices import (
    DeviceOption,
    InferBlobDevices,
    IsGPUDeviceType,
    device_option_equal,
)
from doppio.caffe2.core._gradients import IR, GradientRegistry, GradientSlice
from doppio.caffe2.core._net import Net, get_net_name
from doppio.caffe2.core._operators import (
    _REGISTERED_OPERATORS,
    CreateOperator,
    CreatePythonOperator,
    DataType,
    IsOperator,
    IsOperatorWithEngine,
    SetEnginePref,
    SetGlobalEnginePref,
    SetOpEnginePref,
    SetPerOpEnginePref,
)
from doppio.caffe2.core._plan import (
    ExecutionStep,
    Plan,
    execution_step,
    scoped_execution_step,
    to_execution_step,
)
from doppio.caffe2.core._ssa import (
    get_op_ids_in_path,
    get_output_producers,
    get_ssa,
    get_undefined_blobs,
)
from doppio.caffe2.proto import caffe2_pb2
from doppio.caffe2.scope import DeviceScope, NameScope
from doppio.caffe2.workspace import C, GlobalInit

__all__ = [
    "IR",
    "_REGISTERED_OPERATORS",
    "BlobReference",
    "C",
    "CreateOperator",
    "CreatePythonOperator",
    "DataType",
    "DeviceOption",
    "DeviceScope",
    "ExecutionStep",
    "GlobalInit",
    "GradientRegistry",
    "GradientSlice",
    "InferBlobDevices",
    "IsGPUDeviceType",
    "IsOperator",
    "IsOperatorWithEngine",
    "NameScope",
    "Net",
    "Plan",
    "ScopedBlobReference",
    "ScopedName",
    "SetEnginePref",
    "SetGlobalEnginePref",
    "SetOpEnginePref",
    "SetPerOpEnginePref",
    "caffe2_pb2",
    "device_option_equal",
    "execution_step",
    "get_net_name",
    "get_op_ids_in_path",
    "get_output_producers",
    "get_ssa",
    "get_undefined_blobs",
    "output_to_list",
    "scope",
    "scoped_execution_step",
    "to_execution_step",
    "utils",
    "workspace",
]
