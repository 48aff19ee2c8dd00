import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from doppio import core, net_drawer, safetensors, workspace
from doppio.predictor import mobile_exporter


def doubling():
    workspace.FeedBlob("x", np.ones(2, np.float32))
    net = core.Net("doubling")
    net.Scale("x", "x", scale=2.0)
    return net


def starved():
    workspace.RunOperatorOnce(core.CreateOperator("CreateBlobsQueue", [], "queue"))
    net = core.Net("starved")
    net.DequeueBlobs("queue", "record")
    return net


def test_a_definition_may_be_an_object_a_message_bytes_or_text():
    net = doubling()
    for form in (net, net.Proto(), net.Proto().SerializeToString(), str(net.Proto())):
        workspace.RunNetOnce(form)
    workspace.CreateNet(net)
    workspace.RunNet(net.Proto(), 2)
    workspace.RunPlan(core.execution_step("thrice", net, num_iter=3))
    assert workspace.blobs["x"].tolist() == [512, 512]
    with pytest.raises(TypeError, match="found int"):
        workspace.RunNetOnce(3)


def test_an_error_shows_its_whole_chain():
    net = core.Net("chain")
    net.FC(["x", "x", "x"], "y")
    workspace.FeedBlob("x", np.ones((1, 1)))
    workspace.CreateNet(net)
    with pytest.raises(RuntimeError, match=r"net `chain`.*FC.*float64.*astype"):
        workspace.RunNet(net)
    assert not workspace.RunNet(net, allow_fail=True)
    with pytest.raises(RuntimeError, match="does not exist"):
        workspace.RunNet("typo", allow_fail=True)


def test_workspaces_are_apart_unless_one_is_a_child():
    workspace.FeedBlob("outer", [1])
    with workspace.WorkspaceGuard("other"):
        assert workspace.Blobs() == []
    child = workspace.Workspace(workspace.Workspace.current)
    child.feed_blob("inner", [2])
    assert (sorted(child.blobs), workspace.Blobs()) == (["inner", "outer"], ["outer"])
    with pytest.raises(RuntimeError, match="`typo` does not exist"):
        workspace.SwitchWorkspace("typo")


@pytest.mark.parametrize("run", [workspace.RunNetOnce, workspace.RunPlan])
def test_ctrl_c_ends_a_blocked_run(run):
    net = starved()
    # A shell starts background jobs with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        run(core.to_execution_step(net) if run is workspace.RunPlan else net)


def test_a_background_plan_keeps_its_error():
    plan = workspace.RunPlanInBackground(core.to_execution_step(starved()))
    assert not plan.wait(0.05)
    workspace.RunOperatorOnce(core.CreateOperator("CloseBlobsQueue", "queue", []))
    with pytest.raises(RuntimeError, match="closed"):
        plan.wait()
    assert plan.is_done() and not plan.is_succeeded()


def test_an_exported_net_serves_many_threads():
    weights = np.arange(6, dtype=np.float32).reshape(2, 3)
    workspace.FeedBlob("w", weights)
    workspace.FeedBlob("b", np.ones(2, np.float32))
    net = core.Net("linear")
    net.FC(["x", "w", "b"], "y")
    predictor = workspace.Predictor(*mobile_exporter.Export(workspace, net, ["w", "b"]))
    workspace.ResetWorkspace()
    assert (predictor.inputs, predictor.outputs) == (["x"], ["y"])

    inputs = [np.full((n % 5, 3), n, np.float32) for n in range(200)]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda x: predictor.run({"x": x} if len(x) else [x]), inputs))
    for x, (y,) in zip(inputs, outputs):
        np.testing.assert_allclose(y, x @ weights.T + 1, rtol=1e-6)
    with pytest.raises(TypeError, match=r"run\(\[x\]\)"):
        predictor.run(inputs[1])
    with pytest.raises(RuntimeError, match="typo"):
        predictor.run({"typo": inputs[1]})


def test_a_predictor_keeps_to_its_root_folder_unless_allowed(tmp_path):
    init, net = core.Net("init"), core.Net("add")
    init.Save([init.Const([1.0, 2.0], "w")], [], db="../escaped", db_type="minidb")
    net.Add(["x", "w"], "y")
    (tmp_path / "root").mkdir()
    with pytest.raises(RuntimeError, match="outside the root folder"):
        workspace.Predictor(init, net, root_folder=tmp_path / "root")
    assert not (tmp_path / "escaped").exists()
    predictor = workspace.Predictor(init, net, root_folder=tmp_path / "root", allow_any_path=True)
    assert (tmp_path / "escaped").exists()
    assert (predictor.inputs, predictor.optional_inputs) == (["x"], ["w"])


def test_blobs_survive_serialization_and_safetensors(tmp_path):
    workspace.FeedBlob("x", np.arange(3, dtype=np.float16))
    workspace.DeserializeBlob("y", workspace.SerializeBlob("x"))
    safetensors.save(tmp_path / "weights", ["y"])
    workspace.ResetWorkspace()
    assert safetensors.load(tmp_path / "weights") == ["y"]
    np.testing.assert_array_equal(workspace.blobs["y"], np.arange(3, dtype="f2"), strict=True)


@pytest.mark.parametrize("db_type", workspace.C.registered_dbs())
def test_records_are_committed_by_hand_on_drop_and_on_close(tmp_path, db_type):
    db = workspace.C.create_db(db_type, tmp_path / "db", workspace.C.Mode.new)
    db.new_transaction().put("a", b"1")
    transaction = db.new_transaction()
    transaction.put("b", b"2")
    transaction.commit()
    transaction.put("c", b"3")
    db.close()
    cursor, records = db.new_cursor(), []
    while cursor.valid():
        records.append(cursor.key() + cursor.value())
        cursor.next()
    assert records == [b"a1", b"b2", b"c3"]


def test_a_benchmark_times_the_net_and_each_operator(capsys):
    net = doubling()
    workspace.CreateNet(net)
    times = workspace.BenchmarkNet(net.Name(), 1, 2, True)
    assert len(times) == 2 and min(times) > 0
    assert workspace.blobs["x"][0] == 2**5
    assert "Scale" in capsys.readouterr().out


def test_a_benchmark_counts_a_nested_net_under_its_operator():
    branch = doubling()
    branch.Relu("x", "x")
    net = core.Net("outer")
    net.If([net.Const(True)], [], then_net=branch.Proto())
    workspace.CreateNet(net)
    assert len(workspace.BenchmarkNet(net.Name(), 0, 2, True)) == 1 + len(net.Proto().op)


def test_nets_and_plans_are_drawn(tmp_path):
    net = doubling()
    net_drawer.GetPydotGraph(net.Proto().op, "name", rankdir="LR").write_svg(tmp_path / "net.svg")
    assert "Scale" in (tmp_path / "net.svg").read_text()
    assert "named" in net_drawer.GetPlanGraph(core.execution_step("named", net)).to_string()


def test_immediate_mode_runs_operators_as_they_are_defined():
    workspace.StartImmediate()
    try:
        core.Net("eager").Const([1, 2], "x")
        assert workspace.FetchImmediate("x").tolist() == [1, 2]
    finally:
        workspace.StopImmediate()
    assert not workspace.HasBlob("x")


def test_shapes_are_inferred_without_touching_the_workspace():
    net = starved()
    net.Relu("record", "unknown")
    net.Shape(net.Concat(["x", "x"], ["both", "sizes"], axis=0)[0], "shape")
    shapes, types = workspace.InferShapesAndTypes([net], {"x": [2, 3]})
    assert shapes == {"x": [2, 3], "both": [4, 3], "sizes": [2], "shape": [2]}
    assert (types["both"], types["shape"]) == (core.DataType.FLOAT, core.DataType.INT64)
    workspace.FeedBlob("x", np.ones(5))
    assert workspace.InferShapesAndTypes([net])[0]["both"] == [10]
    assert workspace.Blobs() == ["queue", "x"]


def test_an_observer_counts_the_runs_of_its_net():
    net = core.Net("observed")
    net.Relu(net.Const([1.0]), "y")
    workspace.CreateNet(net)
    observer = net.AddObserver("TimeObserver")
    workspace.RunNet(net, 3)
    net.RemoveObserver(observer)
    workspace.RunNet(net)
    assert observer.debug_info() == "Operators have run 6 times."
    assert observer.average_time() >= observer.average_time_children() > 0
    assert net.NumObservers() == 0


def test_the_native_module_has_the_functions_of_the_workspace():
    assert all(hasattr(workspace.C, name) for name in dir(workspace.C))
    net = core.Net("random_inputs")
    net.Gather([net.Relu("x", "y"), "rows"], "z")
    dimensions = [[[4, 2]], [[4, 2], [3]]]
    workspace.FillRandomNetworkInputs(net, dimensions, [["float"], ["float", "long"]])
    workspace.C.create_net(net.Proto().SerializeToString())
    workspace.C.run_net(net.Name(), 1, False)
    assert workspace.C.fetch_blob("z").shape == (3, 2)
    workspace.C.delete_net(net.Name())
    assert workspace.Nets() == []


def test_a_tensor_of_strings_is_filled_with_empty_ones():
    tensor = workspace.Workspace().create_blob("words").tensor()
    tensor.init([2], core.DataType.STRING)
    assert tensor.fetch().tolist() == [b"", b""]
    tensor.reshape([1, 3])
    assert tensor.fetch().tolist() == [[b"", b"", b""]]
