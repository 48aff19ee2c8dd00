"""The runtime's backward passes, with gradient makers from Python."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, NoReturn

from doppio import _doppio
from doppio.caffe2._definitions import name_of, serialized
from doppio.caffe2.core._blobs import BlobReference
from doppio.caffe2.proto.caffe2_pb2 import NetDef, OperatorDef


class GradientSlice(NamedTuple):
    """A sparse gradient: row `indices[i]` gets `values[i]`, and the other rows get zero."""

    indices: Any
    values: Any


def GetIndexFromGradientList(g_list: Iterable[Any], name: object) -> int | None:
    """The position of the first gradient that is the blob `name`, or has it as a part."""
    parts = (g if isinstance(g, GradientSlice) else [g] for g in g_list)
    return next((position for position, blobs in enumerate(parts) if name in blobs), None)


class _Gradients(dict[BlobReference, Any]):
    """Each blob's gradient. Asking for one that was lost to an in-place operator says why."""

    def __init__(self, gradients: Mapping[BlobReference, Any], lost: Mapping[str, str]) -> None:
        super().__init__(gradients)
        self._lost = lost

    def __missing__(self, blob: object) -> NoReturn:
        if message := self._lost.get(str(blob)):
            raise RuntimeError(message)
        raise KeyError(blob)


Maker = Callable[[OperatorDef, list[Any]], tuple[Any, Sequence[Any]]]


def _to_native(gradient: object) -> str | tuple[str, str] | None:
    if isinstance(gradient, tuple):
        return name_of(gradient[0]), name_of(gradient[1])
    return name_of(gradient) if gradient else None


def _from_native(gradient: str | tuple[str, str] | None, blob: Callable[[str], Any] = str) -> Any:
    if isinstance(gradient, tuple):
        return GradientSlice(*map(blob, gradient))
    return None if gradient is None else blob(gradient)


def _pack(ops: Iterable[OperatorDef]) -> bytes:
    return serialized(NetDef(op=ops))


def _unpack(net: bytes) -> list[OperatorDef]:
    return list(NetDef.FromString(net).op)


class GradientRegistry:
    """Differentiates operators and lists of them."""

    gradient_registry_: ClassVar[dict[str, Maker]] = {}

    @classmethod
    def RegisterGradient(cls, op_type: str) -> Callable[[Maker], Maker]:
        """Decorates `maker(op, output_gradients) -> (backward operators, input gradients)`.

        It takes the place of the runtime's own maker for that type.
        """

        def register(maker: Maker) -> Maker:
            cls.gradient_registry_[op_type] = maker
            return maker

        return register

    @classmethod
    def GetGradientForOp(
        cls, op: OperatorDef, g_output: Iterable[Any]
    ) -> tuple[list[OperatorDef], list[Any]]:
        """The backward operators of `op` and its inputs' gradients, given its outputs'."""
        if op.type in cls.gradient_registry_:
            ops, g_input = cls.gradient_registry_[op.type](op, list(g_output))
            return [ops] if isinstance(ops, OperatorDef) else list(ops or []), list(g_input)
        net, gradients = _doppio.operator_gradient(serialized(op), [*map(_to_native, g_output)])
        return _unpack(net), [*map(_from_native, gradients)]

    @classmethod
    def GetBackwardPass(
        cls,
        operators: Iterable[OperatorDef],
        ys: Iterable[Any] | Mapping[Any, Any],
        ys_generate_gradient: bool = False,
    ) -> tuple[list[OperatorDef], dict[BlobReference, Any]]:
        """The backward operators of `operators`, and each blob's gradient.

        `ys` lists the losses, or maps each to the blob that holds its gradient.
        """
        if isinstance(ys, (str, bytes, BlobReference)):
            raise TypeError(f"expected a list or a dict of losses; try [{ys!r}]")
        operators = list(operators)
        _refuse_unused_stops(operators)
        given = ys.items() if isinstance(ys, Mapping) else [(y, None) for y in ys]
        targets = [(name_of(y), _to_native(gradient)) for y, gradient in given]

        def make(op: bytes, g_output: list[Any]) -> tuple[bytes, list[Any]]:
            ops, g_input = cls.GetGradientForOp(
                OperatorDef.FromString(op), map(_from_native, g_output)
            )
            return _pack(ops), [*map(_to_native, g_input)]

        net, gradients, lost = _doppio.backward_pass(_pack(operators), targets, make)
        named = {
            BlobReference(blob): _from_native(g, BlobReference) for blob, g in gradients.items()
        }
        return _unpack(net), _Gradients(named, lost)


def _refuse_unused_stops(operators: list[OperatorDef]) -> None:
    read = {blob for op in operators for blob in op.input}
    for op in operators:
        if op.type == "StopGradient" and not read.issuperset(op.output):
            raise ValueError(
                f"nothing reads `{op.output[0]}`, so this StopGradient stops nothing; "
                "give it the same blob as input and output"
            )


class IR:
    """A list of operators to differentiate."""

    def __init__(self, operators: Iterable[OperatorDef]) -> None:
        self._operators = list(operators)

    def GetBackwardPass(
        self, ys: Iterable[Any] | Mapping[Any, Any]
    ) -> tuple[list[OperatorDef], dict[BlobReference, Any]]:
        """See `GradientRegistry.GetBackwardPass`."""
        return GradientRegistry.GetBackwardPass(self._operators, ys)
