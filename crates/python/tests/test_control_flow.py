"""`context`, `control`, `net_builder`, tasks in a session, and `functional`."""

import threading

import numpy as np
import pytest

from doppio import context, control, core, workspace
from doppio.functional import Functional
from doppio.net_builder import NetBuilder, ops
from doppio.session import LocalSession
from doppio.task import Task, TaskGroup, final_output


def test_a_context_is_the_innermost_of_its_thread():
    class Base(context.Managed):
        pass

    class Derived(Base):
        pass

    seen = []
    with Base() as outer:
        with Derived() as inner:
            assert Base.current() is Derived.current() is inner
            thread = threading.Thread(target=lambda: seen.append(Base.current(required=False)))
            thread.start()
            thread.join()
        assert Base.current() is outer
    assert seen == [None]
    with pytest.raises(AssertionError, match="with Base"):
        Base.current()


def adding(amount):
    net = core.Net("add")
    net.Add(["n", net.Const(amount)], "n")
    return net


def compared(relation, limit):
    net = core.Net("test")
    net.AddExternalOutput(getattr(net, relation)(["n", net.Const(limit)]))
    return net


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (lambda: control.For("s", [adding(1), adding(10)], 3), 33),
        (lambda: control.For("s", adding(1), 0), 0),
        (lambda: control.While("s", compared("LT", 5), adding(2)), 6),
        (lambda: control.While("s", compared("LT", 0), adding(2)), 0),
        (lambda: control.DoWhile("s", compared("LT", 0), adding(2)), 2),
        (lambda: control.Until("s", compared("GE", 5), control.Do("t", adding(2))), 6),
        (
            lambda: control.For(
                "s", control.DoUntil("t", compared("GE", 0), [adding(1), adding(2)]), 2
            ),
            6,
        ),
        (lambda: control.If("s", compared("EQ", 0), adding(1), adding(10)), 1),
        (lambda: control.IfNot("s", compared("EQ", 0), adding(1), adding(10)), 10),
        (lambda: control.Switch("s", *[(compared("LT", 5), adding(3)) for _ in range(3)]), 6),
        (
            lambda: control.While(
                "s",
                control.MergeConditionNets("m", [compared("LT", 9), compared("NE", 4)], "And"),
                adding(2),
            ),
            4,
        ),
    ],
)
def test_control_steps(step, expected):
    workspace.FeedBlob("n", np.array(0, np.int64))
    workspace.RunPlan(step())
    assert workspace.FetchBlob("n") == expected


def test_blocks_nest_branch_and_stop():
    with NetBuilder() as builder:
        total = ops.Const(0)
        with ops.loop(4) as outer, ops.loop(outer.iter()) as inner:
            with ops.If(ops.EQ([inner.iter(), ops.Const(0)])) as first:
                ops.Add([total, ops.Const(1)], total)
            with first.Elif(ops.LE([inner.iter(), ops.Const(1)])) as second:
                ops.Add([total, ops.Const(10)], total)
            with second.Else():
                ops.Add([total, ops.Const(100)], total)
        with ops.stop_guard() as guard:
            ops.stop()
            ops.Const(-1, total)
    workspace.RunPlan(core.to_execution_step(builder))
    assert workspace.FetchBlobs([total, guard.has_stopped()]) == [123, True]


def test_misplaced_blocks_are_refused():
    with NetBuilder():
        with pytest.raises(ValueError, match="never end"), ops.loop():
            ops.Const(1)
        with pytest.raises(ValueError, match="straight after"):
            ops.Else()
        with pytest.raises(ValueError, match="cannot see"), ops.IfNet(ops.Const(True)):
            ops.Relu("unknown")


def test_a_session_runs_setup_and_instances_and_keeps_only_outputs():
    with TaskGroup() as group, Task(num_instances=3):
        with ops.local_init():
            counter = ops.CreateCounter([])
        with ops.task_instance_init():
            times = ops.Const(4)
        with ops.loop(times):
            ops.CountUp(counter)
        with ops.task_exit():
            total = final_output(ops.RetrieveCount(counter))
        with ops.local_reporter(interval_ms=60_000):
            reported = final_output(ops.RetrieveCount(counter))
    LocalSession().run(group)
    assert total.fetch() == reported.fetch() == 12
    assert len(workspace.Blobs()) == 2


def test_operators_as_functions():
    x = np.array([[-1, 2]], np.float32)
    assert Functional.Relu(x)["output_0"].tolist() == [[0, 2]]
    joined, sizes = Functional.Concat(x, x, axis=0)
    assert (joined.shape, sizes.tolist()) == ((2, 2), [1, 1])
    assert [part.item() for part in Functional.Split(x, num_output=2)] == [-1, 2]
    (updated,) = Functional.ScatterAssign(x[0], np.array([1]), np.array([7], np.float32))
    assert updated.tolist() == [-1, 7]
    with pytest.raises(ValueError, match="num_output"):
        Functional.Split(x)
    with pytest.raises(ValueError, match="input"):
        Functional.Relu(x, x)
    assert workspace.Blobs() == []
