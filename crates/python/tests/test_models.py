import numpy as np
import pytest
from helpers import run_model

from doppio import brew, optimizer, workspace
from doppio.cnn import CNNModelHelper
from doppio.model_helper import ExtractPredictorNet, ModelHelper
from doppio.modeling.initializers import Initializer


@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
def test_the_layers_fit_together_and_all_parameters_get_gradients(order):
    model = ModelHelper(arg_scope={"order": order, "use_cudnn": True})
    with brew.arg_scope([brew.conv], pad=1, use_cudnn=True):
        x = brew.conv(model, "x", "conv", 4, 6, 3, group=2, no_bias=True)
    x = brew.prelu(model, brew.spatial_bn(model, x, "bn", 6, is_test=False), "prelu", 6)
    x = brew.concat(model, [brew.lrn(model, x, "lrn", size=3), brew.tanh(model, x, "t")], "both")
    x = brew.instance_norm(model, brew.conv_transpose(model, x, "up", 12, 2, [1, 3]), "in", 2)
    x = brew.spatial_gn(model, brew.average_pool(model, x, "pool", kernel=2), "gn", 2, group=1)
    x = brew.dropout(model, brew.fc(model, x, "fc", 2 * 3 * 5, 7), "drop", is_test=False)
    x, _, _ = brew.layer_norm(model, brew.elementwise_linear(model, x, "linear", 7), "norm", 7)
    model.AddGradientOperators([brew.softmax(model, x, "y")])
    workspace.FeedBlob("x", np.random.default_rng(0).random((4, 4, 4, 4), np.float32))
    run_model(model)
    assert workspace.FetchBlob("y").shape == (4, 7)
    assert model.GetComputedParams() == ["bn_rm", "bn_riv"]
    for param in model.params:
        assert workspace.blobs[model.param_to_grad[param]].shape == workspace.blobs[param].shape


def test_a_transposed_convolution_adds_its_bias_in_spite_of_no_bias():
    model = ModelHelper()
    weights, bias = ("ConstantFill", {"value": 3.0}), ("ConstantFill", {"value": 10.0})
    y = brew.conv_transpose(model, "x", "y", 1, 1, 2, weights, bias, no_bias=True)
    model.AddGradientOperators([y])
    workspace.FeedBlob("x", np.float32([[[[2]]]]))
    run_model(model)
    assert workspace.FetchBlob("y").ravel().tolist() == [16] * 4
    assert workspace.FetchBlob("y_b_grad").tolist() == [4]


def test_the_models_defaults_reach_the_operators():
    model = ModelHelper(arg_scope={"order": "NHWC", "pad": 1})
    brew.conv(model, "x", "padded", 2, 1, 3)
    brew.sub(model, ["x", "means"], "centred", broadcast=1, axis_str="C")
    workspace.FeedBlob("x", np.zeros((1, 2, 2, 2), np.float32))
    workspace.FeedBlob("means", np.float32([1, 2]))
    run_model(model)
    assert workspace.FetchBlob("padded").shape == (1, 2, 2, 1)
    assert workspace.FetchBlob("centred").ravel().tolist() == [-1, -2] * 4


def test_group_normalisation_takes_initializers():
    class Doubled(Initializer):
        def __init__(self, op_type, value):
            super().__init__(op_type, value=2 * value)

    model = ModelHelper()
    brew.spatial_gn(model, "x", "gn", 1, ScaleInitializer=Doubled, group=1)
    workspace.RunNetOnce(model.param_init_net)
    assert workspace.FetchBlob("gn_s").tolist() == [2]


def test_a_test_model_shares_the_weights_and_becomes_a_predictor():
    train, test = CNNModelHelper(), CNNModelHelper(init_params=False)
    for model in (train, test):
        model.SoftmaxWithLoss([model.FC("x", "scores", 2, 3), "label"], ["softmax", "loss"])
    assert (len(train.InitProto().op), len(test.InitProto().op)) == (2, 0)
    net, params = ExtractPredictorNet(test.Proto(), ["x"], ["scores"], renames={"x": "input"})
    assert sorted(params) == ["scores_b", "scores_w"]
    (scores,) = workspace.Predictor(train.param_init_net, net).run({"input": np.ones((1, 2), "f")})
    assert scores.shape == (1, 3)


def test_a_registered_helper_gets_defaults_from_both_scopes():
    def describe(model, size=1, order=None):
        return size, order

    brew.Register(describe)
    with brew.arg_scope(describe, size=2):
        assert brew.describe(ModelHelper()) == (2, "NCHW")
        assert brew.describe(ModelHelper(), 3, order="other") == (3, "other")


def test_branches_and_loops_share_only_the_listed_blobs():
    model, body, test, then, otherwise = (ModelHelper() for _ in range(5))
    model.net.Const([1.0], "x")
    body.net.Scale("x", "x", scale=2.0)
    test.net.LT(["x", test.net.Const([10.0], "limit")], "go")
    brew.loop(model, "go", ["x"], body, test)
    then.net.Copy("x", "y")
    otherwise.net.Negative("x", "y")
    brew.cond(model, "go", ["x", "y"], then, otherwise)
    run_model(model)
    assert workspace.FetchBlob("y").tolist() == [-16]
    assert not workspace.HasBlob("limit")


def first_step(build, sparse):
    """How far one step moves a weight whose gradient is 2."""
    model = ModelHelper()
    w = model.create_param("w", [2, 1], Initializer("ConstantFill", value=1.0), "WEIGHT")
    used = model.Gather([w, model.net.Const([0])], "row") if sparse else w
    model.AddGradientOperators([model.Scale(used, "loss", scale=2.0)])
    build(model)
    run_model(model)
    moved = 1 - workspace.FetchBlob(w).ravel()
    assert moved[1] == (0 if sparse else moved[0])
    return moved[0]


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda m: optimizer.build_sgd(m, 0.1), 0.2),
        (lambda m: optimizer.build_sgd(m, 0.1, momentum=0.5), 0.3),
        (lambda m: optimizer.build_sgd(m, 0.1, momentum=0.5, nesterov=False), 0.2),
        (lambda m: optimizer.build_sgd(m, 0.1, policy="step", stepsize=1, gamma=0.5), 0.1),
        (lambda m: optimizer.build_adagrad(m, 0.1), 0.1),
        (lambda m: optimizer.build_adagrad(m, 0.1, rowWise=True), 0.1),
        (lambda m: optimizer.build_adam(m, 0.1), 0.1 * np.sqrt(1.999) / 1.9),
    ],
)
def test_each_optimizer_takes_its_step(build, expected, sparse):
    assert first_step(build, sparse) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda m: optimizer.build_rms_prop(m, 0.1), 0.2 / np.sqrt(0.4)),
        (lambda m: optimizer.build_adadelta(m, 1.0), 0.02 / np.sqrt(0.2)),
        (lambda m: optimizer.build_sgd(m, 0.1, max_gradient_norm=np.sqrt(2)), 0.1),
        (lambda m: [optimizer.add_weight_decay(m, 3), optimizer.build_sgd(m, 0.1)], 0.5),
        (lambda m: [brew.add_weight_decay(m, 3), optimizer.build_sgd(m, 0.1)], 0.5),
    ],
)
def test_options_for_dense_gradients(build, expected):
    assert first_step(build, sparse=False) == pytest.approx(expected, rel=1e-3)


def test_an_option_that_would_be_ignored_is_refused():
    with pytest.raises(NotImplementedError, match="swa_options"):
        optimizer.AdagradOptimizer(0.1, swa_options={"swa_avg_start_it": 1})
