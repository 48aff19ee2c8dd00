import numpy as np
import pytest
from hypothesis import given, settings

from doppio import core, model_helper, workspace
from doppio import hypothesis_test_util as hu
from doppio.gradient_checker import GradientChecker

X = np.array([[0.5, -1.0], [2.0, 0.25]], np.float32)


def gradient_of_x(net, losses):
    gradient = net.AddGradientOperators(losses)["x"]
    workspace.FeedBlob("x", X)
    workspace.RunNetOnce(net)
    return workspace.FetchBlob(gradient)


def square(inputs, outputs):
    outputs[0].feed(inputs[0].data ** 2)


def square_gradient(inputs, outputs):
    x, _, dy = inputs
    outputs[0].reshape(x.shape)
    outputs[0].data[...] = 2 * x.data * dy.data


def test_a_shared_gradient_survives_operators_that_work_in_place():
    net = core.Net("residual")
    shortcut = net.Mul(["x", "x"], "shortcut")
    branch = net.Negative(net.Scale("x", "y", scale=3.0), "y")
    net.Sum([branch, shortcut], "y")
    np.testing.assert_allclose(gradient_of_x(net, ["y"]), 2 * X - 3)


def test_a_gradient_lost_to_an_in_place_operator_is_an_error_only_if_it_is_wanted():
    net = core.Net("masked")
    net.Mul(["x", net.Const(X, "mask")], "x")
    assert gradient_of_x(net, ["x"]).tolist() == X.tolist()

    model = model_helper.ModelHelper("scaled")
    model.params.append(model.param_init_net.ConstantFill([], "w", shape=[2, 2]))
    model.net.Mul(["x", "w"], "x")
    with pytest.raises(RuntimeError, match=r"`w` needs an input that operator 0 \(Mul\)"):
        model.AddGradientOperators(["x"])


def test_dense_and_sparse_uses_add_up():
    net = core.Net("mixed")
    rows = net.Gather(["x", net.Const([1, 1])], "rows")
    net.Add([rows, "x"], "y")
    assert gradient_of_x(net, ["y"]).tolist() == [[1, 1], [3, 3]]


def test_a_given_gradient_becomes_an_input():
    net = core.Net("given")
    net.Scale("x", "y", scale=2.0)
    workspace.FeedBlob("dy", X)
    np.testing.assert_allclose(gradient_of_x(net, {"y": "dy"}), 2 * X)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda net: net.Summarize("x", "y"), "`Summarize` has no gradient"),
        (lambda net: [net.Sin("x", "y"), net.Relu("x", "x")], r"`x` that operator 1 \(Relu\)"),
        (lambda net: net.MatMul(["y", "w"], "y"), "needs input `y`, which it overwrites"),
    ],
)
def test_what_cannot_be_differentiated_is_named(build, message):
    net = core.Net("refused")
    build(net)
    with pytest.raises(RuntimeError, match=message):
        net.AddGradientOperators(["y"])


def test_a_maker_from_python_replaces_the_runtimes(monkeypatch):
    monkeypatch.setattr(core.GradientRegistry, "gradient_registry_", {})

    @core.GradientRegistry.RegisterGradient("Sign")
    def straight_through(op, output_gradients):
        return core.CreateOperator("Copy", output_gradients, "through"), ["through"]

    net = core.Net("binary")
    net.Scale(net.Sign("x", "signs"), "y", scale=3.0)
    assert (gradient_of_x(net, ["y"]) == 3).all()


@pytest.mark.parametrize("net_type", ["simple", "dag"])
def test_python_operators_have_gradients(net_type):
    net = core.Net("python")
    net.Proto().type = net_type
    net.Add([net.Python(square, square_gradient)("x", name) for name in "ab"], "y")
    np.testing.assert_allclose(gradient_of_x(net, ["y"]), 4 * X)


def test_a_python_operator_may_use_its_workspace_and_raise():
    def fail(inputs, outputs, ws):
        raise KeyError(ws.fetch_blob("x").size)

    workspace.FeedBlob("x", X)
    with pytest.raises(KeyError, match="4"):
        workspace.RunOperatorOnce(core.CreatePythonOperator(fail, "x", "x", pass_workspace=True))
    with pytest.raises(RuntimeError, match="not registered in this process"):
        workspace.RunOperatorOnce(core.CreateOperator("Python", [], [], token="foreign"))


def test_the_checker_notices_a_wrong_gradient():
    wrong = core.CreatePythonOperator(square, "x", "y", lambda i, o: o[0].feed(i[2].data))
    assert not GradientChecker(0.01, 0.01).CheckSimple(wrong, [X], 0, [0])[0]


class TestOperatorAssertions(hu.HypothesisTestCase):
    @settings(max_examples=10, deadline=None, derandomize=True, database=None)
    @given(x=hu.tensor(max_dim=2), **hu.gcs)
    def test_they_accept_only_the_right_reference(self, x, gc, dc):
        op = core.CreateOperator("Tanh", "x", "y")
        self.assertReferenceChecks(gc, op, [x], lambda x: [np.tanh(x)])
        self.assertDeviceChecks(dc * 2, op, [x], [0])
        self.assertGradientChecks(gc, op, [x], 0, [0])
        with self.assertRaises(AssertionError):
            self.assertReferenceChecks(gc, op, [x], lambda x: [x + 1])
