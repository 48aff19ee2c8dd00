"""Feeding, fetching and running on a GPU. `cargo xtask cuda check` runs these on the emulator."""

import multiprocessing

import numpy as np
import pytest

import doppio
from doppio import brew, core, model_helper, optimizer, workspace
from doppio.proto import caffe2_pb2

GPU = core.DeviceOption(caffe2_pb2.CUDA, 0)
needs_gpu = pytest.mark.skipif(workspace.NumGpuDevices() == 0, reason="there is no CUDA device")


@pytest.mark.skipif(workspace.has_gpu_support, reason="this build has CUDA")
def test_a_build_without_cuda_says_how_to_get_it():
    with pytest.raises(RuntimeError, match="`cuda` feature"):
        workspace.FeedBlob("x", np.ones(2, np.float32), GPU)
    with pytest.raises(RuntimeError, match="`cuda` feature"):
        workspace.RunOperatorOnce(core.CreateOperator("ConstantFill", [], "x", device_option=GPU))


def train(device):
    random, model = np.random.RandomState(0), model_helper.ModelHelper("train")
    workspace.ResetWorkspace()
    with core.DeviceScope(device):
        workspace.FeedBlob("x", random.randn(8, 2, 6, 6).astype(np.float32))
        workspace.FeedBlob("label", random.randint(3, size=8).astype(np.int32))
        x = brew.spatial_bn(model, brew.conv(model, "x", "conv", 2, 4, 3), "bn", 4, is_test=False)
        x = brew.max_pool(model, brew.relu(model, x, x), "pool", kernel=2, stride=2)
        scores = brew.fc(model, x, "fc", 16, 3)
        _, loss = model.net.SoftmaxWithLoss([scores, "label"], ["p", "loss"])
        model.AddGradientOperators([loss])
        optimizer.build_sgd(model, base_learning_rate=0.1, momentum=0.9)
        workspace.RunNetOnce(model.param_init_net)
        for name in ("conv_w", "fc_w"):
            shape = workspace.FetchBlob(name).shape
            workspace.FeedBlob(name, random.randn(*shape).astype(np.float32) / 4)
    workspace.CreateNet(model.net)
    return [workspace.RunNet(model.net) and workspace.FetchBlob("loss") for _ in range(5)]


@needs_gpu
def test_training_follows_the_cpu():
    losses = train(GPU)
    assert losses[-1] < losses[0]
    np.testing.assert_allclose(losses, train(core.DeviceOption(caffe2_pb2.CPU)), rtol=1e-3)


@needs_gpu
@pytest.mark.parametrize("place", ["pinned", "cuda:0"])
def test_a_feed_queue_keeps_its_batches_apart(place):
    queue = doppio.FeedQueue(2, shapes=[(-1,)], place=place)
    queue.start([np.full(3, value, np.float32)] for value in range(20))
    assert [batch[0].tolist() for batch in iter(queue.pop, None)] == [[v] * 3 for v in range(20)]


@needs_gpu
def test_a_function_adds_on_the_gpu():
    a, c = np.arange(4, dtype=np.float32).reshape(2, 2), np.ones((2, 2), np.float32)
    doppio.Function("MulOp", device="cuda").calc([a, a], [c], modes=["add"])
    np.testing.assert_array_equal(c, a @ a + 1)


@needs_gpu
def test_an_operator_that_runs_on_the_cpu_is_reported_once(capfd):
    workspace.FeedBlob("x", np.zeros(2, np.float32), GPU)
    for _ in range(2):
        workspace.RunOperatorOnce(core.CreateOperator("Cos", "x", "y", device_option=GPU))
    assert workspace.FetchBlob("y").tolist() == [1, 1]
    assert capfd.readouterr().err.count("`Cos` cannot run on cuda:0") == 1


@needs_gpu
def test_cuda_is_refused_after_a_fork_and_still_works_in_the_parent():
    x = np.ones(2, np.float32)
    workspace.FeedBlob("x", x, GPU)

    def check():
        assert workspace.NumGpuDevices() == 0
        uses = [
            lambda: workspace.FetchBlob("x"),
            lambda: workspace.FeedBlob("y", x, GPU),
            lambda: workspace.RunOperatorOnce(relu),
        ]
        for use in uses:
            with pytest.raises(RuntimeError, match="after a fork"):
                use()
        workspace.ResetWorkspace()

    relu = core.CreateOperator("Relu", "x", "x", device_option=GPU)
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join()
    assert child.exitcode == 0
    workspace.RunOperatorOnce(relu)
    np.testing.assert_array_equal(workspace.FetchBlob("x"), x)
