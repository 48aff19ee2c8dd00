"""NaN and the infinities come out the same from a plain net and from a predictor."""

import numpy as np
import pytest

from doppio import core, workspace

LOWEST = np.finfo(np.float32).min
HIGHEST = np.finfo(np.float32).max
CLAMPS = [
    (None, {}, -np.inf, np.inf),
    ("Relu", {}, 0, np.inf),
    ("ReluN", {}, 0, 6),
    ("Clip", {}, LOWEST, HIGHEST),
    ("Clip", {"min": 0.0}, 0, HIGHEST),
    ("Clip", {"min": -1, "max": 2}, -1, 2),
]


def check(net, weights, x, expected):
    """Runs three times, since weights are packed once they have stayed the same."""
    init = core.Net("init")
    for name, value in weights.items():
        init.GivenTensorFill([], name, shape=value.shape, values=value.ravel().tolist())
    net.Proto().external_input[:] = ["x", *weights]
    net.Proto().external_output[:] = ["y"]
    predictor = workspace.Predictor(init, net)
    workspace.RunNetOnce(init)
    workspace.FeedBlob("x", x)
    for _ in range(3):
        workspace.RunNetOnce(net)
        np.testing.assert_array_equal(workspace.FetchBlob("y"), expected)
        np.testing.assert_array_equal(predictor.run({"x": x})[0], expected)


@pytest.mark.parametrize("layer", ["FC", "Conv"])
@pytest.mark.parametrize(("clamp", "arguments", "low", "high"), CLAMPS)
def test_a_layer_of_mostly_zeros_and_its_clamp(layer, clamp, arguments, low, high):
    random = np.random.default_rng(1)
    x = random.choice(np.float32([0, 0, 0, 1, -1]), (144, 128))
    w = random.choice(np.float32([1, -1]), (128, 128))
    w[[3, 70, 100], [5, 90, 127]] = np.inf, -np.inf, np.nan
    with np.errstate(invalid="ignore"):
        y = np.clip((x[:, None] * w).sum(axis=2), np.float32(low), np.float32(high))
    net = core.Net("layer")
    if layer == "Conv":
        x = x.T.reshape(1, 128, 12, 12).copy()
        y = y.T.reshape(1, 128, 12, 12)
        w = w.reshape(128, 128, 1, 1)
        net.Conv(["x", "w", "b"], "y", kernel=1)
    else:
        net.FC(["x", "w", "b"], "y")
    if clamp:
        getattr(net, clamp)("y", "y", **arguments)
    check(net, {"w": w, "b": np.zeros(128, np.float32)}, x, y)


@pytest.mark.parametrize("kernel", [2, 3, 6])
def test_max_pooling_after_a_convolution(kernel):
    random = np.random.default_rng(2)
    values = np.float32([-np.inf, np.nan, np.inf, 1, 2])
    x = random.choice(values, (8, 1, 6, 6), p=[0.85, 0.03, 0.02, 0.05, 0.05])
    x[0] = -np.inf
    net = core.Net("pool")
    net.Conv(["x", "w", "b"], "wide", kernel=1)
    net.MaxPool("wide", "y", kernel=kernel, stride=kernel)
    windows = x.repeat(9, axis=1).reshape(8, 9, 6 // kernel, kernel, 6 // kernel, kernel)
    weights = {"w": np.ones((9, 1, 1, 1), np.float32), "b": np.zeros(9, np.float32)}
    check(net, weights, x, windows.max(axis=(3, 5)))
