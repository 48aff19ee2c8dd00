"""Replicas of a model train as one model would on all their batches."""

import numpy as np
import pytest

from doppio import brew, core, optimizer, workspace
from doppio import data_parallel_model as parallel
from doppio.model_helper import ModelHelper
from doppio.proto import caffe2_pb2

RANDOM = np.random.default_rng(0)
BATCH = {
    "x": RANDOM.normal(size=(12, 2, 3, 3)).astype(np.float32),
    "rows": RANDOM.integers(5, size=12).astype(np.int32),
    "target": RANDOM.normal(size=(12, 2)).astype(np.float32),
}


def given(*shape):
    values = np.sin(np.arange(np.prod(shape), dtype=np.float32))
    return "GivenTensorFill", {"values": values}


def forward(model, loss_scale, normalise=False):
    order = model.arg_scope["order"]
    channels = 2 if order == "NCHW" else 3
    out = brew.conv(model, "x", "conv", channels, 2, 1, given(2, channels))
    if normalise:
        out = brew.spatial_bn(model, out, "bn", 2, is_test=False)
    out = brew.tanh(model, out, "tanh")
    out = brew.fc(model, out, "fc", 36 // channels, 2, given(2, 36 // channels))
    table = model.param_init_net.ConstantFill([], "table", shape=[5, 2], value=0.5)
    model.AddParameter(table)
    out = model.net.Add([out, model.net.Gather([table, "rows"])], "out")
    loss = model.net.AveragedLoss(model.net.SquaredL2Distance([out, "target"]))
    return [model.net.Scale(loss, "loss", scale=loss_scale)]


def sgd(model):
    return optimizer.build_sgd(model, 0.1, momentum=0.5, sparse_dedup_aggregator="sum")


def feed(devices, shard=0, shards=1):
    for name, array in BATCH.items():
        for device, part in zip(devices, np.split(np.split(array, shards)[shard], len(devices))):
            workspace.FeedBlob(f"cpu_{device}/{name}", part)


def train(devices, normalise=False, order="NCHW", rendezvous=None, **options):
    workspace.ResetWorkspace()
    model = ModelHelper(arg_scope={"order": order})
    parallel.Parallelize_CPU(
        model,
        lambda model: None,
        lambda model, scale: forward(model, scale, normalise),
        optimizer_builder_fun=sgd,
        devices=devices,
        rendezvous=rendezvous,
        combine_spatial_bn=normalise,
        **options,
    )
    feed(devices, *((rendezvous["shard_id"], rendezvous["num_shards"]) if rendezvous else ()))
    parallel.RunInitNet(model)
    parallel.RunNet(model, 3)
    return model


def trained(model):
    return {param: workspace.FetchBlob(param) for param in model.params}


def assert_same_training(found, alone):
    for param, value in found.items():
        expected = alone[f"cpu_0/{parallel.stripBlobName(param)}"]
        np.testing.assert_allclose(value, expected, atol=1e-4, err_msg=str(param))


@pytest.mark.parametrize("shared_model", [False, True])
@pytest.mark.parametrize("devices", [[0, 1], [2, 10, 1]])
@pytest.mark.parametrize(("normalise", "order"), [(False, "NCHW"), (True, "NCHW"), (True, "NHWC")])
def test_replicas_train_as_one_model(devices, shared_model, normalise, order):
    alone = trained(train([0], normalise, order))
    found = trained(train(devices, normalise, order, shared_model=shared_model))
    assert len(found) == len(alone) * (1 if shared_model else len(devices))
    assert_same_training(found, alone)


@pytest.mark.parametrize("shared_model", [False, True])
@pytest.mark.parametrize("option", ["optimize_gradient_memory", "dynamic_memory_management"])
def test_saving_memory_changes_no_result(option, shared_model):
    def memory():
        return sum(map(workspace.GetBlobSizeBytes, workspace.Blobs()))

    expected = trained(train([0, 1], True, shared_model=shared_model))
    before = memory()
    found = trained(train([0, 1], True, shared_model=shared_model, **{option: True}))
    np.testing.assert_equal(found, expected)
    assert memory() < before


@pytest.mark.parametrize("shared_model", [False, True])
def test_training_resumes_from_the_checkpoint_blobs(shared_model):
    model = train([0, 1], True, shared_model=shared_model)
    saved = {blob: workspace.FetchBlob(blob) for blob in parallel.GetCheckpointParams(model)}
    parallel.RunNet(model, 1)
    expected = trained(model)
    workspace.RunNetOnce(model.param_init_net)
    for blob, value in saved.items():
        workspace.FeedBlob(blob, value)
    parallel.FinalizeAfterCheckpoint(model)
    parallel.RunNet(model, 1)
    np.testing.assert_equal(trained(model), expected)
    assert workspace.FetchBlob(parallel.GetLearningRateBlobNames(model)[0]) == pytest.approx(0.1)


@pytest.mark.parametrize("shared_model", [False, True])
def test_a_test_model_reads_the_trained_parameters(shared_model):
    def scores(model, loss_scale):
        brew.fc(model, "tanh", "fc", 18, 2)

    train([0, 1], shared_model=shared_model)
    model = ModelHelper(init_params=False)
    parallel.Parallelize_CPU(model, lambda model: None, scores, devices=[0, 1])
    workspace.RunNetOnce(model.net)
    x, weight, bias = workspace.FetchBlobs(["cpu_1/tanh", "cpu_0/fc_w", "cpu_0/fc_b"])
    expected = x.reshape(6, 18) @ weight.T + bias
    np.testing.assert_allclose(workspace.FetchBlob("cpu_1/fc"), expected, atol=1e-5)


@pytest.mark.parametrize(("nesterov", "expected"), [(False, [2, 5]), (True, [1, 3.5])])
def test_blocks_are_filtered_with_momentum(nesterov, expected):
    def forward(model, loss_scale):
        weight = model.param_init_net.ConstantFill([], "w", shape=[1], value=0.0)
        model.AddParameter(weight)
        return [model.net.Mul([weight, "x"], "loss")]

    def update(model):
        for param in model.GetParams():
            model.net.Add([param, model.param_to_grad[param]], param)

    model = ModelHelper()
    parallel.Parallelize_CPU_BMUF(
        model, lambda model: None, forward, update, devices=[0, 1], nesterov=nesterov
    )
    workspace.FeedBlob("cpu_0/x", np.array([0.5], np.float32))
    workspace.FeedBlob("cpu_1/x", np.array([1.5], np.float32))
    parallel.RunInitNet(model)
    for value in expected:
        parallel.RunNet(model, 2)
        assert workspace.FetchBlobs(["cpu_0/w", "cpu_1/w"]) == [value, value]


def test_only_copies_cross_from_one_gpu_to_another():
    model = ModelHelper()
    parallel.Parallelize_GPU(
        model,
        lambda model: None,
        lambda model, scale: forward(model, scale, True),
        optimizer_builder_fun=sgd,
        devices=[0, 1],
        combine_spatial_bn=True,
    )
    for op in [*model.InitProto().op, *model.Proto().op]:
        blobs = op.output if op.type == "Copy" else [*op.input, *op.output]
        owners = {blob[:5] for blob in blobs if blob.startswith("gpu_")}
        assert owners <= {f"gpu_{op.device_option.device_id}"}, op


def test_a_net_moves_into_a_replica_and_a_predictor_out_of_one():
    net = core.Net("rectify")
    net.Relu("x", "y")
    (op,) = parallel.ConvertNetForDevice(net, core.DeviceOption(caffe2_pb2.CUDA, 1)).Proto().op
    assert (op.input, op.output, op.device_option.device_id) == (["gpu_1/x"], ["gpu_1/y"], 1)
    predictor, params = parallel.ExtractPredictorNet(train([0, 1]), ["x"], ["tanh"], None)
    assert (predictor.external_outputs, params) == (["tanh"], ["cpu_0/conv_b", "cpu_0/conv_w"])
