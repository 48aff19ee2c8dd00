"""Workspaces, blobs and nets as objects, which threads can use side by side."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from doppio import _doppio
from doppio.caffe2 import scope, utils
from doppio.caffe2._definitions import message_of, name_of, serialized
from doppio.caffe2._observers import Observer
from doppio.caffe2.proto import caffe2_pb2

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


def _feedable(value: object) -> object:
    if isinstance(value, caffe2_pb2.TensorProto):
        return utils.Caffe2TensorToNumpyArray(value)
    return value


def _device(option: object) -> bytes | None:
    return None if option is None else serialized(option)


def fetched_type(data_type: int) -> np.dtype[Any]:
    """The type of the array that a tensor of a `core.DataType` is fetched as."""
    empty = caffe2_pb2.TensorProto(dims=[0], data_type=data_type)
    return utils.Caffe2TensorToNumpyArray(empty).dtype


def _zeros(shape: list[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Zeros, or empty strings."""
    return np.full(shape, b"" if dtype.hasobject else 0, dtype)


class Int8Tensor(NamedTuple):
    """Integers, of which `q` stands for `scale * (q - zero_point)`."""

    data: Any
    scale: float
    zero_point: int


class Blob:
    """One blob of a workspace."""

    def __init__(self, native: _doppio.Blob) -> None:
        self._native = native

    def feed(self, arg: object, device_option: object = None) -> bool:
        """Stores a copy of an array or of bytes."""
        self._native.feed(_feedable(arg), _device(device_option))
        return True

    def fetch(self) -> Any:
        """A copy of the contents."""
        return self._native.fetch()

    def serialize(self, name: object) -> bytes:
        """The contents as a serialized `BlobProto` called `name`."""
        return self._native.serialize(name_of(name))

    def deserialize(self, content: bytes) -> None:
        """Replaces the contents with those of a serialized `BlobProto`."""
        self._native.deserialize(content)

    def is_tensor(self) -> bool:
        """Whether it holds a tensor."""
        return self._native.size_bytes() is not None

    def tensor(self) -> Tensor:
        """The blob as a tensor."""
        return Tensor(self)

    as_tensor = tensor


class Tensor:
    """A blob that holds a tensor. Python and the runtime never share its memory."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob

    @property
    def data(self) -> NDArray[Any]:
        """A read-only copy of the elements; `feed` changes them."""
        array = self.fetch()
        array.flags.writeable = False
        return array

    @property
    def shape(self) -> tuple[int, ...]:
        """The dimensions."""
        return self.data.shape

    def fetch(self) -> NDArray[Any]:
        """A copy of the elements."""
        return np.asarray(self._blob.fetch()) if self._blob.is_tensor() else np.zeros(0, np.float32)

    def feed(self, array: ArrayLike) -> None:
        """Replaces the elements with a copy of `array`."""
        self._blob.feed(np.asarray(array))

    def init(self, shape: list[int], data_type: int) -> None:
        """Replaces the elements with zeros of a `core.DataType`."""
        self.feed(_zeros(shape, fetched_type(data_type)))

    def reshape(self, shape: list[int]) -> None:
        """Changes the shape. The elements stay if their number does, and are otherwise zero."""
        old = self.data
        self.feed(old.reshape(shape) if old.size == np.prod(shape) else _zeros(shape, old.dtype))


class CreatedNet:
    """A net that a workspace keeps."""

    def __init__(self, workspace: _doppio.Workspace, name: str) -> None:
        self._workspace = workspace
        self._name = name

    def run(self) -> None:
        """Runs it once."""
        self._workspace.run_net(self._name, 1)


class Workspace:
    """Named blobs and nets. With a `parent`, it also sees all of that workspace's blobs."""

    current: ClassVar[Workspace]
    """The workspace that the functions of `doppio.workspace` use."""

    def __init__(
        self, parent: Workspace | None = None, *, root_folder: str | os.PathLike[str] = "."
    ) -> None:
        self._native: _doppio.Workspace = (
            _doppio.Workspace(root_folder) if parent is None else parent._native.child()
        )
        self._observers: dict[str, list[Observer]] = {}

    @classmethod
    def _wrap(cls, native: _doppio.Workspace) -> Workspace:
        workspace = cls.__new__(cls)
        workspace._native = native
        workspace._observers = {}
        return workspace

    @property
    def blobs(self) -> dict[str, Blob]:
        """Every visible blob, by name."""
        return {name: self.create_blob(name) for name in self._native.blobs()}

    @property
    def nets(self) -> dict[str, CreatedNet]:
        """Every created net, by name."""
        return {name: CreatedNet(self._native, name) for name in self._native.nets()}

    def create_blob(self, name: object) -> Blob:
        """The blob called `name`, made empty if there is none."""
        return Blob(self._native.create_blob(name_of(name)))

    def has_blob(self, name: object) -> bool:
        """Whether a blob called `name` is visible."""
        return self._native.has_blob(name_of(name))

    def remove_blob(self, name: object) -> None:
        """Removes one of this workspace's own blobs. Nets that use it keep it."""
        self._native.remove_blob(name_of(name))

    def feed_blob(self, name: object, arr: object, device_option: object = None) -> bool:
        """Stores a copy of an array, a `Sequence` or bytes; or stores a `FeedQueue` itself."""
        device = _device(device_option or scope.CurrentDeviceScope())
        self._native.feed(name_of(name), _feedable(arr), device)
        return True

    def fetch_blob(self, name: object) -> Any:
        """A copy of a blob's array or bytes, or else a description of what it holds."""
        return self._native.fetch(name_of(name))

    def fetch_int8_blob(self, name: object) -> Int8Tensor:
        """A copy of the quantized tensor that an `Int8*` operator wrote."""
        value = self.fetch_blob(name)
        if not isinstance(value, tuple):
            raise TypeError(f"`{name_of(name)}` is not a quantized tensor; use FetchBlob")
        return Int8Tensor(*value)

    def create_net(self, net: object, overwrite: bool = False) -> CreatedNet:
        """Creates a net and keeps it under its name."""
        if isinstance(net, str):
            raise TypeError("expected a net or its bytes, found str")
        return CreatedNet(self._native, self._native.create_net(serialized(net), overwrite))

    def run(self, obj: object) -> None:
        """Runs an operator, a net, an execution step or a plan once."""
        message = message_of(obj)
        if isinstance(message, caffe2_pb2.OperatorDef):
            self._native.run_operator_once(serialized(message))
        elif isinstance(message, caffe2_pb2.NetDef):
            self._native.run_net_once(serialized(message))
        elif isinstance(message, (caffe2_pb2.PlanDef, caffe2_pb2.ExecutionStep)):
            self._native.run_plan(serialized_plan(obj))
        else:
            raise ValueError(f"cannot run a {type(obj).__name__}")


def serialized_plan(plan_or_step: object) -> bytes:
    """A plan as bytes. A lone step becomes a plan that holds its nets."""
    as_plan = getattr(plan_or_step, "_as_plan", None)
    return serialized(as_plan() if as_plan else plan_or_step)
