"""Layers against NumPy, and the nets that are generated from them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from doppio import brew, core, optimizer, regularizer, schema, workspace
from doppio import layer_model_instantiator as instantiator
from doppio.layer_model_helper import LayerModelHelper
from doppio.layers import get_sparse_lookup_predictor_version, layers
from doppio.layers.tags import Tags
from doppio.modeling.parameter_sharing import ParameterSharing

X = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
LABELS = np.float32([[0], [1], [1], [0], [1]])
LOGITS = X[:, :1].copy()
LENGTHS = np.int32([2, 1, 3])
IDS = np.int64([3, 0, 3, 1, 5, 2])
SCORES = np.float32([1, 2, 3, 4, 5, 6])


@pytest.fixture
def model():
    made = LayerModelHelper("model", schema.Struct(), schema.Struct())
    made.default_optimizer = optimizer.SgdOptimizer(0.2)
    return made


def fed(model, fields, *arrays):
    with core.NameScope(f"input_{len(workspace.Blobs())}"):
        record = schema.NewRecord(model.net, fields)
    schema.FeedRecord(record, arrays)
    return record


def column(model, array):
    return fed(model, schema.Scalar((array.dtype, array.shape[1:])), array)


def struct(model, **arrays):
    return schema.Struct(*((name, column(model, array)) for name, array in arrays.items()))


def id_list(model, scored=False, ids=IDS):
    keys = schema.Scalar(np.int64, metadata=schema.Metadata(categorical_limit=6))
    if scored:
        return fed(model, schema.Map(keys, np.float32), LENGTHS, ids, SCORES)
    return fed(model, schema.List(keys), LENGTHS, ids)


def by_example(rows):
    return np.split(rows, np.cumsum(LENGTHS)[:-1])


def fetch(record):
    arrays = [workspace.FetchBlob(blob) for blob in record.field_blobs()]
    return arrays[0] if len(arrays) == 1 else arrays


def forward(model, output, runs=1):
    model.output_schema = schema.Struct(("output", output))
    init_net, net = instantiator.generate_training_nets_forward_only(model)
    workspace.RunNetOnce(init_net)
    workspace.CreateNet(net)
    workspace.RunNet(net, runs)
    return fetch(output)


def predict(model, output):
    workspace.RunNetOnce(instantiator.generate_predict_net(model))
    return fetch(output)


def train(model, loss, runs=1):
    model.loss = loss
    model.output_schema = schema.Struct()
    init_net, net = instantiator.generate_training_nets(model)
    workspace.RunNetOnce(init_net)
    before = parameters(model)
    workspace.CreateNet(net)
    workspace.RunNet(net, runs)
    return before


def parameters(model):
    return [workspace.FetchBlob(blob) for blob in model.get_parameter_blobs()]


def close(found, expected):
    assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def normalized(axis, epsilon):
    return (X - X.mean(axis, keepdims=True)) / np.sqrt(X.var(axis, keepdims=True) + epsilon)


def cross_entropy(labels):
    return (np.logaddexp(0, LOGITS) - LOGITS * labels).ravel()


# A layer, its arguments, and its output as a function of its parameters.
DENSE = [
    ("FC", {"output_dims": 3}, lambda w, b: X @ w.T + b),
    ("FC", {"output_dims": 3, "transposed": True}, lambda w, b: X @ w + b),
    (
        "FC",
        {"output_dims": 3, "clip_param": [0.0, None]},
        lambda w, b: X @ w.clip(0).T + b.clip(0),
    ),
    (
        "FC",
        {"output_dims": 3, "max_fc_size": 8},
        lambda w, b, v, c: np.hstack([X @ w.T + b, X @ v.T + c]),
    ),
    ("FCWithoutBias", {"output_dims": 2}, lambda w: X @ w.T),
    ("AddBias", {}, lambda b: X + b),
    ("BatchNormalization", {"scale_init_value": 2.0}, lambda *_: 2 * normalized(0, 1e-5)),
    ("LayerNormalization", {}, lambda *_: normalized(1, 1e-4)),
    (
        "RandomFourierFeatures",
        {"output_dims": 8, "sigma": 1.0},
        lambda w, b: np.cos(X @ w.T + b) / 2,
    ),
    ("ArcCosineFeatureMap", {"output_dims": 3, "s": 2}, lambda w, b: (X @ w.T + b).clip(0) ** 2),
]


@pytest.mark.parametrize(("layer", "arguments", "expected"), DENSE)
def test_a_dense_layer_computes_its_formula(model, layer, arguments, expected):
    output = getattr(model, layer)(column(model, X), **arguments)
    found = forward(model, output)
    close(found, expected(*parameters(model)))
    assert output.field_type().shape == found.shape[1:]


def test_a_convolution_keeps_the_size_of_its_images(model):
    found = forward(model, model.Conv(column(model, X.reshape(5, 4, 1, 1)), 1, 3, 1, 1, 1))
    kernel = parameters(model)[0].ravel()
    close(found.reshape(5, 4), [np.correlate(row, kernel, "same") for row in X])


ERRORS = np.abs(LOGITS - LABELS)
CHANCES = 1 / (1 + np.exp(-LOGITS))
LOSSES = [
    ("BatchMSELoss", {}, {"prediction": LOGITS}, np.mean(ERRORS**2) / 2),
    (
        "BatchHuberLoss",
        {},
        {"prediction": LOGITS},
        np.where(ERRORS < 1, ERRORS**2 / 2, ERRORS - 0.5).mean(),
    ),
    (
        "BatchSigmoidCrossEntropyLoss",
        {},
        {"prediction": LOGITS, "label": LABELS},
        cross_entropy(LABELS).mean(),
    ),
    ("BatchLRLoss", {"average_loss": False}, {"logit": LOGITS}, cross_entropy(LABELS).sum()),
    (
        "BatchLRLoss",
        {},
        {"logit": LOGITS, "weight": SCORES[:5]},
        cross_entropy(LABELS) @ SCORES[:5] / 5,
    ),
    (
        "BatchLRLoss",
        {"pos_label_target": 0.9, "neg_label_target": 0.2},
        {"logit": LOGITS},
        cross_entropy(0.2 + 0.7 * LABELS).mean(),
    ),
    (
        "BatchLRLoss",
        {"focal_gamma": 2.0},
        {"logit": LOGITS, "prediction": CHANCES},
        cross_entropy(LABELS) @ (CHANCES - LABELS).ravel() ** 2 / 5,
    ),
]


@pytest.mark.parametrize(("layer", "arguments", "fields", "expected"), LOSSES)
def test_a_loss_computes_its_formula(model, layer, arguments, fields, expected):
    record = struct(model, **{"label": LABELS.ravel(), **fields})
    close(forward(model, getattr(model, layer)(record, **arguments)), expected)


def test_a_softmax_loss_takes_smoothed_labels(model):
    matrix = np.eye(4) * 0.6 + 0.1
    classes = np.int32([0, 3, 1, 1, 2])
    record = struct(model, prediction=X, label=classes)
    chances, loss = forward(model, model.BatchSoftmaxLoss(record, label_smoothing_matrix=matrix))
    close(chances, np.exp(X) / np.exp(X).sum(1, keepdims=True))
    close(loss, -(matrix[classes] * np.log(chances)).sum(1).mean())


@pytest.mark.parametrize(
    ("layer", "penalty"),
    [
        ("BPRLoss", lambda gap: np.logaddexp(0, gap)),
        ("MarginRankLoss", lambda gap: (gap + 0.1).clip(0)),
    ],
)
def test_a_ranking_loss_pairs_each_negative_with_its_example(model, layer, penalty):
    positives = np.float32([1.5, 2, 5])
    negatives = fed(model, schema.List(np.float32), LENGTHS, SCORES)
    record = struct(model, pos_prediction=positives) + schema.Struct(("neg_prediction", negatives))
    expected = penalty(SCORES - positives.repeat(LENGTHS)).sum()
    close(forward(model, getattr(model, layer)(record)), expected)


@pytest.mark.parametrize(
    ("layer", "arguments", "runs", "expected"),
    [
        ("ConstantWeight", {}, 1, 3),
        ("BlobWeightedSum", {"init_weights": [1, -1]}, 1, -2),
        ("HomotopyWeight", {"half_life": 3, "quad_life": 9}, 3, 3),
        ("AdaptiveWeight", {"weights": [1, 0.5]}, 1, 4 - np.log(2) / 2),
        ("AdaptiveWeight", {"estimation_method": "inv_var"}, 1, 3),
    ],
)
def test_losses_are_added_with_weights(model, layer, arguments, runs, expected):
    record = struct(model, first=np.float32([[2]]), second=np.float32([[4]]))
    close(forward(model, getattr(model, layer)(record, **arguments), runs), expected)


@pytest.mark.parametrize(
    ("reducer", "scored", "pool"),
    [
        ("Sum", False, lambda rows, _: rows.sum(0)),
        ("Sum", True, lambda rows, _: rows.sum(0)),
        ("Mean", False, lambda rows, _: rows.mean(0)),
        ("Sqrt", False, lambda rows, _: rows.sum(0) / np.sqrt(len(rows))),
        ("Max", False, lambda rows, _: rows.max(0)),
        ("LogSumExp", False, lambda rows, _: np.log(np.exp(rows).sum(0))),
        ("WeightedSum", True, lambda rows, scores: scores @ rows),
        ("WeightedMean", True, lambda rows, scores: scores @ rows / len(rows)),
    ],
)
def test_a_look_up_pools_the_rows_of_each_example(model, reducer, scored, pool):
    found = forward(model, model.SparseLookup(id_list(model, scored), 3, reducer))
    rows = parameters(model)[0][IDS]
    close(found, list(map(pool, by_example(rows), by_example(SCORES))))


def test_a_table_may_be_quantized_for_prediction(model):
    output = model.SparseLookup(id_list(model), 8, "Sum")
    exact = forward(model, output)
    table = model.layers[0].w
    workspace.RunOperatorOnce(core.CreateOperator("FloatToFused8BitRowwiseQuantized", table, table))
    with brew.arg_scope([get_sparse_lookup_predictor_version], version="fused_uint8rowwise"):
        assert_allclose(predict(model, output), exact, atol=0.01)


def test_training_changes_only_the_rows_and_the_positions_that_occur(model):
    ids = id_list(model)
    scores = model.PositionWeighted(ids).position_weights
    scored = schema.Map(ids.items, scores, lengths_blob=ids.lengths)
    pooled = model.SparseLookup(scored, 2, "PositionWeighted")
    before = train(model, model.SumElements(pooled, 1))
    positions, table, _ = parameters(model)
    assert_array_equal(positions != before[0], [1, 1, 1, 0, 0, 0])
    close(before[1] - table, 0.2 * np.bincount(IDS).repeat(2).reshape(6, 2))


def test_ids_are_brought_into_range(model):
    hashed = model.SparseFeatureHash(id_list(model, ids=IDS - 2), modulo=3, use_hashing=False)
    assert_array_equal(forward(model, hashed)[1], (IDS - 2) % 3)
    assert layers.get_categorical_limit(hashed) == 3


def test_lists_of_ids_are_merged(model):
    lists = schema.Tuple(id_list(model), id_list(model, ids=np.full(6, 3)))
    lengths, ids = forward(model, model.MergeIdLists(lists))
    assert lengths.tolist() == [2, 1, 4]
    assert ids.tolist() == [0, 3, 3, 1, 2, 3, 5]


def test_only_training_numbers_new_ids(model):
    ids = column(model, np.int64([70, 9, 70]))
    indices = model.MapToRange(ids, 10).indices
    assert forward(model, indices).tolist() == [1, 2, 1]
    schema.FeedRecord(ids, [np.int64([9, 8])])
    assert predict(model, indices).tolist() == [2, 0]


def test_sparse_features_get_fixed_positions(model):
    features = fed(model, schema.Map(np.int64, np.float32), LENGTHS, IDS, SCORES)
    spec = schema.FeatureSpec("FLOAT", ["three", "five"], [3, 5])
    dense = model.FeatureSparseToDense(schema.Struct(("floats", features)), [("floats", spec)])
    assert forward(model, dense).tolist() == [[1, 0], [3, 0], [0, 5]]


def test_columns_are_cut_and_joined(model):
    left, right = model.Split(column(model, X), split=[1, 3]).all_scalars()
    swapped = model.Concat(schema.Tuple(right, left))
    assert swapped.field_type().shape == (4,)
    assert_array_equal(forward(model, swapped), np.roll(X, -1, 1))


def test_gathered_examples_keep_their_lists(model):
    record = struct(model, indices=np.int32([2, 0])) + schema.Struct(("record", id_list(model)))
    lengths, ids = forward(model, model.GatherRecord(record))
    assert lengths.tolist() == [3, 2]
    assert ids.tolist() == [1, 5, 2, 3, 0]


def test_collectors_keep_some_of_the_rows_of_all_runs(model):
    rows = column(model, X)
    window = model.LastNWindowCollector(rows, 7)
    sample = model.ReservoirSampling(schema.Struct(("data", rows)), 3)
    kept = schema.Tuple(window.last_n, window.num_visited, sample.reservoir)
    last, seen, chosen = forward(model, kept, runs=2)
    assert_array_equal(last, X[[2, 3, 4, 3, 4, 0, 1]])
    assert seen == 10
    assert [row in X.tolist() for row in chosen.tolist()] == [True] * 3


def test_sampled_training_computes_only_the_drawn_outputs(model):
    drawn = model.UniformSampling(column(model, np.int32([7])), 4, 10)
    fields = [("indices", drawn.samples), ("sampling_prob", drawn.sampling_prob)]
    scores = model.SamplingTrain(struct(model, input=X) + schema.Struct(*fields), "FC", 10)
    sampled = forward(model, scores)
    samples = fetch(drawn.samples)
    assert samples[0] == 7
    assert len(set(samples)) == 4
    close(sampled, predict(model, scores)[:, samples] - np.log(0.4))


def test_an_operator_is_a_layer_whose_type_is_inferred(model):
    output = model.Relu(column(model, X), 1)
    assert output.field_type() == np.dtype((np.float32, (4,)))
    assert_array_equal(forward(model, output), X.clip(0))
    with pytest.raises(AttributeError, match="Rellu"):
        model.Rellu(output, 1)


def test_each_kind_of_net_has_its_own_layers(model):
    dropped = model.Dropout(column(model, X), ratio=0.5)
    with Tags(Tags.TRAIN_ONLY):
        model.Tanh(dropped, 1)
    model.BatchMSELoss(schema.Struct(("label", dropped), ("prediction", dropped)))
    found = forward(model, dropped)
    assert np.all((found == 0) | (found == 2 * X))
    assert_array_equal(predict(model, dropped), X)

    nets = [
        instantiator.generate_training_nets_forward_only(model)[1],
        instantiator.generate_eval_net(model),
        instantiator.generate_predict_net(model),
    ]
    kinds = [{op.type for op in net.Proto().op} & {"Tanh", "AveragedLoss"} for net in nets]
    assert kinds == [{"Tanh", "AveragedLoss"}, {"AveragedLoss"}, set()]


def test_a_penalty_joins_the_loss_and_a_fixed_parameter_stays(model):
    penalty = regularizer.L2Norm(0.5)
    output = model.FC(column(model, X), 1, weight_reg=penalty, bias_optim=model.NoOptim)
    weights, bias = train(model, model.SumElements(output, 1))
    close(parameters(model)[0], weights - 0.2 * (X.sum(0) + weights))
    assert parameters(model)[1] == bias


def shared_towers(model, widths):
    outputs = []
    with ParameterSharing({"right": "left"}):
        for side, width in zip(["left", "right"], widths):
            source = column(model, X)
            with core.NameScope(side):
                outputs.append(model.FCWithoutBias(source, width))
    return schema.Tuple(*outputs)


def test_a_shared_parameter_is_updated_once_with_both_gradients(model):
    total = model.Add(shared_towers(model, [1, 1]), 1)
    before = train(model, model.SumElements(total, 1))
    assert len(set(model.get_parameter_blobs())) == 1
    close(parameters(model)[0], before[0] - 0.2 * 2 * X.sum(0))


def test_a_shared_parameter_has_one_shape(model):
    with pytest.raises(ValueError, match=r"left/fc_without_bias/w.*\[1, 4\], \[2, 4\]"):
        shared_towers(model, [1, 2])


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda model, x: model.FC(schema.Tuple(x, x), 2), "expected a Scalar"),
        (lambda model, x: model.SparseLookup(x, 2, "Sum"), "expected an IdList"),
        (lambda model, x: model.SparseLookup(id_list(model), 2, "Median"), "Median"),
        (lambda model, x: model.BatchLRLoss(schema.Struct(("logit", x))), "label"),
        (lambda model, x: model.Split(x, 3), "cannot cut 4 into 3"),
        (lambda model, x: model.Dropout(x, ratio=1), "ratio"),
    ],
)
def test_a_mistake_is_named_when_the_layer_is_added(model, add, message):
    with pytest.raises(ValueError, match=message):
        add(model, column(model, X))
