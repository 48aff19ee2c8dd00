"""Building operators, nets and plans, with Caffe2's names."""

from doppio.caffe2 import scope, utils, workspace
from doppio.caffe2._flags import GetGlobalInitArgs
from doppio.caffe2.core._blobs import BlobReference, ScopedBlobReference, ScopedName, output_to_list
from doppio.caffe2.core._copies import (
    InjectCrossDeviceCopies,
    InjectDeviceCopiesAmongNets,
    InjectDeviceCopiesAmongNetsWithoutB2D,
    RemapEntry,
    copy_func_between_devices,
    device_equal,
    remap_input,
)
from doppio.caffe2.core._devices import (
    DeviceOption,
    InferBlobDevices,
    InferOpBlobDevices,
    InferOpBlobDevicesAsDict,
    InferOpDeviceAsBlobDevices,
    IsGPUDeviceType,
    device_option_equal,
)
from doppio.caffe2.core._gradients import (
    IR,
    GetIndexFromGradientList,
    GradientRegistry,
    GradientSlice,
)
from doppio.caffe2.core._net import Net, clone_and_bind_net, get_net_name
from doppio.caffe2.core._operators import (
    _REGISTERED_OPERATORS,
    CreateOperator,
    CreatePythonOperator,
    DataType,
    IsOperator,
    IsOperatorWithEngine,
    RefreshRegisteredOperators,
    SetEnginePref,
    SetGlobalEnginePref,
    SetOpEnginePref,
    SetPerOpEnginePref,
)
from doppio.caffe2.core._plan import (
    ExecutionStep,
    Plan,
    add_nets_in_order,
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
    "GetGlobalInitArgs",
    "GetIndexFromGradientList",
    "GlobalInit",
    "GradientRegistry",
    "GradientSlice",
    "InferBlobDevices",
    "InferOpBlobDevices",
    "InferOpBlobDevicesAsDict",
    "InferOpDeviceAsBlobDevices",
    "InjectCrossDeviceCopies",
    "InjectDeviceCopiesAmongNets",
    "InjectDeviceCopiesAmongNetsWithoutB2D",
    "IsGPUDeviceType",
    "IsOperator",
    "IsOperatorWithEngine",
    "NameScope",
    "Net",
    "Plan",
    "RefreshRegisteredOperators",
    "RemapEntry",
    "ScopedBlobReference",
    "ScopedName",
    "SetEnginePref",
    "SetGlobalEnginePref",
    "SetOpEnginePref",
    "SetPerOpEnginePref",
    "add_nets_in_order",
    "caffe2_pb2",
    "clone_and_bind_net",
    "copy_func_between_devices",
    "device_equal",
    "device_option_equal",
    "execution_step",
    "get_net_name",
    "get_op_ids_in_path",
    "get_output_producers",
    "get_ssa",
    "get_undefined_blobs",
    "output_to_list",
    "remap_input",
    "scope",
    "scoped_execution_step",
    "to_execution_step",
    "utils",
    "workspace",
]
