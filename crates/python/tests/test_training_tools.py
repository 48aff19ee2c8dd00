"""The model builders, the rarer layers, and the small modules that training scripts import."""

import io
import json
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from helpers import run_model

from doppio import brew, cnn, core, experiment_util, net_drawer, visualize, workspace
from doppio.model_helper import ModelHelper
from doppio.models import resnet, shufflenet
from doppio.proto.caffe2_pb2 import TensorProto, TensorProtos


@pytest.mark.parametrize(
    ("create", "size", "parameters"),
    [
        (lambda model: resnet.create_resnet50(model, "x", 3, 1000, no_bias=1), 224, 25_557_032),
        (lambda model: resnet.create_resnext(model, "x", 3, 1000, 50, 32, 4), 224, 25_028_904),
        (lambda model: resnet.create_resnet_32x32(model, "x", 3, 1, 1000), 32, 240_168),
        (lambda model: shufflenet.create_shufflenet(model, "x", 3, 1000), 224, 2_284_598),
    ],
)
def test_a_model_has_its_known_size(create, size, parameters):
    model = ModelHelper()
    softmax = create(model)
    shapes, _ = workspace.InferShapesAndTypes(
        [model.param_init_net, model.net], {"x": [2, 3, size, size]}
    )
    assert shapes[str(softmax)] == [2, 1000]
    assert sum(np.prod(shapes[str(param)]) for param in model.params) == parameters


def run(model, x):
    workspace.FeedBlob("x", x)
    run_model(model)


IMAGES = np.random.default_rng(0).normal(size=(2, 4, 3, 3)).astype(np.float32)


def test_a_subclass_of_the_cnn_helper_reaches_its_layers_and_options():
    class Doubling(cnn.CNNModelHelper):
        def Conv(self, *args):
            return super().Conv(*args, weight_init=self.ConstantInit(2.0), bias_init=self.ZeroInit)

    model = Doubling(use_cudnn=False, ws_nbytes_limit=8)
    model.Conv("x", "y", 4, 1, 1)
    run(model, IMAGES)
    np.testing.assert_allclose(workspace.FetchBlob("y")[:, 0], 2 * IMAGES.sum(1), atol=1e-5)
    assert (model.use_cudnn, model.ws_nbytes_limit) == (False, 8)


def test_layers_that_are_made_of_several_operators():
    model = ModelHelper()
    moments = brew.moments_with_running_stats(model, "x", "moments", 4)
    brew.group_conv_deprecated(
        model, "x", "groups", 4, 2, 1, ("ConstantFill", {"value": 1.0}), group=2
    )
    brew.fc_decomp(model, "x", "narrow", 36, 3, rank_approx=2)
    run(model, IMAGES)
    expected = [IMAGES.mean((0, 2, 3)), IMAGES.var((0, 2, 3))]
    np.testing.assert_allclose(workspace.FetchBlobs(moments), expected, atol=1e-5)
    groups, narrow, u, v = workspace.FetchBlobs(["groups", "narrow", "narrow_u", "narrow_v"])
    np.testing.assert_allclose(groups, IMAGES.reshape(2, 2, 2, 3, 3).sum(2), atol=1e-5)
    np.testing.assert_allclose(narrow, IMAGES.reshape(2, 36) @ v @ u.T, atol=1e-5)


def test_a_graph_in_json_has_a_node_for_each_value(tmp_path):
    net = core.Net("in_place")
    net.Relu("x", "x")
    net_drawer.GetGraphInJson(net, tmp_path / "graph.json")
    graph = json.loads((tmp_path / "graph.json").read_text())
    assert [node["label"] for node in graph["nodes"]] == ["Relu", "x", "x"]
    assert graph["edges"] == [{"source": 1, "target": 0}, {"source": 0, "target": 2}]


def test_a_failed_drawing_gives_a_blank_image():
    image = pytest.importorskip("PIL.Image")
    png = net_drawer.GetGraphPngSafe(net_drawer.GetPydotGraph, object())
    assert np.asarray(image.open(io.BytesIO(png))).tolist() == [[255]]


def test_patches_are_tiled(monkeypatch):
    pyplot = mock.Mock()
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", pyplot)
    visualize.NCHW.ShowMultiple(np.arange(1, 7).reshape(3, 1, 1, 2), bg_func=lambda _: 0)
    assert pyplot.imshow.call_args.args[0].tolist() == [[1, 2, 0, 3, 4], [0] * 5, [5, 6, 0, 0, 0]]
    assert visualize.PatchVisualizer().ShowSingle(np.zeros(12)).shape == (2, 2, 3)
    with pytest.raises(ValueError, match="no square"):
        visualize.NHWC.ShowSingle(np.zeros(5))


def test_a_training_log_has_a_row_for_each_call(tmp_path):
    external = mock.Mock(**{"log.side_effect": OSError})
    log = experiment_util.ModelTrainerLog(str(tmp_path / "run"), {"rate": 1}, [external])
    log.log(10, 1, {"loss": 3.0})
    log.log(25, 2, {"loss": 2.0})
    rows = np.genfromtxt(log.filename, delimiter=",", names=True, skip_header=1)
    assert rows[["input_count", "loss"]].tolist() == [(10, 3), (15, 2)]
    assert external.log.call_count == 2


def test_a_guard_interrupts_only_a_block_that_is_still_running():
    script = """
import contextlib, signal, threading
from doppio.timeout_guard import CompleteInTimeOrDie

signal.signal(signal.SIGINT, signal.default_int_handler)
with contextlib.suppress(KeyError), CompleteInTimeOrDie(600):
    watchers = set(threading.enumerate()) - {threading.main_thread()}
    raise KeyError
watchers.pop().join()
print("left")
with CompleteInTimeOrDie(0.01):
    threading.Event().wait()
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120
    )
    assert done.stdout == "left\n"
    assert "is not done after 0.01 s" in done.stderr
    assert "KeyboardInterrupt" in done.stderr


@pytest.mark.parametrize("transforms", [False, True])
@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
def test_pictures_arrive_in_the_order_of_the_model(tmp_path, order, transforms):
    picture = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    pixels = TensorProto(dims=picture.shape, data_type=TensorProto.BYTE, byte_data=bytes(picture))
    label = TensorProto(data_type=TensorProto.INT32, int32_data=[7])
    database = core.C.create_db("minidb", tmp_path / "db", core.C.Mode.new)
    database.new_transaction().put("key", TensorProtos(protos=[pixels, label]).SerializeToString())
    model = cnn.CNNModelHelper(order)
    reader = model.CreateDB("reader", str(tmp_path / "db"), "minidb")
    blobs = model.ImageInput(
        reader, ["data", "label"], transforms, batch_size=1, scale=2, crop=2, is_test=1
    )
    run(model, IMAGES)
    data, labels = workspace.FetchBlobs(blobs)
    np.testing.assert_equal(data[0], picture if order == "NHWC" else picture.transpose(2, 0, 1))
    assert labels.tolist() == [7]
