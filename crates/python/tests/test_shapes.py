"""InferShapesAndTypes, held against what a run leaves in the workspace."""

import numpy as np
import pytest

from doppio import brew, core, model_helper, optimizer, workspace


def shapes_in_workspace():
    values = {name: workspace.FetchBlob(name) for name in workspace.Blobs()}
    return {name: list(x.shape) for name, x in values.items() if isinstance(x, np.ndarray)}


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("rule", ["sgd", "adagrad", "adam", "rms_prop"])
def test_every_blob_of_a_trained_recommender_has_its_real_shape(rule, typed):
    model = model_helper.ModelHelper("recommender")
    table = model.param_init_net.UniformFill([], "table", shape=[10, 4])
    bags = model.net.SparseLengthsSum([table, "ids", "lengths"], "bags")
    picked = model.net.Gather([table, "users"], "picked")
    both, _ = model.net.Concat([bags, picked], ["both", "sizes"], axis=1)
    scores = brew.fc(model, model.net.StopGradient(both, "frozen"), "scores", 8, 2)
    _, loss = model.net.SoftmaxWithLoss([scores, "labels"], ["softmax", "loss"])
    model.AddGradientOperators([loss])
    getattr(optimizer, f"build_{rule}")(model, base_learning_rate=0.1)
    inputs = {
        "ids": np.int64([1, 2, 3, 4, 5]),
        "lengths": np.int32([2, 2, 1]),
        "users": np.int32([0, 9, 9]),
        "labels": np.int32([0, 1, 0]),
    }
    types = {**dict.fromkeys(inputs, core.DataType.INT32), "ids": core.DataType.INT64}
    shapes, _ = workspace.InferShapesAndTypes(
        [model.param_init_net, model.net],
        {name: x.shape for name, x in inputs.items()},
        blob_types=types if typed else None,
    )

    for name, x in inputs.items():
        workspace.FeedBlob(name, x)
    workspace.RunNetOnce(model.param_init_net)
    workspace.RunNetOnce(model.net)
    assert shapes == shapes_in_workspace()


def test_a_size_that_depends_on_the_elements_needs_the_elements():
    net = core.Net("distinct")
    net.Unique("ids", "unique")
    types = {"ids": core.DataType.INT32}
    assert workspace.InferShapesAndTypes([net], {"ids": [5]}, blob_types=types)[0] == {"ids": [5]}
    workspace.FeedBlob("ids", np.int32([7, 8, 7, 9, 9]))
    assert workspace.InferShapesAndTypes([net])[0]["unique"] == [3]


def test_shapes_follow_computed_shapes_and_branches_without_allocating():
    then, otherwise, net = core.Net("then"), core.Net("otherwise"), core.Net("net")
    then.Relu("x", "y")
    otherwise.Tanh("x", "y")
    net.If("flag", "y", then_net=then.Proto(), else_net=otherwise.Proto())
    net.Reshape(["y", net.Shape("like", "shape")], ["z", "old"])
    huge = 1 << 20
    shapes, _ = workspace.InferShapesAndTypes(
        [net], {"x": [huge, huge], "like": [4, huge, 1 << 18]}
    )
    assert shapes["z"] == [4, huge, 1 << 18]
