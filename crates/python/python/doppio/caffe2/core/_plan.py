"""Plans and their steps."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from doppio.caffe2._definitions import name_of
from doppio.caffe2.core._blobs import ScopedName
from doppio.caffe2.core._builder import UniqueNames
from doppio.caffe2.core._net import Net
from doppio.caffe2.proto import caffe2_pb2

_step_names = UniqueNames()


class _HoldsNets:
    def __init__(self) -> None:
        self._nets: dict[str, Net] = {}

    def _hold(self, net: Net) -> bool:
        """Remembers a net, and says whether it is new."""
        is_new = net.Name() not in self._nets
        if self._nets.setdefault(net.Name(), net) is not net:
            raise ValueError(f"two different nets are called `{net}`")
        return is_new

    def Nets(self) -> list[Net]:
        """The nets that it runs, at any depth."""
        return list(self._nets.values())

    def get_net(self, name: str) -> Net:
        """The net called `name`."""
        return self._nets[name]

    def get_all_attributes(self, name: str) -> list[Any]:
        """The objects attached to its nets under `name`."""
        return [value for net in self.Nets() for value in net.get_attributes(name)]


class ExecutionStep(_HoldsNets):
    """Runs either nets or substeps, repeatedly. It is fixed once a plan or another step has it."""

    def __init__(
        self, name: str | None, nets: Net | Iterable[Net] | None = None, num_iter: int | None = None
    ) -> None:
        super().__init__()
        name = name or _step_names.take("step")
        self._step = caffe2_pb2.ExecutionStep(name=name, num_iter=num_iter)
        self._substeps: list[ExecutionStep] = []
        self._is_used = False
        listed: Iterable[Net] = [nets] if isinstance(nets, Net) else nets or []
        for net in listed:
            self.AddNet(net)

    def Name(self) -> str:
        """The name that errors and progress show."""
        return self._step.name

    __str__ = Name

    def Proto(self) -> caffe2_pb2.ExecutionStep:
        """The definition itself."""
        return self._step

    def _editable(self) -> caffe2_pb2.ExecutionStep:
        assert not self._is_used, f"step `{self}` is already part of a plan or another step"
        return self._step

    def _use(self) -> bool:
        """Fixes the step, and says whether it does anything."""
        self._is_used = True
        return self.HasNets() or self.HasSubsteps()

    def _as_plan(self) -> Plan:
        return Plan(self)

    def HasNets(self) -> bool:
        """Whether it runs nets itself."""
        return bool(self._step.network)

    def HasSubsteps(self) -> bool:
        """Whether it runs other steps."""
        return bool(self._step.substep)

    def Substeps(self) -> list[ExecutionStep]:
        """The steps that it runs."""
        return self._substeps

    def _parts(self) -> list[Any]:
        """The substeps or the nets that it runs itself."""
        return [*self.Substeps(), *map(self.get_net, self._step.network)]

    def AddNet(self, net: Net) -> ExecutionStep:
        """Appends a net to run."""
        assert not self.HasSubsteps(), f"step `{self}` has substeps, so it cannot have nets"
        self._editable().network.append(net.Name())
        self._hold(net)
        return self

    def AddSubstep(self, substep: ExecutionStep) -> ExecutionStep:
        """Appends a step to run."""
        assert not self.HasNets(), f"step `{self}` has nets, so it cannot have substeps"
        if substep._use():
            self._editable().substep.append(substep.Proto())
            self._substeps.append(substep)
            for net in substep.Nets():
                self._hold(net)
        return self

    def SetIter(self, num_iter: int) -> None:
        """Repeats it this many times."""
        self._editable().num_iter = num_iter

    def SetShouldStopBlob(self, should_stop_blob: object) -> None:
        """Repeats it until this blob is true."""
        self._editable().should_stop_blob = name_of(should_stop_blob)

    def SetOnlyOnce(self, only_once: bool) -> None:
        """With a stop blob, runs at most one iteration."""
        self._editable().only_once = only_once

    def SetConcurrentSubsteps(self, concurrent_substeps: bool) -> None:
        """Runs each substep on a thread of its own."""
        self._editable().concurrent_substeps = concurrent_substeps

    def SetNumConcurrentInstances(self, num_concurrent_instances: int) -> None:
        """Runs this many copies of each substep at once."""
        self._editable().num_concurrent_instances = num_concurrent_instances

    def SetCreateWorkspace(self, create_workspace: bool) -> None:
        """Runs it in a fresh child workspace."""
        self._editable().create_workspace = create_workspace

    def RunEveryMillis(self, interval: int) -> None:
        """Makes it a reporter, which runs in the background while its parent does."""
        self._editable().run_every_ms = interval

    def SetReportNet(self, report_net: Net, report_interval: int) -> None:
        """Runs a net every `report_interval` seconds while the step runs."""
        self._editable().report_net = report_net.Name()
        self._step.report_interval = report_interval
        self._hold(report_net)

    @classmethod
    def create_from_proto(
        cls,
        step_proto: caffe2_pb2.ExecutionStep,
        net_obj_dict: dict[str, Net],
        net_proto_dict: Mapping[str, caffe2_pb2.NetDef],
    ) -> ExecutionStep:
        """A step from its definition. Nets that `net_obj_dict` lacks are made and added to it."""

        def net(name: str) -> Net:
            if name not in net_obj_dict:
                net_obj_dict[name] = Net(net_proto_dict[name])
                net_obj_dict[name].Proto().name = name
            return net_obj_dict[name]

        step = cls(step_proto.name, map(net, step_proto.network))
        for substep in step_proto.substep:
            step.AddSubstep(cls.create_from_proto(substep, net_obj_dict, net_proto_dict))
        if step_proto.report_net:
            step.SetReportNet(net(step_proto.report_net), step_proto.report_interval)
        step._step.CopyFrom(step_proto)
        return step


def add_nets_in_order(step: ExecutionStep, net_list: list[str]) -> None:
    """Appends the names that are new to the list, of the nets that a step runs."""
    net_list += [net.Name() for net in step.Nets() if net.Name() not in net_list]


class Plan(_HoldsNets):
    """Steps to run in order, and copies of their nets as they were when the step was added."""

    def __init__(self, name_or_step: str | ExecutionStep) -> None:
        super().__init__()
        self._plan = caffe2_pb2.PlanDef(name=str(name_or_step))
        self._steps: list[ExecutionStep] = []
        if isinstance(name_or_step, ExecutionStep):
            self.AddStep(name_or_step)

    def __str__(self) -> str:
        return self._plan.name

    def Proto(self) -> caffe2_pb2.PlanDef:
        """The definition itself."""
        return self._plan

    def Steps(self) -> list[ExecutionStep]:
        """The top-level steps."""
        return self._steps

    def AddNets(self, nets: Iterable[Net]) -> None:
        """Adds nets that steps can name."""
        self._plan.network.extend(net.Proto() for net in nets if self._hold(net))

    def AddStep(self, step: ExecutionStep) -> None:
        """Appends a step, with its nets."""
        if step._use():
            self.AddNets(step.Nets())
            self._plan.execution_step.append(step.Proto())
            self._steps.append(step)

    @classmethod
    def create_from_proto(cls, plan_proto: caffe2_pb2.PlanDef) -> Plan:
        """A plan that can be extended, from a definition. Its nets keep their names."""
        definitions = {net.name: net for net in plan_proto.network}
        nets: dict[str, Net] = {}
        plan = cls(plan_proto.name)
        for step in plan_proto.execution_step:
            plan.AddStep(ExecutionStep.create_from_proto(step, nets, definitions))
        return plan


def execution_step(
    default_name: str | None,
    steps_or_nets: Any,
    num_iter: int | None = None,
    report_net: Net | None = None,
    report_interval: int | None = None,
    concurrent_substeps: bool | None = None,
    should_stop_blob: object = None,
    only_once: bool | None = None,
    num_concurrent_instances: int | None = None,
    create_workspace: bool = False,
    run_every_ms: int | None = None,
) -> ExecutionStep:
    """A step that runs a net, a step, or a list of those. Keywords match the step's setters."""
    assert should_stop_blob is None or num_iter is None, "give a stop blob or a count, not both"
    step = ExecutionStep(default_name)
    if should_stop_blob is None:
        step.SetIter(1 if num_iter is None else num_iter)
    else:
        step.SetShouldStopBlob(should_stop_blob)
    if report_net is not None:
        assert report_interval is not None, "a report net needs a report interval"
        step.SetReportNet(report_net, report_interval)
    settings = caffe2_pb2.ExecutionStep(
        only_once=only_once,
        concurrent_substeps=concurrent_substeps,
        num_concurrent_instances=num_concurrent_instances,
        create_workspace=create_workspace or None,
        run_every_ms=run_every_ms or None,
    )
    step.Proto().MergeFrom(settings)

    is_single = isinstance(steps_or_nets, (Net, ExecutionStep))
    parts = [steps_or_nets] if is_single else list(steps_or_nets or [])
    only_nets = all(isinstance(part, Net) for part in parts)
    for part in parts:
        if only_nets:
            step.AddNet(part)
        else:
            step.AddSubstep(to_execution_step(part))
    return step


def scoped_execution_step(name: str | None, *args: Any, **kwargs: Any) -> ExecutionStep:
    """Like `execution_step`, named within the current name scope."""
    return execution_step(name and ScopedName(name), *args, **kwargs)


def to_execution_step(step_or_nets: Any, default_name: str | None = None) -> ExecutionStep:
    """A step as it is, or one that runs the given nets, `NetBuilder` or `TaskGroup` once."""
    if isinstance(step_or_nets, ExecutionStep):
        return step_or_nets
    if hasattr(type(step_or_nets), "_as_step"):
        step: ExecutionStep = step_or_nets._as_step(default_name)
        return step
    return execution_step(default_name, step_or_nets)
