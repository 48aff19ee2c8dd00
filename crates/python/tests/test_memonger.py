"""Sharing blobs changes no result."""

import numpy as np
import pytest

from doppio import brew, core, memonger, model_helper, workspace
from doppio.proto import caffe2_pb2


def residual_model(net_type="simple"):
    model = model_helper.ModelHelper("residual")
    model.net.Proto().type = net_type
    with core.NameScope("tower"):
        x = core.ScopedBlobReference("x")
        for layer in range(6):
            y = brew.fc(model, x, f"fc{layer}", 4, 4).Tanh([], f"tanh{layer}")
            x = model.net.Sum([x, y], f"sum{layer}")
        loss = model.net.AveragedLoss(x.Sqr([], "squares").FlattenToVec([], "flat"), "loss")
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("tower/x", np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4))
    return model, loss


def written(net):
    return {blob for op in net.op for blob in op.output}


def assert_same_results(net, rewritten, results):
    workspace.RunNetOnce(net)
    expected = workspace.FetchBlobs(results)
    for blob in written(net):
        workspace.FeedBlob(blob, np.float32([np.nan]))
    workspace.CreateNet(rewritten, overwrite=True)
    workspace.RunNet(rewritten.name, 2)
    for blob, value in zip(results, expected):
        np.testing.assert_array_equal(workspace.FetchBlob(blob), value)


@pytest.mark.parametrize("net_type", ["simple", "dag"])
def test_gradients_share_blobs(net_type):
    model, loss = residual_model(net_type)
    model.AddGradientOperators([loss])
    gradients = list(model.param_to_grad.values())
    counts = [len(written(model.Proto()))]
    for activations in (False, True):
        net = memonger.share_grad_blobs(
            model.net, [loss], gradients, "tower", {"tower/fc3_grad"}, activations
        )
        assert memonger.verify_graph_equality(model.Proto(), net)
        assert memonger.verify_inplace_blobs(model.Proto(), net)
        results = [loss, "tower/x_grad", "tower/fc3_grad", "tower/fc5", *gradients]
        assert_same_results(model.Proto(), net, results)
        counts.append(len(written(net)))
    assert counts[0] > counts[1] > counts[2]
    elsewhere = memonger.share_grad_blobs(model.net, [loss], gradients, "other")
    assert elsewhere == model.Proto()


def test_a_forward_net_needs_few_blobs():
    model, loss = residual_model()
    model.net.AddExternalOutput("tower/sum2")
    nets = [
        memonger.optimize_inference_for_dag(model.net, ["tower/x"], "tower/"),
        memonger.optimize_inference_fast(model.Proto(), ["tower/x"]),
    ]
    for net in nets:
        assert_same_results(model.Proto(), net, [loss, "tower/sum2"])
        assert len(written(net)) == 5


def test_statistics_count_the_largest_of_each_group():
    model, _ = residual_model()
    workspace.RunNetOnce(model.net)
    sizes = memonger.collect_blob_sizes(model.Proto())
    found = memonger.optimize_interference(model.Proto(), [], blob_sizes=sizes)
    baseline, optimized = memonger.compute_statistics(found.assignments)
    assert baseline == sum(sizes.values())
    assert baseline - optimized == (20 - 3) * 48


def test_state_nested_nets_and_other_devices_are_left_alone():
    inner = core.Net("inner")
    inner.Relu("b", "seen")
    net = core.Net("outer")
    net.Relu("x", "a")
    net.Add(["a", "state"], "b")
    net.Relu("b", "state")
    net.Relu("state", "remote", device_option=core.DeviceOption(caffe2_pb2.CUDA))
    net.IsEmpty("remote", "flag")
    net.If("flag", [], then_net=inner.Proto())
    del net.Proto().external_input[:]
    assert memonger.optimize_inference_fast(net.Proto(), []) == net.Proto()


def test_freeing_lowers_the_peak():
    model, loss = residual_model()
    net = memonger.release_blobs_when_used(model.Proto(), {"tower/fc0"})
    assert_same_results(model.Proto(), net, [loss, "tower/fc0"])
    assert not memonger.verify_graph_equality(model.Proto(), net)
    shapes = {blob: [12] for blob in written(net)}
    types = dict.fromkeys(shapes, caffe2_pb2.TensorProto.FLOAT)
    cpu = caffe2_pb2.DeviceOption()
    total, peak, by_type = memonger.estimate_memory_usage([net], shapes, types, cpu)
    assert (total, peak, by_type["FC"]) == (21 * 48, 4 * 48, 6 * 48)


@pytest.mark.parametrize("seed", range(20))
def test_no_group_holds_two_live_blobs(seed):
    lives = np.random.default_rng(seed).integers([0, 1, 1], [20, 6, 100], (15, 3)).tolist()
    ranges = {
        f"b{index}": memonger.LiveRange(born, born + span, size)
        for index, (born, span, size) in enumerate(sorted(lives))
    }
    usages = []
    for algorithm in memonger.AssignmentAlgorithm:
        groups = memonger.compute_assignments(ranges, ["b3"], algorithm)
        memonger.verify_assignments(groups)
        assert sorted(member for group in groups for member in group) == sorted(ranges.items())
        assert [("b3", ranges["b3"])] in groups
        usages.append(memonger.get_memory_usage(groups))
    assert usages[1] <= usages[0] < sum(life.size for life in ranges.values())


def test_a_small_blob_need_not_take_the_place_of_a_large_one():
    lives = {"large": (0, 1, 50), "small": (2, 4, 3), "later": (3, 4, 40)}
    members = [(blob, memonger.LiveRange(*life)) for blob, life in lives.items()]
    assert memonger.get_memory_usage(memonger.compute_assignments_greedy(members)) == 90
    assert memonger.get_memory_usage(memonger.compute_assignments_dp(members, [])) == 53
    with pytest.raises(AssertionError, match="`small` is still needed"):
        memonger.verify_assignments([members])


def test_the_deepest_input_is_computed_first():
    pytest.importorskip("networkx")
    net = core.Net("branches")
    net.Sum([net.Relu("x", "short"), net.Relu("x", "start").Tanh([], "long")], "y")
    graph = memonger.compute_interference_graph(net.Proto().op)
    assert list(graph.edges(data="deps")) == [
        (0, 3, {"short"}),
        (1, 2, {"start"}),
        (2, 3, {"long"}),
    ]
    assert memonger.topological_sort_traversal_longest_path(graph) == [1, 2, 0, 3]
