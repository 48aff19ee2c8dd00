"""ONNX Runtime's own kind of value, and its way to name a run's buffers. Both are arrays here."""

from __future__ import annotations

import ctypes
import importlib
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from doppio.onnx import _errors

if TYPE_CHECKING:
    from numpy.typing import NDArray

# NumPy's name for each element type, at its code in ONNX.
_TYPES = (
    *("undefined", "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "object"),
    *("bool", "float16", "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16"),
)
_ONNX_NAMES = {"float32": "float", "float64": "double", "object": "string"}


def _dtype(element_type: Any) -> np.dtype[Any]:
    """The type for anything that NumPy takes as one, or for a code of ONNX's."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)  # type: ignore[no-any-return]
    if not 0 < element_type < len(_TYPES):
        raise _errors.InvalidArgument(f"give the element type {element_type} as a NumPy type")
    if _TYPES[element_type] == "bfloat16":
        importlib.import_module("ml_dtypes")
    return np.dtype(_TYPES[element_type])


def _require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise _errors.NotImplemented(f"values are held on the CPU only, not on `{device_type}`")


def _array_at(address: int, element_type: Any, shape: Sequence[int]) -> NDArray[Any]:
    """The caller's memory as an array. The caller keeps it alive."""
    dtype = _dtype(element_type)
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return np.empty(shape, dtype)
    if not address:
        raise _errors.InvalidArgument("`buffer_ptr` is null")
    memory = memoryview((ctypes.c_char * size).from_address(address))
    return np.frombuffer(memory, dtype).reshape(shape)


class OrtValue:
    """An array, or any other value that a model takes or gives. It shares the array's memory."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """A value in the memory of an array."""
        _require_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """A value full of zeros."""
        _require_cpu(device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    def numpy(self) -> NDArray[Any]:
        """The array."""
        if not isinstance(self._value, np.ndarray):
            raise _errors.InvalidArgument("this value is no tensor")
        return self._value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self.numpy().astype(dtype or self.numpy().dtype, copy=bool(copy))

    def update_inplace(self, np_arr: NDArray[Any]) -> None:
        """Copies an array of the same type and shape into it."""
        _copy(np.asarray(np_arr), self.numpy(), "the value")

    def shape(self) -> list[int]:
        """Its dimensions."""
        return list(self.numpy().shape)

    def data_type(self) -> str:
        """Its type, as in `tensor(float)`."""
        name = self.numpy().dtype.name
        return f"tensor({_ONNX_NAMES.get(name, name.replace('_', ''))})"

    def element_type(self) -> int:
        """The code of its element type in ONNX."""
        return _TYPES.index(self.numpy().dtype.name)

    def data_ptr(self) -> int:
        """The address of its first element."""
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        """The size of its elements together."""
        return self.numpy().nbytes

    def device_name(self) -> str:
        """Always `cpu`."""
        return "cpu"

    def has_value(self) -> bool:
        """False for an optional that is empty."""
        return self._value is not None

    def is_tensor(self) -> bool:
        """Whether it is an array."""
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        """Whether it is a list."""
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        """Always false."""
        return False


def unwrapped(values: Mapping[str, OrtValue]) -> dict[str, Any]:
    """What `run` takes for these values."""
    return {name: value._value for name, value in values.items()}


def _copy(source: NDArray[Any], target: NDArray[Any], what: str) -> None:
    if (source.dtype, source.shape) != (target.dtype, target.shape):
        raise _errors.InvalidArgument(
            f"{what} is {target.dtype}{list(target.shape)}, "
            f"and cannot take {source.dtype}{list(source.shape)}"
        )
    target[...] = source


class IOBinding:
    """The inputs and outputs of `run_with_iobinding`. An output is copied to memory bound to it."""

    def __init__(self, session: object) -> None:
        self._inputs: dict[str, OrtValue] = {}
        # `None` for an output that has no memory of its own.
        self._outputs: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        """Has runs read this array."""
        self._inputs[name] = OrtValue(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Has runs read this value."""
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Has runs read the memory at an address."""
        _require_cpu(device_type)
        self.bind_cpu_input(name, _array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Has runs write an output into this value."""
        self._outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Asks for an output, in the memory at an address if one is given."""
        _require_cpu(device_type)
        if buffer_ptr is None:
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise _errors.InvalidArgument("`buffer_ptr` needs `element_type` and `shape`")
        else:
            self._outputs[name] = OrtValue(_array_at(buffer_ptr, element_type, shape))

    def get_outputs(self) -> list[OrtValue]:
        """The outputs of the latest run, in the order in which they were bound."""
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        """Copies of those outputs."""
        return [result.numpy().copy() for result in self._results]

    def clear_binding_inputs(self) -> None:
        """Forgets the inputs."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forgets the outputs."""
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Does nothing, as a run has ended when it returns."""

    def synchronize_outputs(self) -> None:
        """Does nothing, as a run has ended when it returns."""

    def _store(self, results: list[OrtValue]) -> None:
        self._results = []
        for (name, bound), result in zip(self._outputs.items(), results):
            if bound is not None:
                _copy(result.numpy(), bound.numpy(), f"the memory that is bound to `{name}`")
            self._results.append(bound or result)
