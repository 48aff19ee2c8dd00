"""Composed optimizers, regularizers and net modifiers.

The numbers in the tables are those of Caffe2 (from PyTorch 1.10.2).
"""

import numpy as np
import pytest

from doppio import brew, core, model_helper, optimizer, regularizer, workspace
from doppio.modeling.compute_histogram_for_blobs import ComputeHistogramForBlobs
from doppio.modeling.compute_norm_for_blobs import ComputeNormForBlobs
from doppio.modeling.compute_statistics_for_blobs import ComputeStatisticsForBlobs
from doppio.modeling.get_entry_from_blobs import GetEntryFromBlobs
from doppio.modeling.gradient_clipping import GradientClipping
from doppio.modeling.initializers import Initializer, PseudoFP16Initializer
from doppio.modeling.parameter_sharing import ParameterSharing
from doppio.optimizer_context import UseOptimizer

W = core.BlobReference("w")
MATRIX = np.float32([[1, -2], [0.5, 3], [-1, 2.5]])


def run(init, net, times=1):
    workspace.RunNetOnce(init)
    workspace.CreateNet(net)
    workspace.RunNet(net, times)


def bowl(is_sparse=False, values=(1.0, -2.0, 0.5, 3.0, -1.0, 2.0)):
    """A model whose loss is the sum of the squares of `w`, or of its rows 2 and 0."""
    model = model_helper.ModelHelper()
    x = model.create_param("w", [3, 2], Initializer("GivenTensorFill", values=values))
    if is_sparse:
        x = model.net.Gather([x, model.param_init_net.Const(np.int32([2, 0]))])
    model.AddGradientOperators([model.net.SumElements(model.net.Sqr(x))])
    return model


@pytest.mark.parametrize(
    ("rule", "options", "is_sparse", "first_row"),
    [
        (
            "yellowfin",
            {"base_learning_rate": 0.1, "beta": 0.8, "curv_win_width": 2},
            False,
            [0.53373, -1.06746],
        ),
        (
            "yellowfin",
            {"base_learning_rate": 0.1, "mu": 0.3, "beta": 0.8, "zero_debias": False},
            False,
            [0.39852, -0.79705],
        ),
        (
            "sgd",
            {"base_learning_rate": 0.1, "momentum": 0.5, "lars": 0.5},
            False,
            [0.63627, -1.27254],
        ),
        ("adagrad", {"base_learning_rate": 0.1, "lars": 0.5}, False, [0.90998, -1.90929]),
        ("wngrad", {"base_learning_rate": 1.0, "moment_init": 5.0}, False, [0.49143, -0.98287]),
        ("wngrad", {"base_learning_rate": 1.0, "moment_init": 5.0}, True, [0.43572, -0.87144]),
        ("storm", {"base_learning_rate": 0.1}, False, [0.99903, -1.99805]),
        ("storm", {"base_learning_rate": 0.1}, True, [0.99813, -1.99626]),
        (
            "decay_adagrad",
            {"base_learning_rate": 0.1, "beta1": 0.5, "weight_decay": 0.1},
            False,
            [0.80048, -1.76626],
        ),
        (
            "decay_adagrad",
            {"base_learning_rate": 0.1, "beta1": 0.5, "weight_decay": 0.1},
            True,
            [0.78881, -1.78021],
        ),
        (
            "ftrl",
            {"engine": "", "alpha": 0.5, "beta": 0.1, "lambda1": 0.3, "lambda2": 0.2},
            False,
            [0.12882, -0.91734],
        ),
        (
            "ftrl",
            {"engine": "", "alpha": 0.5, "beta": 0.1, "lambda1": 0.3, "lambda2": 0.2},
            True,
            [0.12882, -0.91734],
        ),
        (
            "gftrl",
            {"alpha": 0.5, "beta": 0.1, "lambda1": 0.3, "lambda2": 0.2},
            False,
            [0.12274, -0.93098],
        ),
    ],
)
def test_three_steps_of_a_rule(rule, options, is_sparse, first_row):
    model = bowl(is_sparse)
    getattr(optimizer, f"build_{rule}")(model, **options)
    run(model.param_init_net, model.net, 3)
    np.testing.assert_allclose(workspace.FetchBlob(W)[0], first_row, atol=2e-5)


def test_lars_leaves_zeros_at_rest():
    model = bowl(values=[0.0] * 6)
    optimizer.build_sgd(model, 0.1, lars=0.0)
    run(model.param_init_net, model.net)
    assert not workspace.FetchBlob(W).any()


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (optimizer.MultiPrecisionSgdOptimizer(1e-4), 0.999),
        (optimizer.FP16SgdOptimizer(1e-4, weight_decay=1), 0.998),
    ],
)
def test_steps_too_small_for_float16_add_up(rule, expected):
    init, net = core.Net("init"), core.Net("update")
    info = PseudoFP16Initializer(value=1.0).create_param(W, init, [1])
    info.grad = core.BlobReference("gradient")
    workspace.FeedBlob(info.grad, np.float16([1]))
    rule(net, init, info)
    run(init, net, 10)
    np.testing.assert_array_equal(workspace.FetchBlob(W), np.float16([expected]), strict=True)


@pytest.mark.parametrize(
    ("penalty", "expected"),
    [
        (regularizer.L1Norm(0.1), 1.0),
        (regularizer.LpNorm(0.1, 0.3), 2.6994),
        (regularizer.L0ApproxNorm(0.1, 3.0, 1), 0.05),
        (regularizer.L1NormTrimmed(0.1, 1), 0.25),
        (regularizer.L2Norm(0.1), 2.15),
        (regularizer.ElasticNet(0.1, 0.2), 5.3),
        (regularizer.ElasticNetL1NormTrimmed(0.1, 0.2, 1), 4.55),
        (regularizer.LogBarrier(0.1), 2.0062),
        (regularizer.GroupL1Norm(0.1, [1, 1], 0.5), 0.6102),
    ],
)
def test_a_penalty_has_its_value_and_a_gradient(penalty, expected):
    workspace.FeedBlob(W, MATRIX)
    init, net = core.Net("init"), core.Net("loss")
    loss = penalty(net, init, W, by=regularizer.RegularizationBy.ON_LOSS)
    gradient = net.AddGradientOperators([loss])[W]
    run(init, net)
    np.testing.assert_allclose(workspace.FetchBlob(loss), expected, atol=1e-4)
    assert workspace.FetchBlob(gradient)[0, 0] != 0


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        (regularizer.MaxNorm(2.3), [1.0, -2.0, 0.5, 3.0, -0.8542, 2.1355]),
        (regularizer.ConstantNorm(2.0), [0.8944, -1.7889, 0.5, 3.0, -0.7428, 1.857]),
        (regularizer.SparseL1Norm(0.1), [0.9, -1.9, 0.5, 3.0, -0.9, 2.4]),
        (regularizer.SparseL2Norm(0.1), [0.9, -1.8, 0.5, 3.0, -0.9, 2.25]),
        (regularizer.LogBarrier(0.1), [1.0, 0.0, 0.5, 3.0, 0.0, 2.5]),
        (
            regularizer.BoundedGradientProjection(0, 1, True, True, 0.01),
            [0.99, 0.01, 0.5, 3.0, 0.01, 0.99],
        ),
    ],
)
def test_a_constraint_changes_only_the_updated_rows(constraint, expected):
    workspace.FeedBlob(W, MATRIX)
    init, net = core.Net("init"), core.Net("constrain")
    rows = core.GradientSlice(init.Const(np.int32([2, 0])), None)
    constraint(net, init, W, rows, by=regularizer.RegularizationBy.AFTER_OPTIMIZER)
    run(init, net)
    np.testing.assert_allclose(workspace.FetchBlob(W).ravel(), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("monitor", "name", "expected"),
    [
        (ComputeNormForBlobs([W], 0, p=1, row_index=1), "w_row_1_l1_norm", [3.5]),
        (ComputeStatisticsForBlobs([W], 0), "w_summary", [-2, 3, 2 / 3, MATRIX.std(ddof=1)]),
        (GetEntryFromBlobs([W], 0, 2, 1), "w_2_1", [[2.5]]),
        (
            ComputeHistogramForBlobs([W], 0, 2, 0, 3, True),
            "w_acc_normalized_hist",
            [1 / 3, 1 / 3, 1 / 6, 1 / 6],
        ),
    ],
)
def test_a_monitor_adds_an_output(monitor, name, expected):
    workspace.FeedBlob(W, MATRIX)
    init, net = core.Net("init"), core.Net("monitored")
    net.AddExternalInput(W)
    monitor(net, init, modify_output_record=True)
    run(init, net, 2)
    assert net.output_record().field_blobs() == [name]
    np.testing.assert_allclose(workspace.FetchBlob(name), expected, rtol=1e-5)


def test_a_gradient_is_clipped_to_a_norm():
    model = bowl()
    GradientClipping("by_norm", clip_threshold=0.5)(model.net, grad_map=model.param_to_grad)
    run(model.param_init_net, model.net)
    assert np.linalg.norm(workspace.FetchBlob("w_grad")) == pytest.approx(0.5)


def test_scopes_share_parameters_and_choose_their_optimizers():
    model = model_helper.ModelHelper()
    usual, for_biases = optimizer.SgdOptimizer(), optimizer.AdamOptimizer()
    with ParameterSharing({"right": "left"}), UseOptimizer({"DEFAULT": usual, "BIAS": for_biases}):
        for side in ("left", "right"):
            with core.NameScope(side):
                brew.fc(model, "x", "y", 2, 2)
    brew.fc(model, "x", "z", 2, 2)
    chosen = {str(param): model.get_param_info(param).optimizer for param in model.params}
    assert chosen == {"left/y_w": usual, "left/y_b": for_biases, "z_w": None, "z_b": None}
