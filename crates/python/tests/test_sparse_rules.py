"""The variants of Adam and Adagrad, against their formulas."""

import numpy as np
import pytest

from doppio import optimizer, workspace
from doppio.model_helper import ModelHelper

START = np.sin(np.arange(1, 9, dtype=np.float32)).reshape(4, 2)
BATCHES = [[0, 1], [2], [3, 0], [1, 2]]
# The iteration is counted before the update, which adds one to it.
FIRST_STEP = 2


def train(build, **options):
    """Minimises half the squares of some rows, which are therefore their own gradient."""
    model = ModelHelper()
    model.AddParameter(model.param_init_net.Const(START, "w"))
    rows = model.net.Gather(["w", "rows"])
    model.AddGradientOperators({rows: model.net.Copy(rows)})
    build(model, 0.1, epsilon=1e-3, **options)
    workspace.RunNetOnce(model.param_init_net)
    for batch in BATCHES:
        workspace.FeedBlob("rows", np.int32(batch))
        workspace.RunNetOnce(model.net)
    return workspace.FetchBlob("w")


def test_row_wise_adam():
    w = START.copy()
    first = np.zeros((4, 2))
    second = np.zeros((4, 1))
    for t, rows in enumerate(BATCHES, start=FIRST_STEP):
        first[rows] = 0.9 * first[rows] + 0.1 * w[rows]
        second[rows] = 0.999 * second[rows] + 0.001 * np.mean(w[rows] ** 2, 1, keepdims=True)
        correction = np.sqrt(1 - 0.999**t) / (1 - 0.9**t)
        w[rows] -= 0.1 * correction * first[rows] / (np.sqrt(second[rows]) + 1e-3)
    np.testing.assert_allclose(train(optimizer.build_adam, rowWise=True), w, atol=1e-5)


@pytest.mark.parametrize("beta1", [0, 0.9])
def test_smart_decay_makes_up_for_missed_steps(beta1):
    w = START.copy()
    first = np.zeros((4, 2))
    second = np.zeros((4, 2))
    owed = np.zeros((4, 2))
    for rows in BATCHES:
        first *= beta1
        second *= 0.999
        first[rows] += (1 - beta1) * w[rows]
        second[rows] += 0.001 * w[rows] ** 2
        owed += first
        w[rows] -= 0.1 * owed[rows] / (np.sqrt(second[rows]) + 1e-3)
        owed[rows] = 0
    found = train(optimizer.build_adam, use_smart_decay=True, beta1=beta1)
    np.testing.assert_allclose(found, w, rtol=1e-4)


def test_rectified_adam_starts_without_its_second_moment():
    w = START.copy()
    first = np.zeros((4, 2))
    for t, rows in enumerate(BATCHES, start=FIRST_STEP):
        first[rows] = 0.9 * first[rows] + 0.1 * w[rows]
        w[rows] -= 0.1 * first[rows] / (1 - 0.9**t)
    np.testing.assert_allclose(train(optimizer.build_adam, enableRAdam=True), w, atol=1e-5)


def test_the_rate_adapts_to_the_cosine_of_gradient_and_step():
    before = train(optimizer.build_adam, beta1=0, beta2=0)[BATCHES[-1]]
    workspace.ResetWorkspace()
    train(optimizer.build_adam, beta1=0, beta2=0, use_lr_adaption=True, lr_alpha=0.5)
    step = workspace.FetchBlob("w_effective_grad")
    gradient = before + 0.1 * step
    cosine = np.vdot(gradient, step) / np.linalg.norm(gradient) / np.linalg.norm(step)
    (rate,) = [blob for blob in workspace.Blobs() if blob.endswith("_lr_cpu")]
    assert workspace.FetchBlob(rate) == pytest.approx(-0.1 * (1 - 0.5 * cosine), rel=1e-4)


def test_adagrad_counts_updates_with_a_half_life():
    train(optimizer.build_adagrad, rowWise=True, counter_halflife=2, weight_decay=0.1)
    expected = [1 + 0.5, 1 + 0.5**1.5, 1 + 0.5, 1]
    np.testing.assert_allclose(workspace.FetchBlob("w_update_counter"), expected, rtol=1e-6)
