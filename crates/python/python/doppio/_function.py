"""Calling a registered function on arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from doppio import _doppio

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Function:
    """A registered function with its keys, on a device.

    An argument is an array, a SciPy CSR or CSC matrix, or a `doppio.Sequence`. The caller allocates
    the outputs; of a sparse one only the values change.
    """

    def __init__(
        self, name: str, keys: Mapping[str, Any] | None = None, device: str = "cpu"
    ) -> None:
        self._native = _doppio.Function(name, dict(keys or {}), device)

    def calc(
        self,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        modes: Sequence[Literal["assign", "add"]] | None = None,
    ) -> None:
        """Assigns to each output, or adds to it. After an error no output has changed."""
        modes = ["assign"] * len(outputs) if modes is None else modes
        if len(modes) != len(outputs) or not set(modes) <= {"assign", "add"}:
            raise ValueError(
                f'expected "assign" or "add" for each of {len(outputs)} outputs, found {modes!r}'
            )
        targets = [_writable(index, output) for index, output in enumerate(outputs)]
        results = [
            x if x.flags.c_contiguous and x.dtype.isnative else _blank_like(x) for x in targets
        ]
        self._native.calc(
            [_describe(x) for x in inputs],
            [_describe(x) for x in outputs],
            [mode == "add" for mode in modes],
            [result.reshape(-1).view(np.uint8) for result in results],
        )
        for target, result in zip(targets, results):
            if result is not target:
                target[...] = result

    def check(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Raises if the counts, types or shapes are wrong."""
        self.flops(inputs, outputs)

    def flops(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> int:
        """The floating-point operations that `calc` would do."""
        return self._native.flops([_describe(x) for x in inputs], [_describe(x) for x in outputs])


def _is_sparse(argument: Any) -> bool:
    return hasattr(argument, "tocsr")


def _describe(argument: Any) -> tuple[Any, Any]:
    """The elements, and for a sparse matrix its pattern."""
    if not _is_sparse(argument):
        return argument, None
    if argument.format not in ("csr", "csc") or argument.ndim != 2:
        raise TypeError(f"expected a CSR or CSC matrix, found {argument!r}")
    pattern = [_as_int32(argument.indptr), _as_int32(argument.indices)]
    return argument.data, (argument.format == "csr", argument.shape, pattern)


def _as_int32(indices: NDArray[Any]) -> NDArray[np.int32]:
    narrow = indices.astype(np.int32, copy=False)
    if narrow is not indices and not np.array_equal(narrow, indices):
        raise ValueError("sparse indices must fit in 32 bits")
    return narrow


def _writable(index: int, output: Any) -> NDArray[Any]:
    array = output.data if isinstance(output, _doppio.Sequence) or _is_sparse(output) else output
    if (
        not isinstance(array, np.ndarray)
        or not array.flags.writeable
        or array.dtype.kind not in "fiub"
    ):
        raise TypeError(f"outputs[{index}] must be a writable array of numbers")
    return array


def _blank_like(array: NDArray[Any]) -> NDArray[Any]:
    return np.empty(array.shape, array.dtype.newbyteorder("="))
