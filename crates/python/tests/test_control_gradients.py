"""Gradients of `If`, `While` and `Do`, against central differences."""

import numpy as np
import pytest

from doppio import core, workspace
from doppio.net_builder import NetBuilder, ops

VALUES = {"x": [0.5, -0.8, 0.3], "w": [0.9, 1.2, -0.7], "y": [0.4, 0.1, -0.6]}


def repeat(times, body):
    count = ops.Const(0)
    with ops.WhileNet():
        with ops.Condition():
            ops.LT([count, ops.Const(times)])
        ops.Add([count, ops.Const(1)], count)
        body(count)


def both_arms(n):
    with ops.IfNet(ops.Const(n > 1)):
        ops.Mul(["x", "w"], "y")
    with ops.Else():
        ops.Sin("x", "y")


def one_arm_that_clears_its_own_condition(n):
    flag = ops.Const(n > 1)
    with ops.IfNet(flag):
        ops.Mul([ops.Sin("x"), "w"], "y")
        ops.Const(False, flag)


def in_place_loop(n):
    repeat(n, lambda _: ops.Tanh(ops.Mul([ops.Add(["y", "x"]), "w"]), "y"))


def swapping_loop(n):
    def body(_):
        old = ops.Copy("x")
        ops.Add(["y", "w"], "x")
        ops.Copy(old, "y")

    repeat(n, body)


def loop_whose_last_iteration_counts(n):
    def body(_):
        ops.Sin("x", "y")
        ops.Mul([ops.Copy("x"), "w"], "x")

    repeat(n, body)


def branch_and_loop_in_a_loop(n):
    def body(count):
        with ops.IfNet(ops.EQ([count, ops.Const(2)])):
            in_place_loop(2)
        with ops.Else():
            ops.Sin(ops.Mul(["x", "y"]), "x")
        ops.Add(["y", "x"], "y")

    repeat(n, body)


def weight_used_around_a_loop(n):
    ops.Mul([ops.Copy("x"), "w"], "h")
    repeat(n, lambda _: ops.Sin(ops.Add([ops.Mul(["h", "w"]), "y"]), "h"))
    ops.Mul(["h", "w"], "y")


def sparse_loop(n):
    ops.Negative("y", "h")
    rows = ops.Const(np.array([2, 0, 2], np.int32))
    repeat(n, lambda _: ops.Mul([ops.Gather(["w", rows]), ops.Add(["y", "x"])], "h"))
    ops.Gather(["h", ops.Const(np.array([1, 1, 0], np.int32))], "y")


def bare_branch(n):
    then = core.Net("then")
    then.Mul([then.Cos("x"), "w"], "y")
    ops.net().If([ops.Const(n > 1)], [], then_net=then.Proto())


def renaming_do(n):
    body = core.Net("body")
    body.Mul([body.Sin("a", "x"), "b"], "c")
    stack = ops.CreateScope([])
    ops.Do(
        ["x", "w", stack],
        ["y", stack],
        net=body.Proto(),
        inner_blobs=["a", "b", "c"],
        outer_blobs_idx=[0, 1, 2],
    )


def build(program, n):
    with NetBuilder(_use_control_ops=True) as builder:
        for name in VALUES:
            ops.Copy(f"{name}0", name)
        program(n)
        ops.SumElements(ops.Sqr("y"), "loss")
    return builder.get()[0]


def loss_of(net, **changed):
    for name, value in {**VALUES, **changed}.items():
        workspace.FeedBlob(f"{name}0", np.array(value, np.float32))
    if net.Name() not in workspace.Nets():
        workspace.CreateNet(net)
    workspace.RunNet(net)
    return float(workspace.FetchBlob("loss"))


@pytest.mark.parametrize("net_type", ["simple", "dag"])
@pytest.mark.parametrize("n", [0, 3])
@pytest.mark.parametrize(
    "program",
    [
        both_arms,
        one_arm_that_clears_its_own_condition,
        in_place_loop,
        swapping_loop,
        loop_whose_last_iteration_counts,
        branch_and_loop_in_a_loop,
        weight_used_around_a_loop,
        sparse_loop,
        bare_branch,
        renaming_do,
    ],
)
def test_gradients_match_differences(program, n, net_type):
    plain = build(program, n)
    expected = {
        name: [
            (loss_of(plain, **{name: value + step}) - loss_of(plain, **{name: value - step})) / 4e-3
            for step in 2e-3 * np.eye(3)
        ]
        for name, value in VALUES.items()
    }
    net = build(program, n)
    gradients = net.AddGradientOperators(["loss"])
    net.Proto().type = net_type
    # The first run leaves workspaces behind, whose values the second must not see.
    loss_of(net, x=[1, 2, 3], w=[0.1, 0.2, 0.3])
    assert loss_of(net) == loss_of(plain)
    for name, slopes in expected.items():
        found = workspace.FetchBlob(gradients[f"{name}0"]) if f"{name}0" in gradients else 0
        np.testing.assert_allclose(found, slopes, atol=2e-3, err_msg=name)


def test_a_loop_may_run_a_different_number_of_times_in_each_run():
    with NetBuilder(initial_scope=["x"], _use_control_ops=True) as builder:
        ops.Copy("x", "y")
        with ops.WhileNet():
            with ops.Condition():
                ops.LT(["y", ops.Const(100.0)])
            ops.Mul([ops.Copy("y"), "x"], "y")
    (net,) = builder.get()
    gradient = net.AddGradientOperators(["y"])["x"]
    workspace.CreateNet(net, input_blobs=["x"])
    for x, power in [(5, 3), (2, 7), (200, 1), (11, 2)]:
        workspace.FeedBlob("x", np.float32(x))
        workspace.RunNet(net)
        assert workspace.FetchBlob(gradient) == power * x ** (power - 1)


def test_a_branch_that_no_loss_depends_on_is_left_alone():
    net = build(both_arms, 0)
    net.Sqr("x", "other")
    forward = [op.SerializeToString() for op in net.Proto().op]
    net.AddGradientOperators(["other"])
    assert [op.SerializeToString() for op in net.Proto().op[: len(forward)]] == forward
