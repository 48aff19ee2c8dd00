"""Definitions of single operators."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from doppio.caffe2 import _python_op, scope, utils, workspace
from doppio.caffe2.core._blobs import Blobs, references
from doppio.caffe2.proto.caffe2_pb2 import Argument, DeviceOption, OperatorDef, TensorProto

_REGISTERED_OPERATORS = frozenset(workspace.RegisteredOperators())


class DataType:
    """The numbers that stand for element types in arguments such as `dtype` and `to`."""

    UNDEFINED = TensorProto.UNDEFINED
    FLOAT = TensorProto.FLOAT
    INT32 = TensorProto.INT32
    BYTE = TensorProto.BYTE
    STRING = TensorProto.STRING
    BOOL = TensorProto.BOOL
    UINT8 = TensorProto.UINT8
    INT8 = TensorProto.INT8
    UINT16 = TensorProto.UINT16
    INT16 = TensorProto.INT16
    INT64 = TensorProto.INT64
    FLOAT16 = TensorProto.FLOAT16
    DOUBLE = TensorProto.DOUBLE
    ZERO_COLLISION_HASH = TensorProto.ZERO_COLLISION_HASH
    REBATCHING_BUFFER = TensorProto.REBATCHING_BUFFER


def RefreshRegisteredOperators(trigger_lazy: bool = True) -> None:
    """Does nothing, as the set of operators never changes."""


def IsOperator(op_type: str) -> bool:
    """Whether doppio has an operator of this type."""
    return op_type in _REGISTERED_OPERATORS


def IsOperatorWithEngine(op_type: str, engine: str) -> bool:
    """Whether an operator has this engine. Each has only the default, which serves for all."""
    return IsOperator(op_type) and engine in ("", "DEFAULT")


def SetEnginePref(*preferences: object) -> None:
    """Accepts preferences between engines. They change nothing, as each operator has one."""


SetGlobalEnginePref = SetPerOpEnginePref = SetOpEnginePref = SetEnginePref


def CreateOperator(
    operator_type: str,
    inputs: Blobs,
    outputs: Blobs,
    name: str = "",
    control_input: Blobs | None = None,
    device_option: DeviceOption | None = None,
    arg: Iterable[Argument] | None = None,
    engine: str | None = None,
    debug_info: str | None = None,
    **kwargs: Any,
) -> OperatorDef:
    """An operator in the current scopes. Other keywords, unless `None`, become its arguments."""
    op = OperatorDef(
        type=operator_type,
        name=name,
        input=map(str, references(inputs)),
        output=map(str, references(outputs)),
        control_input=map(str, references(control_input or [])),
        arg=arg,
        engine=engine,
        debug_info=debug_info,
    )
    if device := device_option or scope.CurrentDeviceScope():
        op.device_option.CopyFrom(device)
    if (seed := kwargs.pop("random_seed", None)) is not None:
        op.device_option.random_seed = seed
    op.arg.extend(
        utils.MakeArgument(key, value) for key, value in kwargs.items() if value is not None
    )
    if workspace.IsImmediate():
        workspace.RunOperatorImmediate(op)
    return op


def CreatePythonOperator(
    f: Any,
    inputs: Blobs,
    outputs: Blobs,
    grad_f: Any = None,
    pass_workspace: bool = False,
    python_func_type: Callable[[Any], Any] | None = None,
    *args: Any,
    **kwargs: Any,
) -> OperatorDef:
    """An operator that calls `f(inputs, outputs)`; see `Net.Python`."""
    token = _python_op.register(f, grad_f, python_func_type, pass_workspace)
    return CreateOperator("Python", inputs, outputs, *args, token=token, **kwargs)
