import pickle

import numpy as np
import pytest

from doppio import core, schema, task, utils, workspace
from doppio.proto import caffe2_pb2


def wiring(net):
    return [(op.type, list(op.input), list(op.output)) for op in net.Proto().op]


def test_scopes_apply_to_strings_but_not_to_references():
    net = core.Net("scoped")
    gpu = core.DeviceOption(caffe2_pb2.CUDA, 1)
    with core.NameScope("a"), core.NameScope("b"), core.DeviceScope(gpu):
        net.Add(["x", core.BlobReference("y")], "z").Relu([], "r")
    assert wiring(net) == [("Add", ["a/b/x", "y"], ["a/b/z"]), ("Relu", ["a/b/z"], ["a/b/r"])]
    assert net.external_inputs == ["a/b/x", "y"]
    assert net.Proto().op[1].device_option == gpu


def test_made_up_names_never_repeat():
    nets = [core.Net("same"), core.Net("same")]
    names = [blob for net in nets * 3 for blob in (net.Relu("x"), *net.Split("x", 2))]
    assert len(set(names)) == 18


def test_an_unknown_operator_suggests_a_known_one():
    with pytest.raises(AttributeError, match="did you mean Softmax"):
        core.Net("typo").Sofmax("x", "y")
    with pytest.raises(AttributeError, match=r"`ZeroInit`$"):
        core.Net("other").ZeroInit("x", "y")


@pytest.mark.parametrize(
    ("value", "field"),
    [
        (True, "i"),
        (np.float32(1), "f"),
        ("text", "s"),
        ((1, np.int32(2)), "ints"),
        ([1, 2.5], "floats"),
        (np.ones((2, 2)), "floats"),
        (np.array([True]), "ints"),
        (["a", b"b"], "strings"),
        (caffe2_pb2.NetDef(name="n"), "n"),
    ],
)
def test_an_argument_goes_to_the_field_for_its_type(value, field):
    assert [f.name for f, _ in utils.MakeArgument("a", value).ListFields()] == ["name", field]


def test_constants_keep_their_values():
    net = core.Net("constants")
    values = [True, 3, [[1.5, 2]], [b"text"]]
    blobs = [net.Const(value) for value in values]
    workspace.RunNetOnce(net)
    assert [array.tolist() for array in workspace.FetchBlobs(blobs)] == values


def test_a_partial_clone_keeps_only_what_its_outputs_need():
    net = core.Net("whole")
    hidden = net.Relu("x", "h")
    net.Tanh(hidden, "unused")
    total = net.Add([hidden, "bias"], "y")
    part, outputs = net.ClonePartial("part", {hidden: "given"}, [total])
    assert wiring(part) == [("Add", ["given", "bias"], ["part/y"])]
    assert (part.external_inputs, outputs) == (["given", "bias"], ["part/y"])


def test_a_plan_survives_its_definition():
    init, count = core.Net("init"), core.Net("count")
    counter = init.Const([0], "counter")
    count.Iter(counter, counter)
    steps = [init, core.execution_step("loop", count, num_iter=4)]
    plan = core.Plan(core.execution_step("all", steps))
    assert core.Plan.create_from_proto(plan.Proto()).Proto() == plan.Proto()
    assert pickle.loads(pickle.dumps(plan.Proto())) == plan.Proto()
    workspace.RunPlan(plan)
    assert workspace.FetchBlob(counter).tolist() == [4]


def test_a_record_feeds_and_fetches_its_blobs():
    net = core.Net("records")
    fields = schema.Struct(("ids", schema.List(np.int64)), ("label", np.float32))
    record = net.set_input_record(fields)
    assert record.field_names() == ["ids:lengths", "ids:values", "label"]
    assert net.external_inputs == record.field_blobs()
    schema.FeedRecord(record, [[2], [7, 8], [0.5]])
    assert schema.FetchRecord(record).ids.values().tolist() == [7, 8]
    assert net.Clone("copy", {record.label(): "y"}).input_record()["label"]() == "y"


def test_the_tasks_of_a_group_run_at_the_same_time():
    workspace.RunOperatorOnce(core.CreateOperator("CreateBlobsQueue", [], "queue"))
    reader, writer = core.Net("reader"), core.Net("writer")
    writer.EnqueueBlobs(["queue", writer.Const([5], "sent")], "sent")
    with task.TaskGroup() as group, task.Node("here"):
        reading = task.Task(reader, outputs=[reader.DequeueBlobs("queue", "received")])
        task.Task(writer)
    workspace.RunPlan(group.to_task().get_step())
    assert (reading.node, reading.outputs()[0].fetch().tolist()) == ("here", [5])
