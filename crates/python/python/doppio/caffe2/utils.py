"""Conversions between Python values and Caffe2's messages."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import Message

from doppio import _doppio
from doppio.caffe2.proto import caffe2_pb2

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from doppio.caffe2.core import BlobReference, Net

__all__ = [
    "ITERATION_MUTEX_NAME",
    "NCHW2NHWC",
    "NHWC2NCHW",
    "OPTIMIZER_ITERATION_NAME",
    "ArgsToDict",
    "BuildUniqueMutexIter",
    "Caffe2TensorToNumpyArray",
    "MakeArgument",
    "NumpyArrayToCaffe2Tensor",
    "OpAlmostEqual",
    "TryReadProtoWithClass",
]

OPTIMIZER_ITERATION_NAME = "optimizer_iteration"
ITERATION_MUTEX_NAME = "iteration_mutex"

_M = TypeVar("_M", bound=Message)


def _as_bytes(value: str | bytes | Message) -> bytes:
    if isinstance(value, Message):
        return value.SerializeToString()
    return value.encode() if isinstance(value, str) else value


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def MakeArgument(key: str, value: Any) -> caffe2_pb2.Argument:
    """An operator argument from a number, a string, a message, or an array or list of those."""
    argument = caffe2_pb2.Argument(name=key)
    value = _plain(value)
    if isinstance(value, float):
        argument.f = value
    elif isinstance(value, int):
        argument.i = int(value)
    elif isinstance(value, caffe2_pb2.NetDef):
        argument.n.CopyFrom(value)
    elif isinstance(value, (str, bytes, Message)):
        argument.s = _as_bytes(value)
    elif isinstance(value, np.ndarray) and value.dtype.kind == "f":
        argument.floats.extend(value.ravel().tolist())
    elif isinstance(value, np.ndarray):
        _fill_list(argument, value.ravel().tolist())
    elif isinstance(value, Iterable):
        _fill_list(argument, [_plain(item) for item in value])
    else:
        raise ValueError(f"argument `{key}` cannot hold a {type(value).__name__}")
    return argument


def _fill_list(argument: caffe2_pb2.Argument, items: list[Any]) -> None:
    kinds = {type(item) for item in items}

    def all_are(*allowed: type) -> bool:
        return all(issubclass(kind, allowed) for kind in kinds)

    if all_are(int):
        argument.ints.extend(map(int, items))
    elif all_are(int, float):
        argument.floats.extend(items)
    elif all_are(caffe2_pb2.NetDef):
        argument.nets.extend(items)
    elif all_are(str, bytes, Message):
        argument.strings.extend(map(_as_bytes, items))
    else:
        found = ", ".join(sorted(kind.__name__ for kind in kinds))
        raise ValueError(f"argument `{argument.name}` cannot hold a list of {found}")


def ArgsToDict(args: Iterable[caffe2_pb2.Argument]) -> dict[str, Any]:
    """The value of each argument by name; `None` where it has none."""
    return {
        arg.name: next((value for field, value in arg.ListFields() if field.name != "name"), None)
        for arg in args
    }


def Caffe2TensorToNumpyArray(tensor: caffe2_pb2.TensorProto) -> NDArray[Any]:
    """The array that a `TensorProto` stores."""
    return _doppio.decode_tensor(tensor.SerializeToString())


def NumpyArrayToCaffe2Tensor(arr: ArrayLike, name: str | None = None) -> caffe2_pb2.TensorProto:
    """A `TensorProto` that stores an array."""
    tensor = caffe2_pb2.TensorProto.FromString(_doppio.encode_tensor(arr))
    if name:
        tensor.name = name
    return tensor


def TryReadProtoWithClass(cls: type[_M], s: str | bytes) -> _M:
    """Parses a message from text, or failing that from binary."""
    try:
        return text_format.Parse(s, cls())
    except (text_format.ParseError, UnicodeDecodeError):
        return cls.FromString(_as_bytes(s))


def OpAlmostEqual(
    op_a: caffe2_pb2.OperatorDef,
    op_b: caffe2_pb2.OperatorDef,
    ignore_fields: str | list[str] | None = None,
) -> bool:
    """Whether two operators differ only in the named fields."""
    first, second = copy.deepcopy(op_a), copy.deepcopy(op_b)
    for field in [ignore_fields] if isinstance(ignore_fields, str) else ignore_fields or []:
        first.ClearField(field)
        second.ClearField(field)
    return first == second


def NHWC2NCHW(tensor: NDArray[Any]) -> NDArray[Any]:
    """Moves the channels from last to second."""
    return np.moveaxis(tensor, -1, 1)


def NCHW2NHWC(tensor: NDArray[Any]) -> NDArray[Any]:
    """Moves the channels from second to last."""
    return np.moveaxis(tensor, 1, -1)


def BuildUniqueMutexIter(
    init_net: Net,
    net: Net,
    iter: str | None = None,
    iter_mutex: str | None = None,
    iter_val: int = 0,
) -> BlobReference:
    """The blob that counts the runs of `net`. Only the first call adds operators."""
    name = iter or OPTIMIZER_ITERATION_NAME
    if init_net.BlobIsDefined(name):
        return init_net.GetBlobRef(name)
    cpu = caffe2_pb2.DeviceOption(device_type=caffe2_pb2.CPU)
    counter: BlobReference = init_net.ConstantFill(
        [], name, shape=[1], value=iter_val, dtype=caffe2_pb2.TensorProto.INT64, device_option=cpu
    )
    mutex = init_net.CreateMutex([], iter_mutex or ITERATION_MUTEX_NAME, device_option=cpu)
    net.AtomicIter([mutex, counter], [counter], device_option=cpu)
    return counter
