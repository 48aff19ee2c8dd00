"""Nets."""

from __future__ import annotations

import copy
import functools
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from doppio.caffe2 import _python_op, utils, workspace
from doppio.caffe2._definitions import name_of, serialized
from doppio.caffe2._observers import Observer
from doppio.caffe2.core import _control_gradients, _ssa
from doppio.caffe2.core._blobs import BlobName, BlobReference
from doppio.caffe2.core._builder import NetBuilder
from doppio.caffe2.core._devices import DeviceOption
from doppio.caffe2.core._gradients import GradientSlice
from doppio.caffe2.proto import caffe2_pb2
from doppio.caffe2.proto.caffe2_pb2 import NetDef, OperatorDef
from doppio.caffe2.scope import NameScope

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from doppio.caffe2.schema import Field

get_net_name = name_of

_FILLS = {
    "int32": "GivenTensorIntFill",
    "int64": "GivenTensorInt64Fill",
    "bool": "GivenTensorBoolFill",
}

Remap = Callable[[OperatorDef, str, Mapping[str, str]], None]


class Net(NetBuilder):
    """A net under construction. Each operator type is a method that appends such an operator.

    `net.FC([x, w, b], "y", axis=1)` takes inputs, outputs and arguments, and returns a reference
    to each output. For `outputs`, a count or nothing makes up the names. An input that the net
    does not define becomes an external input.
    """

    def __init__(self, name_or_proto: str | NetDef, inplace: bool = False) -> None:
        super().__init__(name_or_proto, inplace)
        self._attributes: dict[str, list[Any]] = {}
        self._input_record: Field | None = None
        self._output_record: Field | None = None

    def Const(
        self, array: ArrayLike, blob_out: BlobName | None = None, dtype: DTypeLike | None = None
    ) -> Any:
        """Adds an operator that fills a blob with `array`. Floating point becomes float32."""
        values = np.array(array, dtype)
        fill = _FILLS.get(values.dtype.name, "GivenTensorFill")
        if values.dtype.kind in "SUO":
            fill = "GivenTensorStringFill"
        elif fill == "GivenTensorFill":
            values = values.astype(np.float32)
        return self._add_operator(fill, [], blob_out or 1, shape=values.shape, values=values)

    def LogInfo(self, *msg_or_blobs: str | BlobReference) -> None:
        """Adds operators that print messages and blobs."""
        for item in msg_or_blobs:
            self.Print(item if isinstance(item, BlobReference) else self.Const(item), [])

    def Python(
        self,
        f: Any,
        grad_f: Any = None,
        python_func_type: Callable[[Any], Any] | None = None,
        pass_workspace: bool = False,
        grad_output_indices: Sequence[int] | None = None,
        grad_input_indices: Sequence[int] | None = None,
    ) -> Callable[..., Any]:
        """Returns a method that adds an operator that calls `f(inputs, outputs)`.

        Each operand has `data`, `shape`, `feed(array)` and `reshape(shape)`. `grad_f` gets the
        inputs, the outputs and the outputs' gradients, and fills the inputs' gradients; the two
        lists of indices choose among those gradients. A tuple `(build, args, kwargs)` in place of a
        function is called once for each created operator, and returns the function.
        """
        return functools.partial(
            self._add_operator,
            "Python",
            token=_python_op.register(f, grad_f, python_func_type, pass_workspace),
            grad_output_indices=grad_output_indices,
            grad_input_indices=grad_input_indices,
        )

    def AddGradientOperators(
        self, ys: Iterable[Any] | Mapping[Any, Any], skip: int = 0
    ) -> dict[BlobReference, Any]:
        """Appends the backward pass of all but the first `skip` operators.

        `ys` lists the losses, or maps each to its gradient. Returns each blob's gradient: a blob,
        or a `GradientSlice`. An `If`, `While` or `Do` on the way is rewritten, to record the values
        that its gradient needs.
        """
        forward = self._net.op[skip:]
        recorders, ops, gradients = _control_gradients.backward_pass(forward, ys)
        start = len(self._net.op) - len(forward)
        for position, (first, *others) in sorted(recorders.items(), reverse=True):
            self.Proto().op[start + position].CopyFrom(first)
            for op in reversed(others):
                self.insert_op_at_idx(op, start + position + 1)
        for blob in _ssa.free_blobs(ops)[0]:
            if self._net.external_input and not self.BlobIsDefined(blob):
                self.AddExternalInput(blob)
        if workspace.IsImmediate():
            for op in ops:
                workspace.RunOperatorImmediate(op)
        self.extend_ops(ops)
        return gradients

    def DeduplicateGradientSlices(self, g: GradientSlice, aggregator: str = "sum") -> GradientSlice:
        """Adds operators that merge a sparse gradient's repeated rows, by `sum` or `mean`."""
        merge = getattr(self, f"UnsortedSegment{aggregator.capitalize()}")
        unique, segments = self.Unique([g.indices], 2)
        return GradientSlice(unique, merge([g.values, segments], 1))

    def AddArgument(self, arg_name: str, arg_value: object) -> None:
        """Adds an argument to the net itself."""
        self._net.arg.append(utils.MakeArgument(arg_name, arg_value))

    def add_attribute(self, name: str, obj: object) -> None:
        """Attaches a Python object, which is no part of the definition."""
        self._attributes.setdefault(name, []).append(obj)

    def get_attributes(self, name: str) -> list[Any]:
        """The objects attached under `name`."""
        return self._attributes.get(name, [])

    def set_rand_seed(
        self, seed: int = 100, sequence_seed: bool = True, seed_on_op_def: bool = False
    ) -> None:
        """Seeds every operator: by `seed` and its position or its definition, or else all alike."""
        assert not (sequence_seed and seed_on_op_def), "choose the position or the definition"
        for position, op in enumerate(self._net.op):
            op.device_option.random_seed = seed + position * sequence_seed
            if seed_on_op_def:
                op.device_option.random_seed = zlib.crc32(serialized(op))

    def AddObserver(self, observer_type: str) -> Observer:
        """Attaches a `TimeObserver` or a `RunCountObserver` to the created net, for `RunNet`."""
        if self.Name() not in workspace.Nets():
            raise RuntimeError(f"net `{self}` must be created before it can be observed")
        observer = Observer(observer_type)
        workspace.Workspace.current._observers.setdefault(self.Name(), []).append(observer)
        return observer

    def RemoveObserver(self, observer: Observer) -> None:
        """Detaches an observer."""
        workspace.Workspace.current._observers.get(self.Name(), []).remove(observer)

    def NumObservers(self) -> int:
        """How many observers the created net has."""
        return len(workspace.Workspace.current._observers.get(self.Name(), []))

    def RunAllOnGPU(self, gpu_id: int = 0, use_cudnn: bool = False) -> None:
        """Places the operators that name no device on a GPU."""
        nested = [arg.n for op in self._net.op for arg in op.arg if arg.HasField("n")]
        for net in (self._net, *nested):
            net.device_option.CopyFrom(DeviceOption(caffe2_pb2.CUDA, gpu_id))

    def RunAllOnIDEEP(self) -> None:
        """Asks for the fastest CPU kernels, which doppio always uses."""
        self._net.device_option.CopyFrom(DeviceOption(caffe2_pb2.IDEEP))

    RunAllOnMKL = RunAllOnIDEEP

    def UsesBlob(self, blob: object) -> bool:
        """Whether `blob` is an external input, or some operator reads it."""
        return self.is_external_input(blob) or any(str(blob) in op.input for op in self._net.op)

    def UsedBlobNames(self) -> set[str]:
        """Every blob that the net mentions."""
        return {*_ssa.get_ssa(self._net)[1], *self._net.external_output}

    def AppendNet(self, net: Net, device_option: caffe2_pb2.DeviceOption | None = None) -> Net:
        """Appends the operators, inputs and outputs of another net."""
        other = copy.deepcopy(net.Proto())
        for blob in other.external_input:
            if not self.BlobIsDefined(blob):
                self.AddExternalInput(blob)
        outputs = self._net.external_output
        outputs.extend([blob for blob in other.external_output if blob not in outputs])
        if device_option is not None:
            for op in other.op:
                op.device_option.CopyFrom(device_option)
        self.extend_ops(other.op)
        return self

    def _absorb(self, net: Net) -> None:
        """Like `AppendNet`, and also takes over the objects that are attached to that net."""
        self.AppendNet(net)
        for name, values in net._attributes.items():
            self._attributes.setdefault(name, []).extend(values)

    def Clone(
        self,
        name: str,
        blob_remap: Mapping[Any, Any] | None = None,
        op_id_mask: Iterable[int] | None = None,
        remap_funcs: Mapping[str, Remap] | None = None,
        keep_schema: bool = True,
        update_external_list: bool = False,
    ) -> Net:
        """A copy with blobs renamed, of the operators at the positions in `op_id_mask`.

        `remap_funcs[op.type](op, prefix, blob_remap)` may edit each copied operator.
        `update_external_list` works the external inputs and outputs out anew.
        """
        names = {name_of(old): name_of(new) for old, new in (blob_remap or {}).items()}
        proto = copy.deepcopy(self._net)
        proto.name = name
        if op_id_mask is not None:
            del proto.op[:]
            proto.op.extend(self._net.op[position] for position in op_id_mask)
        _ssa.rename_blobs(proto, names)
        for op in proto.op:
            if remap_funcs and op.type in remap_funcs:
                remap_funcs[op.type](op, name and f"{name}/", names)
        if update_external_list:
            inputs, outputs = _ssa.free_blobs(proto.op)
            proto.external_input[:] = inputs
            proto.external_output[:] = outputs

        clone = Net(proto, inplace=True)
        clone._attributes = {key: list(values) for key, values in self._attributes.items()}
        if keep_schema:
            clone._input_record, clone._output_record = (
                None if record is None else record._renamed(names)
                for record in (self._input_record, self._output_record)
            )
        return clone

    def ClonePartial(
        self,
        name: str,
        inputs: Mapping[Any, Any] | Iterable[Any],
        outputs: Sequence[Any],
        remap_funcs: Mapping[str, Remap] | None = None,
    ) -> tuple[Net, list[BlobReference]]:
        """The part that computes `outputs` from `inputs`, and its outputs.

        `inputs` may map each to a new name. The blobs that the part writes get `name/` as a prefix.
        """
        if not isinstance(inputs, Mapping):
            inputs = dict(item if isinstance(item, tuple) else (item, item) for item in inputs)
        given = {name_of(old): name_of(new) for old, new in inputs.items()}
        results = [str(self.GetBlobRef(blob)) for blob in outputs]
        ssa, versions = _ssa.get_ssa(self._net, dict.fromkeys(given, 0))
        kept = _ssa.get_op_ids_in_path(ssa, versions, given, results)
        upstream = _ssa.get_op_ids_in_path(ssa, versions, [], given)
        assert set(kept).isdisjoint(upstream), "the outputs need an operator that makes an input"

        shared = sorted(_ssa.get_undefined_blobs([ssa[position] for position in kept]) - {*given})
        names = {blob: f"{name}/{blob}" if name else blob for blob in versions.keys() - shared}
        names.update(given)
        part = self.Clone(name, names, kept, remap_funcs)
        part.Proto().external_input[:] = [*given.values(), *shared]
        part.Proto().external_output[:] = [names.get(blob, blob) for blob in results]
        return part, part.external_outputs

    def insert_op_at_idx(self, op: OperatorDef, op_idx: int) -> None:
        """Inserts a copy of an operator before the one at `op_idx`."""
        self.Proto().op.insert(op_idx, op)
        self._callers = {at + (at >= op_idx): caller for at, caller in self._callers.items()}

    def reroute_tensor(
        self, tensor: object, new_producer: OperatorDef, can_modify: Sequence[OperatorDef] = ()
    ) -> int:
        """Inserts `new_producer` after its inputs' writers, and has others use its first output.

        That output replaces `tensor` in the external outputs and in the inputs of `can_modify`.
        Returns how many operators changed.
        """
        ops, reads = self._net.op, set(new_producer.input)
        ready = max((at + 1 for at, op in enumerate(ops) if reads & {*op.output}), default=0)
        readers = [op.input for op in ops if op in can_modify]
        for blobs in [self._net.external_output, *readers]:
            blobs[:] = [new_producer.output[0] if b == tensor else b for b in blobs]
        self.insert_op_at_idx(new_producer, ready)
        return len(readers)

    def input_record(self) -> Field | None:
        """The record that `set_input_record` set."""
        return self._input_record

    def output_record(self) -> Field | None:
        """The record that `set_output_record` set."""
        return self._output_record

    def set_input_record(self, input_record: Field) -> Field:
        """Declares the blobs of a record as inputs, first naming them if it has none."""
        if not input_record.has_blobs():
            with NameScope(self.Name()):
                input_record = input_record._with_new_blobs(self)
        for blob in input_record.field_blobs():
            if not self.is_external_input(blob):
                self.AddExternalInput(blob)
        self._input_record = input_record
        return input_record

    def set_output_record(self, record: Field) -> None:
        """Declares the blobs of a record as outputs."""
        self.AddExternalOutput(*(b for b in record.field_blobs() if b not in self.external_outputs))
        self._output_record = record

    def recover_input_record_by_prefix(self, prefix: str) -> None:
        """Makes the input record of the external inputs whose names are `prefix` and a path."""
        if record := _record_of(self.external_inputs, prefix):
            self.set_input_record(record)

    def recover_output_record_by_prefix(self, prefix: str) -> None:
        """Makes the output record of the external outputs whose names are `prefix` and a path."""
        if record := _record_of(self.external_outputs, prefix):
            self.set_output_record(record)

    def AppendOutputRecordField(self, field_name: str, record: Field) -> None:
        """Adds a field to the output record."""
        # That module imports this one.
        from doppio.caffe2.schema import Struct

        earlier: Any = self._output_record or Struct()
        self.set_output_record(earlier + Struct((field_name, record)))


def _record_of(blobs: Iterable[BlobReference], prefix: str) -> Field:
    # That module imports this one.
    from doppio.caffe2.schema import from_column_list

    found = [blob for blob in blobs if str(blob).startswith(prefix)]
    return from_column_list([str(blob).removeprefix(prefix) for blob in found], col_blobs=found)


def clone_and_bind_net(
    net: Net,
    name: str,
    prefix: str,
    blob_remap: Mapping[Any, Any] | None = None,
    inputs: Field | None = None,
    keep_schema: bool = True,
) -> tuple[Net, dict[str, str]]:
    """A copy in which the blobs that the net writes have a prefix, and the new name of each blob.

    `blob_remap` chooses other names. The blobs of `inputs` replace those of the input record.
    """
    ssa, versions = _ssa.get_ssa(net)
    outside = _ssa.get_undefined_blobs(ssa)
    names = {blob: blob if blob in outside else prefix + blob for blob in versions}
    names.update({name_of(old): name_of(new) for old, new in (blob_remap or {}).items()})
    if inputs is not None:
        record = net.input_record()
        given = dict(zip(inputs.field_names(), inputs.field_blobs()))
        if record is None or not given.keys() >= {*record.field_names()}:
            raise ValueError(f"`inputs` must have every field of the input record of net `{net}`")
        for field, blob in zip(record.field_names(), record.field_blobs()):
            names[name_of(blob)] = name_of(given[field])
    return net.Clone(name, names, keep_schema=keep_schema), names
