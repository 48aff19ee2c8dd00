"""Models as one database."""

import pickle

import numpy as np
import pytest

from doppio import core, workspace
from doppio.predictor import mobile_exporter
from doppio.predictor import predictor_exporter as exporter
from doppio.predictor import predictor_py_utils as utils
from doppio.predictor_constants import predictor_constants as keys
from doppio.proto import caffe2_pb2, metanet_pb2


@pytest.fixture
def net():
    net = core.Net("scorer")
    net.Relu(net.FC(["x", "w", "b"], "hidden"), "y")
    workspace.FeedBlob("w", np.float32([[1, -1], [2, 0]]))
    workspace.FeedBlob("b", np.float32([0, 5]))
    return net


def export(net, **options):
    shapes = {"x": [1, 2], "y": [1, 2]}
    return exporter.PredictorExportMeta(net, ["w", "b"], ["x"], ["y"], shapes, **options)


@pytest.mark.parametrize("db_type", workspace.C.registered_dbs())
def test_a_model_runs_again_whatever_the_name_scope(net, db_type, tmp_path):
    with core.NameScope("elsewhere"):
        exporter.save_to_db(db_type, tmp_path / "model", export(net))
        workspace.ResetWorkspace()
        loaded = exporter.prepare_prediction_net(tmp_path / "model", db_type)
    workspace.FeedBlob("x", np.float32([[1, 3]]))
    workspace.RunNet(loaded)
    assert workspace.FetchBlob("y").tolist() == [[0, 7]]


def test_a_relative_path_means_the_same_file_in_both_directions(net, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exporter.save_to_db("minidb", "model.mdl", export(net))
    workspace.ResetWorkspace(tmp_path / "root")
    exporter.prepare_prediction_net("model.mdl", "minidb")
    assert workspace.FetchBlob("b").tolist() == [0, 5]


def test_a_named_model_is_found_by_its_keys_and_placed_on_a_device(net, tmp_path):
    net.AddArgument("model_id", 7)
    exporter.save_to_db("minidb", tmp_path / "model", export(net, name="left", net_type="dag"))
    device = core.DeviceOption(caffe2_pb2.CPU, 3)
    description = exporter.load_from_db(tmp_path / "model", "minidb", device)
    assert utils.GetBlobs(description, "PARAMETERS_BLOB_TYPE_left") == ["w", "b"]
    assert utils.GetNet(description, "PREDICT_NET_TYPE_left").type == "dag"
    assert utils.GetNet(description, keys.PREDICT_NET_TYPE) is None
    for entry in description.nets:
        assert all(op.device_option == device for op in entry.value.op)
        assert utils.GetArgumentByName(entry.value, "model_id").i == 7
    assert pickle.loads(pickle.dumps(description)) == description
    with pytest.raises(ValueError, match="PREDICT_NET_TYPE_left"):
        exporter.prepare_prediction_net(tmp_path / "model", "minidb")


def test_mistakes_in_an_export_are_named(net, tmp_path):
    with pytest.raises(ValueError, match="'w'"):
        exporter.PredictorExportMeta(net, ["w"], ["x", "w"], ["y"])
    with pytest.raises(ValueError, match="shape of `x`"):
        exporter.get_meta_net_def(exporter.PredictorExportMeta(net, ["w"], ["x"], ["y"]))
    workspace.ResetWorkspace()
    with pytest.raises(RuntimeError, match="`w`"):
        exporter.save_to_db("minidb", tmp_path / "model", export(net))


@pytest.mark.parametrize("content", [b"\xff\xff", np.zeros(3)])
def test_a_damaged_description_is_refused(content, tmp_path):
    workspace.FeedBlob(keys.META_NET_DEF, content)
    place = {"db": str(tmp_path / "model"), "db_type": "minidb", "absolute_path": True}
    workspace.RunOperatorOnce(core.CreateOperator("Save", keys.META_NET_DEF, [], **place))
    with pytest.raises(ValueError, match="damaged"):
        exporter.load_from_db(tmp_path / "model", "minidb")


def test_the_description_has_caffe2s_field_numbers():
    description = metanet_pb2.MetaNetDef()
    utils.AddBlobs(description, "k", ["a"])
    utils.AddNet(description, "n", caffe2_pb2.NetDef(name="p"))
    exporter.set_model_info(description, "x", "y", "z")
    expected = b"\n\6\n\1k\x12\1a" + b"\x12\x08\n\1n\x12\3\n\1p" + b"\x1a\t\n\1x\x12\1y\x1a\1z"
    assert description.SerializeToString() == expected


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64", "uint8"])
def test_add_tensor_gives_an_init_net_one_more_array(dtype):
    array = np.arange(6, dtype=dtype).reshape(2, 3)
    init = caffe2_pb2.NetDef()
    mobile_exporter.add_tensor(init, "table", array)
    workspace.RunNetOnce(init)
    np.testing.assert_array_equal(workspace.FetchBlob("table"), array, strict=True)
