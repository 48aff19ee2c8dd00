"""Conversions between Python values and Caffe2's messages."""

from __future__ import annotations

import copy
import functools
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import DecodeError, Message

from doppio import _doppio
from doppio.caffe2._definitions import parsed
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
    "CaffeBlobToNumpyArray",
    "ConvertProtoToBinary",
    "DebugMode",
    "EnumClassKeyVals",
    "GetContentFromProto",
    "GetContentFromProtoString",
    "GetGPUMemoryUsageStats",
    "MakeArgument",
    "NumpyArrayToCaffe2Tensor",
    "OpAlmostEqual",
    "ResetBlobs",
    "TryReadProtoWithClass",
    "debug",
    "raiseIfNotEqual",
]

OPTIMIZER_ITERATION_NAME = "optimizer_iteration"
ITERATION_MUTEX_NAME = "iteration_mutex"

_M = TypeVar("_M", bound=Message)
_T = TypeVar("_T")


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
        return parsed(cls, _as_bytes(s))


def GetContentFromProto(obj: Message, function_map: Mapping[Any, Callable[[Any], Any]]) -> Any:
    """The result of the function that is listed for the class of a message, if one is."""
    return function_map[type(obj)](obj) if type(obj) in function_map else None


def GetContentFromProtoString(
    s: str | bytes, function_map: Mapping[Any, Callable[[Any], Any]]
) -> Any:
    """`GetContentFromProto` for the first of the listed classes that parses `s`."""
    for cls, function in function_map.items():
        with suppress(DecodeError):
            return function(TryReadProtoWithClass(cls, s))
    raise DecodeError(f"this is none of {[cls.__name__ for cls in function_map]}")


def ConvertProtoToBinary(proto_class: type[Message], filename: str, out_filename: str) -> None:
    """Writes the message of a text file in binary."""
    message = TryReadProtoWithClass(proto_class, Path(filename).read_bytes())
    Path(out_filename).write_bytes(message.SerializeToString())


def CaffeBlobToNumpyArray(blob: Any) -> NDArray[Any]:
    """The array in a `BlobProto` of the first Caffe."""
    shape = (blob.num, blob.channels, blob.height, blob.width) if blob.num else blob.shape.dim
    return np.asarray(blob.data, np.float32).reshape(tuple(shape))


def ResetBlobs(blobs: Iterable[object]) -> None:
    """Empties blobs of the current workspace, freeing their memory."""
    # That module imports this one.
    from doppio.caffe2.workspace import ResetBlob

    for blob in blobs:
        ResetBlob(blob)


class DebugMode:
    """Opens the debugger where a function fails."""

    @classmethod
    def run(cls, func: Callable[[], _T]) -> _T:
        """Calls `func`. After an exception and its debugging, the process exits with status 1."""
        try:
            return func()
        except Exception:
            import pdb

            traceback.print_exc()
            pdb.post_mortem()
            sys.exit(1)


def debug(f: Callable[..., _T]) -> Callable[..., _T]:
    """A decorator that makes each call with `DebugMode.run`."""

    @functools.wraps(f)
    def debugged(*args: Any, **kwargs: Any) -> _T:
        return DebugMode.run(functools.partial(f, *args, **kwargs))

    return debugged


def EnumClassKeyVals(cls: type) -> dict[str, str]:
    """The strings that a class has under names in capitals."""
    values = {name: getattr(cls, name) for name in dir(cls) if name.isupper()}
    return {name: value for name, value in values.items() if isinstance(value, str)}


def raiseIfNotEqual(a: object, b: object, msg: str) -> None:
    """Raises `ValueError` unless the two are equal."""
    if a != b:
        raise ValueError(f"{msg}. {a} != {b}")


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
    cpu = caffe2_pb2.DeviceOption(
        device_type=caffe2_pb2.CPU, extra_info=["device_type_override:cpu"]
    )
    counter: BlobReference = init_net.ConstantFill(
        [], name, shape=[1], value=iter_val, dtype=caffe2_pb2.TensorProto.INT64, device_option=cpu
    )
    mutex = init_net.CreateMutex([], iter_mutex or ITERATION_MUTEX_NAME, device_option=cpu)
    net.AtomicIter([mutex, counter], [counter], device_option=cpu)
    return counter


def GetGPUMemoryUsageStats() -> dict[str, Any]:
    """Zeros for each of the 16 GPUs that Caffe2 allows, as doppio does not track their memory."""
    return {
        "total_by_gpu": np.zeros(16, np.int64),
        "max_by_gpu": np.zeros(16, np.int64),
        "total": 0,
        "max_total": 0,
    }
