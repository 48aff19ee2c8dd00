"""Models as one database."""

import json
import pickle
import subprocess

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


@pytest.mark.parametrize("db_type", workspace.C.registered_dbs())
@pytest.mark.parametrize("name", ["", "named"])
def test_a_predictor_loads_the_database_itself(net, db_type, name, tmp_path):
    extra = core.Net("extra")
    extra.ConstantFill([], "bonus", shape=[1], value=100.0)
    net.Add(["y", "bonus"], "y")
    exporter.save_to_db(db_type, tmp_path / "model", export(net, name=name, extra_init_net=extra))
    predictor = workspace.Predictor.from_db(tmp_path / "model")
    assert (predictor.inputs, predictor.outputs) == (["x"], ["y"])
    assert predictor.run([np.float32([[1, 3]] * 3)])[0].tolist() == [[100, 107]] * 3


def test_an_output_that_the_net_reads_first_starts_as_zeros(tmp_path):
    net = core.Net("accumulate")
    net.Add(["y", "x"], "y")
    model = exporter.PredictorExportMeta(net, [], ["x"], ["y"], {"x": [2], "y": [2]})
    exporter.save_to_db("minidb", tmp_path / "model", model)
    predictor = workspace.Predictor.from_db(tmp_path / "model")
    assert predictor.run([np.float32([1, 2])])[0].tolist() == [1, 2]


def test_a_plain_checkpoint_is_no_model(net, tmp_path):
    path = str(tmp_path / "weights")
    workspace.RunOperatorOnce(core.CreateOperator("Save", "w", [], db=path, absolute_path=True))
    with pytest.raises(RuntimeError, match="holds no model"):
        workspace.Predictor.from_db(path)


@pytest.mark.parametrize("db_type", workspace.C.registered_dbs())
def test_every_command_takes_the_database_as_a_model(net, db_type, tmp_path, program):
    def doppio(command, *options):
        line = [program, command, tmp_path / "model.mdl", *options]
        return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout

    exporter.save_to_db(db_type, tmp_path / "model.mdl", export(net))
    doppio("run", "-i", "[[1, 3]]", "-o", tmp_path / "y.npy")
    assert np.load(tmp_path / "y.npy").tolist() == [[0, 7]]
    summary = json.loads(doppio("inspect", "--json"))
    assert summary["inputs"] == ["x"]
    assert sorted(parameter["name"] for parameter in summary["parameters"]) == ["b", "w"]
    assert "FC" in doppio("profile", "-i", "[[1, 3]]", "--runs", "1", "--no-optimize")
    assert "Relu" in doppio("graph", "--format", "dot")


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
