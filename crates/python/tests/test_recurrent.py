"""Recurrent layers against NumPy, and their gradients against finite differences."""

import itertools

import numpy as np
import pytest

from doppio import core, crf, crf_predict, gru_cell, memonger, recurrent, rnn_cell, workspace
from doppio.attention import AttentionType
from doppio.model_helper import ExtractPredictorNet, ModelHelper
from doppio.models.seq2seq import seq2seq_util
from doppio.models.seq2seq.beam_search import BeamSearchForwardOnly

STEPS, EXAMPLES, FEATURES, SIZE = 3, 2, 2, 3
fetch = workspace.FetchBlob


@pytest.fixture
def random():
    return np.random.default_rng(0)


def feed(random, **shapes):
    for name, shape in shapes.items():
        workspace.FeedBlob(name, random.uniform(-1, 1, shape).astype(np.float32))


def initialize(model, random):
    workspace.RunNetOnce(model.param_init_net)
    feed(random, **{str(param): fetch(param).shape for param in model.params})


@pytest.fixture
def model(random):
    feed(random, x=(STEPS, EXAMPLES, FEATURES), h=(1, EXAMPLES, SIZE), c=(1, EXAMPLES, SIZE))
    workspace.FeedBlob("lengths", np.int32([STEPS, 1]))
    return ModelHelper("model")


def layer(model, build=rnn_cell.LSTM, states=("h", "c"), sizes=SIZE, **options):
    return build(model, "x", "lengths", states, FEATURES, sizes, "rnn", **options)


def check_gradients(model, random, output, inputs):
    """Along a random direction for each of `inputs` and of the parameters."""
    loss = model.net.SumElements(model.net.Sin(output))
    forward = model.net.Clone("forward")
    grads = model.net.AddGradientOperators([loss])
    initialize(model, random)
    workspace.RunNetOnce(model.net)
    for blob in [*inputs, *model.params]:
        start = fetch(blob)
        direction = random.choice([-1, 1], start.shape).astype(np.float32)
        losses = []
        for step in (3e-3, -3e-3, 0):
            workspace.FeedBlob(blob, start + step * direction)
            workspace.RunNetOnce(forward)
            losses.append(fetch(loss))
        slope = (losses[0] - losses[1]) / 6e-3
        assert np.vdot(fetch(grads[blob]), direction) == pytest.approx(slope, 0.02, 2e-3), blob


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def dense(name, x):
    return x @ fetch(f"rnn/{name}_w").T + fetch(f"rnn/{name}_b")


def test_an_lstm_keeps_the_state_of_an_example_that_has_ended(model, random):
    outputs = layer(model, forget_bias=0.5)
    initialize(model, random)
    workspace.RunNetOnce(model.net)
    states = np.stack([fetch("h")[0], fetch("c")[0]])
    for step, x in enumerate(fetch("x")):
        i, f, o, g = np.split(dense("i2h", x) + dense("gates_t", states[0]), 4, axis=1)
        memory = sigmoid(f + 0.5) * states[1] + sigmoid(i) * np.tanh(g)
        is_running = step < fetch("lengths")[:, None]
        states = np.where(is_running, [sigmoid(o) * np.tanh(memory), memory], states)
        np.testing.assert_allclose(fetch(outputs[0])[step], states[0], atol=1e-6)
    np.testing.assert_allclose(fetch(outputs[3])[0], states[1], atol=1e-6)


@pytest.mark.parametrize("resets_late", [False, True])
def test_a_gru(model, random, resets_late):
    outputs = layer(model, gru_cell.GRU, ["h"], linear_before_reset=resets_late)
    initialize(model, random)
    workspace.RunNetOnce(model.net)
    hidden = fetch("h")[0, 0]
    for x in fetch("x")[:, 0]:
        reset, update, new = np.split(dense("i2h", x), 3)
        reset = sigmoid(reset + dense("reset_gate_t", hidden))
        update = sigmoid(update + dense("update_gate_t", hidden))
        late, early = (reset, 1) if resets_late else (1, reset)
        new = np.tanh(new + late * dense("output_gate_t", early * hidden))
        hidden = update * hidden + (1 - update) * new
    np.testing.assert_allclose(fetch(outputs[1])[0, 0], hidden, atol=1e-6)


LAYERS = {
    "lstm": {},
    "recomputed": {"memory_optimization": True, "drop_states": True},
    "stack": {"states": None, "sizes": [2, SIZE]},
    "unrolled": {"static_rnn_unroll_size": STEPS},
    "multiplicative": {"build": rnn_cell.MILSTM, "memory_optimization": True},
    "normalized": {"build": rnn_cell.LayerNormLSTM},
    "layered": {
        "build": rnn_cell.layered_LSTM,
        "sizes": [SIZE] * 2,
        "outputs_with_grads": range(4),
    },
    "basic": {"build": rnn_cell.BasicRNN, "states": ["h"], "activation": "tanh"},
    "gru stack": {"build": gru_cell.GRU, "states": ["h", "h"], "sizes": [SIZE] * 2},
}


@pytest.mark.parametrize("options", LAYERS.values(), ids=LAYERS)
def test_gradients_of_a_layer(model, random, options):
    inputs = ["x", *(options.get("states", ["h", "c"]) or [])]
    check_gradients(model, random, layer(model, **options)[0], inputs)


@pytest.mark.parametrize("kind", ["Regular", "Recurrent", "Dot", "SoftCoverage"])
def test_gradients_of_attention(model, random, kind):
    feed(random, encoded=(4, EXAMPLES, 2), context=(2,))
    workspace.FeedBlob("encoded_lengths", np.int32([2, 4]))
    decoder = ("x", "lengths", "h", "c", "context")
    outputs = rnn_cell.LSTMWithAttention(
        model,
        *decoder,
        *(2, "encoded", "encoded_lengths", FEATURES, SIZE, "rnn", getattr(AttentionType, kind)),
        attention_memory_optimization=True,
    )
    check_gradients(model, random, outputs[4], ["x", "h", "context", "encoded"])
    assert not fetch("encoded_grad")[2:, 0].any()


def test_a_long_sequence_has_the_gradients_of_its_unrolled_form(random):
    feed(random, x=(40, 64, FEATURES), h=(1, 64, SIZE), c=(1, 64, SIZE))
    workspace.FeedBlob("lengths", random.integers(30, 41, 64, dtype=np.int32))
    found = []
    for unrolled in (None, 40):
        model = ModelHelper()
        model.AddGradientOperators([layer(model, static_rnn_unroll_size=unrolled)[0]])
        initialize(model, np.random.default_rng(1))
        workspace.CreateNet(model.net)
        workspace.RunNet(model.net, 2)
        found.append(np.concatenate([fetch(model.param_to_grad[p]).ravel() for p in model.params]))
    np.testing.assert_allclose(*found, rtol=1e-4, atol=1e-3)


def test_a_step_may_look_up_a_table_and_show_its_blobs(model, random):
    step = core.Net("step")
    now, old = step.AddExternalInputs("now", "old")
    row = step.Gather(["table", step.AddExternalInput("timestep")], "row")
    new = step.Mul([step.Add([now, row], "sum"), old], "new")
    feed(random, table=(STEPS, FEATURES), start=(FEATURES,), sum=(1,))
    outer = fetch("sum")
    outputs = recurrent.recurrent_net(model.net, step, [(now, "x")], [(old, "start")], {old: new})
    check_gradients(model, random, outputs[0], ["x", "table", "start"])
    assert b"rnn_sum2" in recurrent.retrieve_step_blobs(model.net)
    np.testing.assert_allclose(fetch("rnn_sum2")[0], fetch("x")[2] + fetch("table")[2], atol=1e-6)
    assert fetch("sum") == outer


def test_copies_of_a_net_give_its_results(model, random):
    output = layer(model)[0]
    extracted, _ = ExtractPredictorNet(model.Proto(), ["x"], [output], renames={"x": "renamed"})
    grads = model.AddGradientOperators([model.net.SumElements(model.net.Flatten(output))])
    bound, names = core.clone_and_bind_net(model.net, "copy", "copy/")
    shared = memonger.share_grad_blobs(model.net, [], model.param_to_grad.values(), "")
    initialize(model, random)
    workspace.FeedBlob("renamed", fetch("x"))

    workspace.RunNetOnce(model.net)
    for net, blob, name in [
        (bound, grads["h"], names[str(grads["h"])]),
        (shared, grads["rnn/i2h_w"], grads["rnn/i2h_w"]),
        (extracted, output, output),
    ]:
        expected = fetch(blob)
        workspace.FeedBlob(name, np.zeros(1))
        workspace.RunNetOnce(net)
        np.testing.assert_allclose(fetch(name), expected, atol=1e-6)


def test_a_predictor_serves_a_recurrent_net(model):
    output = layer(model, states=None, forward_only=True)[0]
    model.net.AddExternalOutput(output)
    model.param_init_net.set_rand_seed(1)
    predictor = workspace.Predictor(model.param_init_net.Proto(), model.net.Proto())
    workspace.RunNetOnce(model.param_init_net)
    workspace.RunNetOnce(model.net)
    (served,) = predictor.run({"x": fetch("x"), "lengths": fetch("lengths")})
    np.testing.assert_allclose(served, fetch(output), atol=1e-6)


def test_a_crf_against_all_paths(model, random):
    feed(random, scores=(3, 2))
    workspace.FeedBlob("labels", np.int32([1, 0, 1]))
    field = crf.CRFWithLoss(model, 2)
    decoded = crf_predict.crf_update_predictions(model, field, "scores")
    loss = field.crf_loss("scores", "labels")
    check_gradients(model, random, loss, ["scores"])

    def score(path):
        moves = fetch(field.transitions)[[2, *path], [*path, 3]]
        return fetch("scores")[range(3), path].sum() + moves.sum()

    paths = list(itertools.product(range(2), repeat=3))
    expected = np.logaddexp.reduce([score(path) for path in paths]) - score((1, 0, 1))
    assert fetch(loss) == pytest.approx(expected, abs=1e-4)
    assert tuple(fetch(decoded).argmax(axis=1)) == max(paths, key=score)


def test_gradients_of_a_translation_model(model, random):
    workspace.FeedBlob("words", random.integers(0, 5, (STEPS, EXAMPLES), dtype=np.int32))
    table = seq2seq_util.build_embeddings(model, 5, 2, "table", freeze_embeddings=True)
    layers = [{"num_units": 2}, {"num_units": 3}]
    config = {"encoder_layer_configs": layers, "use_bidirectional_encoder": True}
    sentence = ("words", "lengths")
    encoded = seq2seq_util.build_embedding_encoder(model, config, 2, *sentence, 5, table, 2, True)
    rows, size = seq2seq_util.build_embedding_decoder(
        model, layers, *sentence, "lengths", *encoded, 5, table, 2, "regular", False
    )
    check_gradients(model, random, seq2seq_util.output_projection(model, rows, size, 5, None), [])


def test_a_beam_finds_the_sentence_that_greed_misses(model):
    following = np.float32([[0.5, 0.4, 0.1], [0.0, 0.1, 0.9], [0.3, 0.3, 0.4]])
    search = BeamSearchForwardOnly(2, model, eos_token_id=2, go_token_id=0)
    step = search.get_step_model().net
    workspace.FeedBlob("following", following)
    workspace.FeedBlob("source", np.int32([[0], [0], [0]]))
    workspace.FeedBlob("length", np.int64([2]))
    rows = step.Gather(["following", step.FlattenToVec(search.get_previous_tokens())])
    outputs = search.apply("source", "length", step.Log(rows), rows, [], [])
    workspace.RunNetOnce(model.param_init_net)
    workspace.RunNetOnce(model.net)
    words, parents, scores, _ = (fetch(output)[..., 0] for output in outputs)
    assert (words[1, parents[2, 0]], words[2, 0]) == (1, 2)
    np.testing.assert_allclose(np.exp(scores[2]), [0.36, 0.25], atol=1e-6)
