"""Feeding, fetching and running on a GPU. `cargo xtask cuda check` runs these on the emulator."""

import json
import multiprocessing
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import doppio
import doppio.onnx as ort
from doppio import brew, core, model_helper, optimizer, workspace
from doppio.proto import caffe2_pb2

GPU = core.DeviceOption(caffe2_pb2.CUDA, 0)
CUDA = "CUDAExecutionProvider"
needs_gpu = pytest.mark.skipif(workspace.NumGpuDevices() == 0, reason="there is no CUDA device")


def test_the_bundle_finds_its_gpu_and_a_machine_without_a_driver_none():
    if os.environ.get("NEEDS_GPU"):
        assert workspace.NumGpuDevices() > 0
    assert workspace.has_gpu_support or workspace.NumGpuDevices() == 0
    assert (CUDA in ort.get_available_providers()) == workspace.has_gpu_support
    assert ort.get_device() == ("GPU" if workspace.has_gpu_support else "CPU")


@pytest.mark.skipif(workspace.has_gpu_support, reason="this machine has NVIDIA's driver")
def test_asking_for_a_gpu_without_a_driver_says_what_is_missing():
    with pytest.raises(RuntimeError, match="NVIDIA's driver"):
        workspace.FeedBlob("x", np.ones(2, np.float32), GPU)
    with pytest.raises(RuntimeError, match="NVIDIA's driver"):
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


@needs_gpu
@pytest.mark.parametrize("place", ["pinned", "cuda:0"])
def test_arrays_of_any_layout_arrive_whole(place):
    large = np.arange(1_500_001, dtype=np.float32)
    arrays = [large, large[::-3], large.astype(">f4"), large[:0], large[:1].reshape(()), large > 7]
    queue = doppio.FeedQueue(1, shapes=[None], place=place)
    for array in arrays:
        queue.push([array])
        np.testing.assert_array_equal(queue.pop()[0], array)


def onnx_model():
    """The bytes of `y = relu(cos(-x))`, of which the GPU lacks the cosine."""
    helper = pytest.importorskip("onnx.helper")
    steps = [("Neg", "x", "a"), ("Cos", "a", "b"), ("Relu", "b", "y")]
    nodes = [helper.make_node(op, [source], [result]) for op, source, result in steps]
    x, y = ([helper.make_tensor_value_info(name, 1, [None])] for name in "xy")
    graph = helper.make_graph(nodes, "cosine", x, y)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]).SerializeToString()


@needs_gpu
def test_an_onnx_session_runs_on_the_gpu_and_its_profile_names_what_did_not(tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = str(tmp_path / "profile")
    session = ort.InferenceSession(onnx_model(), options, [CUDA, "CPUExecutionProvider"])
    assert session.get_providers() == [CUDA, "CPUExecutionProvider"]
    x = np.float32([0, 1, 3])
    for runner in (session, pickle.loads(pickle.dumps(session))):
        np.testing.assert_allclose(runner.run(None, {"x": x})[0], np.cos(x).clip(0), rtol=1e-6)
    events = json.loads(Path(session.end_profiling()).read_text())["traceEvents"]
    assert [event["name"] for event in events if "CPU" in event["name"]] == ["Cos (on the CPU)"]


@needs_gpu
def test_the_first_provider_that_works_chooses_the_device():
    last = workspace.NumGpuDevices() - 1
    session = ort.InferenceSession(onnx_model())
    assert session.get_providers() == ["CPUExecutionProvider"]
    session.set_providers([CUDA], [{"device_id": str(last)}])
    assert session.get_provider_options()[CUDA] == {"device_id": str(last)}
    assert session.run(None, {"x": np.float32([0])})[0].tolist() == [1]
    session.set_providers(["CPUExecutionProvider", CUDA])
    assert session.get_providers() == ["CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="there is no cuda:99"):
        session.set_providers([(CUDA, {"device_id": 99})])
    assert session.get_providers() == ["CPUExecutionProvider"]
    with pytest.raises(ort.InvalidArgument, match="`device_id`"):
        session.set_providers([(CUDA, {"device_id": -1})])
