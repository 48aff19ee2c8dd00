"""Copies between devices, costs, timing and conversion to ONNX."""

import numpy as np
import pytest

from doppio import brew, core, model_helper, utils, workspace
from doppio.caffe2.onnx import frontend
from doppio.predictor import mobile_exporter
from doppio.proto import caffe2_pb2

GPU = core.DeviceOption(caffe2_pb2.CUDA, 1)


def test_a_copy_serves_until_its_blob_is_written_again():
    net = core.Net("mixed")
    net.Relu("x", "a", device_option=GPU)
    net.Tanh("x", "b", device_option=GPU)
    net.Negative("a", "x")
    net.Concat(["x", "b"], ["c", "sizes"], device_option=GPU)
    copied, placed = core.InjectCrossDeviceCopies(net)
    assert [f"{op.type} {op.input[0]}" for op in copied.Proto().op] == [
        *("CopyCPUToGPU x", "Relu x_gpu_1", "Tanh x_gpu_1", "CopyGPUToCPU a", "Negative a_cpu"),
        *("CopyCPUToGPU x", "Concat x_gpu_1"),
    ]
    assert placed["c"] == GPU and placed["sizes"] == caffe2_pb2.DeviceOption()
    net.Relu("x", "x", device_option=GPU)
    with pytest.raises(RuntimeError, match="`x` in place"):
        core.InjectCrossDeviceCopies(net)


# The costs are those that Caffe2 (from PyTorch 1.10.2) gives.
@pytest.mark.parametrize(
    ("op_type", "shapes", "args", "cost"),
    [
        ("FC", [(5, 7), (3, 7), (3,)], {}, (225, 60, 236)),
        ("Conv", [(2, 4, 5, 5), (6, 2, 3, 3), (6,)], {"kernel": 3, "group": 2}, (3888, 432, 1256)),
        ("BatchMatMul", [(2, 3, 5), (2, 5, 7)], {}, (420, 168, 400)),
        ("Sum", [(3, 5)] * 3, {}, (30, 60, 180)),
    ],
)
def test_operator_costs(op_type, shapes, args, cost):
    names = [f"input{index}" for index in range(len(shapes))]
    for name, shape in zip(names, shapes):
        workspace.FeedBlob(name, np.ones(shape, np.float32))
    op = core.CreateOperator(op_type, names, "y", **args)
    assert workspace.GetOperatorCost(op, names) == cost


def test_timing_runs_as_often_as_asked():
    workspace.FeedBlob("count", np.int64([0]))
    net = core.Net("counting")
    net.Iter("count", "count")
    workspace.CreateNet(net)
    workspace.C.benchmark_net(net.Name(), 1, 2, False)
    workspace.BenchmarkNetOnce(net)
    workspace.RunOperatorMultiple(net.Proto().op[0], 3)
    assert workspace.FetchBlob("count") == 7


def test_a_bound_clone_keeps_its_inputs_and_prefixes_the_rest():
    net = core.Net("original")
    net.Add(["x", "w"], "y")
    clone, names = core.clone_and_bind_net(net, "clone", "p/", {"x": "z"})
    assert names == {"x": "z", "w": "w", "y": "p/y"}
    assert [*clone.Proto().op[0].input, *clone.Proto().op[0].output] == ["z", "w", "p/y"]


def test_content_is_read_from_whichever_message_the_text_is():
    readers = {caffe2_pb2.PlanDef: lambda plan: "plan", caffe2_pb2.NetDef: lambda net: net.type}
    assert utils.GetContentFromProtoString(b'type: "dag"', readers) == "dag"


def test_a_classifier_converted_to_onnx_gives_the_same_scores():
    reference = pytest.importorskip("onnx.reference")
    model = model_helper.ModelHelper("classifier")
    brew.conv(model, "x", "h", 2, 3, kernel=3, pad=1, stride=2)
    brew.max_pool(model, brew.relu(model, "h", "h"), "pooled", kernel=2, stride=2)
    brew.softmax(model, brew.fc(model, "pooled", "scores", 12, 4), "y")
    x = np.random.default_rng(0).random((2, 2, 8, 8), np.float32)
    workspace.FeedBlob("x", x)
    workspace.RunNetOnce(model.param_init_net)
    workspace.RunNetOnce(model.net)
    init, predict = mobile_exporter.Export(workspace, model.net, model.params)
    converted = frontend.caffe2_net_to_onnx_model(predict, init, {"x": (1, x.shape)})
    (y,) = reference.ReferenceEvaluator(converted).run(["y"], {"x": x})
    np.testing.assert_allclose(y, workspace.FetchBlob("y"), rtol=1e-4)
    predict.op.append(core.CreateOperator("Sign", "y", "y"))
    with pytest.raises(NotImplementedError, match="Sign"):
        frontend.caffe2_net_to_onnx_model(predict, init, {"x": (1, x.shape)})
