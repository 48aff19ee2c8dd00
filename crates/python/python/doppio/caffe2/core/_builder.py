"""The half of `Net` that names blobs and appends operators."""

from __future__ import annotations

import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, cast

import doppio
from doppio import _doppio
from doppio.caffe2 import context
from doppio.caffe2.core._blobs import BlobName, BlobReference, Blobs, ScopedName, references
from doppio.caffe2.core._operators import _REGISTERED_OPERATORS, CreateOperator, IsOperator
from doppio.caffe2.proto.caffe2_pb2 import NetDef, OperatorDef

if TYPE_CHECKING:
    from doppio.caffe2.core._net import Net

_PACKAGE = os.path.dirname(doppio.__file__) + os.sep


class UniqueNames:
    """Hands out each name once, numbering the repeats."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._repeats: dict[str, int] = {}

    def take(self, wanted: str) -> str:
        """`wanted`, or else the first free one of `wanted_1`, `wanted_2` and so on."""
        name = wanted
        while name in self._taken:
            self._repeats[wanted] = self._repeats.get(wanted, 0) + 1
            name = f"{wanted}_{self._repeats[wanted]}"
        self._taken.add(name)
        return name


_net_names = UniqueNames()


def unused_name(wanted: str, is_taken: Callable[[str], bool]) -> str:
    """`wanted`, or else the first free one of `wanted_auto_0`, `wanted_auto_1` and so on."""
    spares = (f"{wanted}_auto_{number}" for number in itertools.count())
    return next(itertools.filterfalse(is_taken, itertools.chain([wanted], spares)))


class NamedBlock(context.Managed):
    """A `with` block whose name goes before those of the nets that are made in it."""

    name = ""


def _caller() -> str:
    """`file:line:function` of the nearest frame outside this package."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}:{frame.f_code.co_name}"


class NetBuilder:
    """A `NetDef` under construction. Its name is made unique within the process."""

    def __init__(self, name_or_proto: str | NetDef, inplace: bool = False) -> None:
        if not isinstance(name_or_proto, NetDef):
            self._net = NetDef(name=name_or_proto)
        elif inplace:
            self._net = name_or_proto
        else:
            self._net = NetDef()
            self._net.CopyFrom(name_or_proto)
        self._net.name = _net_names.take(
            "/".join(filter(None, [self.current_prefix(), self._net.name]))
        )
        self._defined: set[str] | None = None
        self._reserved: set[str] = set()
        self._next_numbers: dict[str, int] = {}
        self._callers: dict[int, str] = {}

    @staticmethod
    def current_prefix() -> str:
        """The name of the innermost `net_builder` block, which new nets' names start with."""
        block: NamedBlock | None = NamedBlock.current(required=False)
        return block.name if block else ""

    def Name(self) -> str:
        """The name under which a workspace keeps it."""
        return self._net.name

    __str__ = Name

    def Proto(self) -> NetDef:
        """The definition itself, which the caller may edit."""
        self._defined = None
        return self._net

    def _reference(self, name: object) -> BlobReference:
        return BlobReference(name, cast("Net", self))

    def _scan_defined(self) -> set[str]:
        return {*self._net.external_input, *(blob for op in self._net.op for blob in op.output)}

    def _defined_blobs(self) -> set[str]:
        if self._defined is None:
            self._defined = self._scan_defined()
        return self._defined

    def _CheckLookupTables(self) -> None:
        assert self._defined_blobs() == self._scan_defined(), "the net was edited behind its back"

    def BlobIsDefined(self, blob: object) -> bool:
        """Whether `blob` is an external input, or some operator writes it."""
        return str(blob) in self._defined_blobs()

    def GetBlobRef(self, blob_name: object) -> BlobReference:
        """A reference to a blob that the net defines."""
        if not self.BlobIsDefined(blob_name):
            raise KeyError(f"net `{self}` does not define blob `{blob_name}`")
        return self._reference(blob_name)

    @property
    def external_inputs(self) -> list[BlobReference]:
        """The blobs that must exist before it runs."""
        return [self._reference(name) for name in self._net.external_input]

    @property
    def external_outputs(self) -> list[BlobReference]:
        """The blobs that are its results."""
        return [self._reference(name) for name in self._net.external_output]

    def is_external_input(self, blob: object) -> bool:
        """Whether `blob` is among the external inputs."""
        return str(blob) in self._net.external_input

    def AddExternalInput(self, *inputs: object) -> Any:
        """Declares inputs by their full names. Returns a reference, or a list for several."""
        names = [str(blob) for blob in inputs]
        for index, name in enumerate(names):
            is_declared = self.BlobIsDefined(name) and self.is_external_input(name)
            assert not is_declared and name not in names[:index], f"`{name}` is already an input"
        self._net.external_input.extend(names)
        self._defined_blobs().update(names)
        added = [self._reference(name) for name in names]
        return added[0] if len(added) == 1 else added

    def AddExternalOutput(self, *outputs: object) -> None:
        """Declares results, which the net must define."""
        for blob in outputs:
            assert self.BlobIsDefined(blob), f"net `{self}` does not define blob `{blob}`"
        self._net.external_output.extend(map(str, outputs))

    AddExternalInputs = AddExternalInput
    AddExternalOutputs = AddExternalOutput

    def AddScopedExternalInputs(self, *inputs: BlobName) -> list[BlobReference]:
        """Like `AddExternalInput`, within the current name scope. Always returns a list."""
        return [self.AddExternalInput(blob) for blob in references(inputs)]

    def AddScopedExternalOutputs(self, *outputs: BlobName) -> None:
        """Like `AddExternalOutput`, within the current name scope."""
        self.AddExternalOutput(*references(outputs))

    def NextBlob(self, prefix: object = "unnamed") -> BlobReference:
        """Reserves a blob that is new to this net: `prefix`, or `prefix_auto_N`."""
        name = unused_name(str(prefix), lambda n: n in self._reserved or self.BlobIsDefined(n))
        self._reserved.add(name)
        return BlobReference(name)

    def NextScopedBlob(self, prefix: str = "unnamed") -> BlobReference:
        """Like `NextBlob`, within the current name scope."""
        return self.NextBlob(ScopedName(prefix))

    def NextName(self, prefix: str | None = None, output_id: int | None = None) -> str:
        """An unused blob name that starts with the net's, so no other net uses it either."""
        if prefix:
            stem, suffix = f"{self}/{prefix}", "" if output_id is None else f":{output_id}"
            if not self.BlobIsDefined(ScopedName(stem + suffix)):
                return stem + suffix
        else:
            stem, suffix = f"{self}_blob", ""
        number = self._next_numbers.get(stem + suffix, 2 if prefix else 0)
        while self.BlobIsDefined(ScopedName(f"{stem}_{number}{suffix}")):
            number += 1
        self._next_numbers[stem + suffix] = number + 1
        return f"{stem}_{number}{suffix}"

    def extend_ops(self, new_ops: Iterable[OperatorDef]) -> None:
        """Appends copies of operators as they are."""
        for op in list(new_ops):
            self._net.op.append(op)
            self._defined_blobs().update(op.output)

    _ExtendOps = extend_ops

    def _add_operator(
        self, op_type: str, /, inputs: Blobs, outputs: Blobs | int | None = None, **kwargs: Any
    ) -> Any:
        reads = references(inputs)
        if outputs is None:
            outputs = self.NextName(op_type)
        elif isinstance(outputs, int):
            outputs = [self.NextName(op_type, index) for index in range(outputs)]
        op = CreateOperator(op_type, reads, outputs, **kwargs)
        for blob in reads:
            if not self.BlobIsDefined(blob):
                self.AddExternalInput(blob)
        self._callers[len(self._net.op)] = _caller()
        self.extend_ops([op])
        written = tuple(map(self._reference, op.output))
        return written[0] if len(written) == 1 else written or None

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        if not IsOperator(op_type):
            likely = _doppio.likely_name(op_type, [*_REGISTERED_OPERATORS, *dir(type(self))])
            hint = f"; did you mean {likely}?" if likely else ""
            raise AttributeError(f"doppio has no operator or method `{op_type}`{hint}")
        return functools.partial(self._add_operator, op_type)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *_REGISTERED_OPERATORS})

    def PopulateProtoWithFileName(self) -> None:
        """Names each operator after the line of Python that added it."""
        for position, op in enumerate(self._net.op):
            op.name = self._callers.get(position, op.name)
