"""Gradients of `If`, `While` and `Do`.

Their bodies may update blobs in place and run many times, so the values that a gradient needs are
gone by the end of the forward pass. Each such operator on the way to a loss is therefore replaced
by one that computes the same and records those values.

The unit of recording is a block: operators that run straight through. A block is differentiated
in static single assignment form, where every value has a name of its own. It then runs under a
`Do`, which pushes a workspace with copies of the values that the backward operators read. Those
run under a second `Do`, which pops it. A branch has a block for each arm. A loop has one, and its
backward pass repeats until the stack is empty.

The runtime's sweep sees a control operator as a stand-in that lists its blobs, and its gradient as
a placeholder. Once the sweep has settled the gradients' names, the placeholder is expanded. In
between its copies in and out, each blob's gradient lives in one variable, updated block by block.
"""

from __future__ import annotations

import copy
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from doppio.caffe2 import utils
from doppio.caffe2.core import _ssa
from doppio.caffe2.core._gradients import GradientRegistry, GradientSlice
from doppio.caffe2.proto.caffe2_pb2 import NetDef, OperatorDef

Ops = list[OperatorDef]

_PLACEHOLDER = "ControlGradient"
_numbers = itertools.count()


def _new_prefix() -> str:
    return f"_control_{next(_numbers)}/"


def _is_control(op: OperatorDef) -> bool:
    return op.type in ("If", "While", "Do") and op.type not in GradientRegistry.gradient_registry_


def _operator(
    kind: str,
    inputs: Iterable[str],
    outputs: Iterable[str],
    like: OperatorDef | None = None,
    **args: Any,
) -> OperatorDef:
    """An operator on the device of `like`, which no scope affects."""
    op = OperatorDef(type=kind, input=inputs, output=outputs)
    op.arg.extend(utils.MakeArgument(name, value) for name, value in args.items() if value != [])
    if like is not None and like.HasField("device_option"):
        op.device_option.CopyFrom(like.device_option)
    return op


def _body(op: OperatorDef, argument: str) -> Ops:
    """Copies of the operators of a nested net, which keep that net's device."""
    net = copy.deepcopy(next((arg.n for arg in op.arg if arg.name == argument), NetDef()))
    for inner in net.op:
        if net.HasField("device_option") and not inner.HasField("device_option"):
            inner.device_option.CopyFrom(net.device_option)
    return list(net.op)


def _effects(ops: Iterable[OperatorDef]) -> tuple[list[str], list[str]]:
    """The blobs that operators need from outside, and those that they may write."""
    reads: dict[str, None] = {}
    writes: dict[str, None] = {}
    for op in ops:
        parts = [(list(op.input), list(op.output))]
        if op.type in ("If", "While"):
            parts += [_effects(arg.n.op) for arg in op.arg if arg.HasField("n")]
        reads.update({blob: None for inputs, _ in parts for blob in inputs if blob not in writes})
        writes.update({blob: None for _, outputs in parts for blob in outputs})
    return list(reads), list(writes)


def _control(kind: str, condition: str, like: OperatorDef, **bodies: Ops) -> OperatorDef:
    """An `If` or a `While` that declares its blobs, as a parallel net needs."""
    nets = {name: NetDef(name=_new_prefix() + name, op=ops) for name, ops in bodies.items()}
    reads, writes = _effects([_operator(kind, [condition], [], None, **nets)])
    return _operator(kind, reads, writes, like, **nets)


def _do(ops: Ops, reads: Sequence[str], writes: Sequence[str], stack: str) -> OperatorDef:
    """Runs `ops` in a workspace of `stack` that shares `reads` and `writes` with this one."""
    positions = {blob: position for position, blob in enumerate([*reads, *writes])}
    return _operator(
        "Do",
        [*reads, stack],
        [*writes, stack],
        net=NetDef(name=f"{stack}_net", op=ops),
        inner_blobs=list(positions),
        outer_blobs_idx=list(positions.values()),
    )


def _flatten(ops: Iterable[OperatorDef]) -> Ops:
    """Inlines each `Do`, and moves each loop's test to before the loop and the end of its body."""
    flat = []
    for op in ops:
        if op.type == "Do":
            flat += _flatten(_inlined(op))
        elif op.type == "While" and (test := _body(op, "cond_net")):
            body = _body(op, "loop_net") + test
            flat += [*_flatten(test), _control("While", op.input[0], op, loop_net=body)]
        else:
            flat.append(op)
    return flat


def _inlined(do: OperatorDef) -> Ops:
    args = {arg.name: arg for arg in do.arg}
    if "reuse_workspace" in args and args["reuse_workspace"].i:
        raise ValueError("a `Do` with `reuse_workspace` has no gradient")
    net = NetDef(op=_body(do, "net"))
    prefix = _new_prefix()
    names = {blob: prefix + blob for blobs in _effects(net.op) for blob in blobs}
    if "inner_blobs" in args:
        outer = [*do.input[:-1], *do.output[:-1]]
        for inner, position in zip(args["inner_blobs"].strings, args["outer_blobs_idx"].ints):
            names[inner.decode()] = outer[position]
    _ssa.rename_blobs(net, names)
    return list(net.op)


class _Place(NamedTuple):
    """What is known where a control operator runs."""

    stable: frozenset[str]
    """Blobs that stay as they are until the backward pass, and so need no copy."""
    defined: frozenset[str]
    """Blobs that have a value already."""


@dataclass
class _Recording:
    """A control operator's two passes. The backward one updates the variables of gradients."""

    prefix: str = field(default_factory=_new_prefix)
    forward: Ops = field(default_factory=list)
    backward: Ops = field(default_factory=list)
    seeds: list[str] = field(default_factory=list)
    """The blobs whose gradients it takes."""
    results: list[str] = field(default_factory=list)
    """The blobs whose gradients it gives."""

    def variable(self, blob: str) -> str:
        return f"{self.prefix}{blob}_grad"

    def expand(self, placeholder: OperatorDef) -> Ops:
        takes = zip(placeholder.input, map(self.variable, self.seeds))
        gives = zip(map(self.variable, self.results), placeholder.output)
        return [
            *(_operator("Copy", [source], [target], placeholder) for source, target in takes),
            *self.backward,
            *(_operator("Copy", [source], [target], placeholder) for source, target in gives),
        ]


def _sweep(
    ops: Sequence[OperatorDef], targets: Any, controls: Mapping[str, tuple[OperatorDef, _Place]]
) -> tuple[dict[int, Ops], Ops, dict[Any, Any]]:
    """Differentiates `ops`, in which each stand-in is named after its entry in `controls`."""
    recordings: dict[str, _Recording] = {}

    class Registry(GradientRegistry):
        @classmethod
        def GetGradientForOp(
            cls, op: OperatorDef, g_output: Iterable[Any]
        ) -> tuple[Ops, list[Any]]:
            if not _is_control(op):
                return super().GetGradientForOp(op, g_output)
            control, place = controls[op.name]
            recordings[op.name], backward, gradients = _make(op, control, place, list(g_output))
            return backward, gradients

    swept, gradients = Registry.GetBackwardPass(ops, targets)
    backward = []
    for op in swept:
        backward += recordings[op.name].expand(op) if op.type == _PLACEHOLDER else [op]
    return {int(name): found.forward for name, found in recordings.items()}, backward, gradients


def _operands(op: OperatorDef) -> tuple[list[str], list[str]]:
    """A stand-in's inputs and outputs. It reads what it writes, as it may leave that unchanged."""
    reads, writes = _effects([op])
    return list(dict.fromkeys(reads + writes)), writes


def _with_stand_ins(
    ops: Sequence[OperatorDef], place: _Place
) -> tuple[Ops, dict[str, tuple[OperatorDef, _Place]]]:
    """Copies of `ops` for the sweep, and the control operators among them by their position."""
    listed = []
    controls = {}
    defined = set(place.defined)
    for position, op in enumerate(ops):
        reads, writes = _effects([op])
        defined.update(reads)
        if _is_control(op):
            controls[str(position)] = (op, _Place(place.stable, frozenset(defined)))
            listed.append(_operator(op.type, *_operands(op), op))
            listed[-1].name = str(position)
        else:
            listed.append(copy.deepcopy(op))
        defined.update(writes)
    return listed, controls


def _densified(gradient: GradientSlice, blob: str, like: OperatorDef) -> OperatorDef:
    return _operator("SparseToDense", [*map(str, gradient), blob], [f"{blob}_grad_dense"], like)


def _make(
    stand_in: OperatorDef, op: OperatorDef, place: _Place, output_gradients: list[Any]
) -> tuple[_Recording, Ops, list[Any]]:
    """Records `op`, and gives its placeholder and its inputs' gradients as a maker would."""
    inputs, outputs = _operands(op)
    backward = []
    seeds = {}
    for blob, name, gradient in zip(outputs, stand_in.output, output_gradients):
        if isinstance(gradient, GradientSlice):
            backward.append(_densified(gradient, name, op))
            seeds[blob] = backward[-1].output[0]
        elif gradient:
            seeds[blob] = str(gradient)

    recording = _Recording(seeds=list(seeds))
    if op.type == "If":
        _record_branch(recording, op, place)
    elif op.type == "While" and not _body(op, "cond_net"):
        _record_loop(recording, op, place)
    else:
        block = _Block([op], op, place, recording, seeds)
        recording.results = sorted(block.reached & place.defined)
        push, pop = block.finish(recording.results)
        recording.forward.append(push)
        recording.backward.append(pop)

    names = dict(zip(inputs, stand_in.input))
    gradients = {blob: f"{names[blob]}_grad" for blob in recording.results}
    backward.append(_operator(_PLACEHOLDER, seeds.values(), gradients.values(), op))
    backward[-1].name = stand_in.name
    return recording, backward, [gradients.get(blob) for blob in inputs]


class _Block:
    """A body of the operator `owner`, differentiated for the gradients of `seeds` at its end."""

    def __init__(
        self,
        ops: Ops,
        owner: OperatorDef,
        place: _Place,
        recording: _Recording,
        seeds: Collection[str],
    ) -> None:
        self._owner = owner
        self._place = place
        self._recording = recording
        self._seeds = list(seeds)
        self._prefix = _new_prefix()
        self._reads, self._writes = _effects(ops)
        self._ops = _flatten(ops)
        renamed, controls = _with_stand_ins(self._ops, place)
        last = self._rename(renamed)
        targets = {last.get(blob) or self._first(blob): recording.variable(blob) for blob in seeds}
        # Whatever follows the block reads its results, those of a `StopGradient` too.
        renamed.append(OperatorDef(type="Results", input=last.values()))
        self._replaced, self._backward, gradients = _sweep(renamed, targets, controls)
        shared = {*self._reads, *self._writes, *seeds}
        self._gradients = {
            b: gradients[self._first(b)] for b in shared if self._first(b) in gradients
        }
        self.reached = set(self._gradients)
        """The blobs whose values at its start have a gradient."""

    def _first(self, blob: str) -> str:
        """The name of a blob's value at the start."""
        return blob if blob in self._place.stable else f"{self._prefix}{blob}@0"

    def _rename(self, ops: Ops) -> dict[str, str]:
        """Gives every value a name of its own. Returns that of each blob's last value."""
        writers = Counter(blob for op in ops for blob in op.output)
        private = writers.keys() - {*self._reads, *self._writes}
        last: dict[str, str] = {}
        self._written: list[dict[str, str]] = []
        for position, op in enumerate(ops, start=1):
            op.input[:] = [last.get(blob) or self._first(blob) for blob in op.input]
            # A private blob that is written once stays in the pushed workspace as it is.
            kept = {blob for blob in op.output if blob in private and writers[blob] == 1}
            names = {b: b if b in kept else f"{self._prefix}{b}@{position}" for b in op.output}
            op.output[:] = [names[blob] for blob in op.output]
            last.update(names)
            self._written.append(names)
        return last

    def _updates(self, wanted: Sequence[str]) -> Ops:
        """Sets the variable of each wanted gradient, with zeros for one that is not reached."""
        early = []
        late = []
        variables = set(map(self._recording.variable, wanted))
        for blob in wanted:
            variable = self._recording.variable(blob)
            gradient = self._gradients.get(blob)
            if gradient is None:
                shaped = self._first(blob) if blob in self._place.defined else variable
                late.append(_operator("ConstantFill", [shaped], [variable], self._owner, value=0.0))
                continue
            source = str(gradient)
            if isinstance(gradient, GradientSlice):
                early.append(_densified(gradient, self._first(blob), self._owner))
                source = early[-1].output[0]
            elif source == variable:
                continue
            elif source in variables:
                # It is passed on from another blob, whose variable is about to change.
                early.append(_operator("Copy", [source], [f"{variable}_next"], self._owner))
                source = early[-1].output[0]
            late.append(_operator("Copy", [source], [variable], self._owner))
        return early + late

    def finish(self, wanted: Sequence[str]) -> tuple[OperatorDef, OperatorDef]:
        """The `Do` that runs and records it, and the one that gives the `wanted` gradients."""
        backward = self._backward + self._updates(wanted)
        needed = set(_effects(backward)[0])

        def copies(names: Mapping[str, str], like: OperatorDef) -> Ops:
            saved = [(blob, name) for blob, name in names.items() if name in needed - {blob}]
            return [_operator("Copy", [blob], [name], like) for blob, name in saved]

        shared = dict.fromkeys([*self._reads, *self._writes, *wanted])
        used = [blob for blob in shared if self._first(blob) in needed]
        forward = copies({blob: self._first(blob) for blob in used}, self._owner)
        for position, op in enumerate(self._ops):
            forward += self._replaced.get(position, [op]) + copies(self._written[position], op)

        stack = f"{self._prefix}stack"
        self._recording.forward.append(_operator("CreateScope", [], [stack]))
        push = _do(forward, list(dict.fromkeys(self._reads + used)), self._writes, stack)
        variable = self._recording.variable
        reads = [*map(variable, self._seeds), *(b for b in used if b in self._place.stable)]
        pop = _do(backward, reads, list(map(variable, wanted)), stack)
        pop.is_gradient_op = True
        return push, pop


def _record_branch(recording: _Recording, op: OperatorDef, place: _Place) -> None:
    arms = {
        name: _Block(_body(op, name), op, place, recording, recording.seeds)
        for name in ("then_net", "else_net")
    }
    reached = {blob for arm in arms.values() for blob in arm.reached}
    recording.results = sorted(reached & place.defined)
    passes = {name: arm.finish(recording.results) for name, arm in arms.items()}
    taken = f"{recording.prefix}taken"
    recording.forward += [
        _operator("Copy", [op.input[0]], [taken], op),
        _control("If", taken, op, **{name: [push] for name, (push, _) in passes.items()}),
    ]
    recording.backward.append(
        _control("If", taken, op, **{name: [pop] for name, (_, pop) in passes.items()})
    )


def _record_loop(recording: _Recording, op: OperatorDef, place: _Place) -> None:
    # A gradient that one iteration gives is one that the iteration before it takes.
    live = set(recording.seeds)
    while True:
        block = _Block(_body(op, "loop_net"), op, place, recording, sorted(live))
        if block.reached <= live:
            break
        live |= block.reached
    recording.results = sorted(live & place.defined)
    push, pop = block.finish(sorted(live))
    recording.forward.append(_control("While", op.input[0], op, loop_net=[push]))
    for blob in sorted(live.difference(recording.seeds)):
        zeros = _operator("ConstantFill", [blob], [recording.variable(blob)], op, value=0.0)
        recording.forward.append(zeros)
    more = f"{recording.prefix}more"
    test = _operator("HasScope", [push.input[-1]], [more])
    recording.backward += [test, _control("While", more, op, loop_net=[pop, test])]


def backward_pass(
    ops: Sequence[OperatorDef], ys: Any
) -> tuple[dict[int, Ops], Ops, dict[Any, Any]]:
    """Like `GradientRegistry.GetBackwardPass`, with control operators.

    First comes what must replace each of those in the forward pass, by its position.
    """
    if not any(map(_is_control, ops)):
        return {}, *GradientRegistry.GetBackwardPass(ops, ys)
    listed, controls = _with_stand_ins(ops, _Place(frozenset(), frozenset()))
    last_writer = {blob: position for position, op in enumerate(listed) for blob in op.output}
    for name, (op, place) in controls.items():
        stable = frozenset(blob for blob in place.defined if last_writer.get(blob, -1) < int(name))
        controls[name] = (op, place._replace(stable=stable))
    return _sweep(listed, ys, controls)
