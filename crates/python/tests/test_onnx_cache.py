"""A decoder's present that comes back as its past grows in place."""

import numpy as np
import pytest
from test_onnx_fusions import build, floats

from doppio.onnx import GraphOptimizationLevel, InferenceSession, SessionOptions

DECODERS = {
    "spelled out": """
        keys = Concat<axis = -2>(past_keys, k) values = Concat<axis = 2>(past_values, v)
        columns = Transpose<perm = [0, 1, 3, 2]>(keys) scores = MatMul(q, columns)
        length = Shape<start = 2, end = 3>(keys) ramp = Slice(biases, start, length)
        masked = Add(scores, ramp) weights = Softmax(masked) y = MatMul(weights, values)
    """,
    "standard": """
        y, keys, values = Attention<is_causal = 1>(q, k, v, "", past_keys, past_values)
    """,
    "grouped": """
        held = Shape<start = 2, end = 3>(past_keys) added = Shape<start = 2, end = 3>(k)
        wide = Add(held, added) total = Cast<to = 6>(wide) last = Add(total, minus_ones)
        ql = Transpose<perm = [0, 2, 1, 3]>(q) q3 = Reshape(ql, flat)
        kl = Transpose<perm = [0, 2, 1, 3]>(k) k3 = Reshape(kl, flat)
        vl = Transpose<perm = [0, 2, 1, 3]>(v) v3 = Reshape(vl, flat)
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 3, kv_num_heads = 3>(
            q3, k3, v3, past_keys, past_values, last, total)
    """,
}
EMPTY = [floats(2, 3, 0, 8)] * 2


def decoder(lines, optimize=True):
    """A function from the new tokens' vectors and the past to the result and the present."""
    inputs = dict.fromkeys(["q", "k", "v", "past_keys", "past_values"], EMPTY[0])
    constants = {
        "biases": np.linspace(0, 3, 500, dtype=np.float32),
        "start": [0],
        "flat": [0, 0, -1],
        "minus_ones": np.int32([-1, -1]),
    }
    model = build(lines, inputs, constants, "y, keys, values")
    for port in model.graph.input:
        port.type.tensor_type.shape.dim[2].dim_param = "past" if "past" in port.name else "new"
    options = SessionOptions()
    if not optimize:
        options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
    session = InferenceSession(model.SerializeToString(), options)
    return lambda new, past: session.run(None, dict(zip(inputs, [*new, *past])))


def assert_same(found, expected):
    np.testing.assert_allclose(found[0], expected[0], atol=1e-5)
    np.testing.assert_array_equal(found[1:], expected[1:])


@pytest.mark.parametrize("spelling", DECODERS)
def test_a_generation_copies_its_past_only_when_the_room_runs_out(spelling):
    step = decoder(DECODERS[spelling])
    plain_step = decoder(DECODERS[spelling], optimize=False)
    past = plain_past = EMPTY
    moves = 0
    for tokens in [20, *[1] * 60, 17, *[1] * 40]:
        new = floats(3, 2, 3, tokens, 8)
        found = step(new, past)
        expected = plain_step(new, plain_past)
        assert_same(found, expected)
        moves += not np.shares_memory(found[1], past[0])
        past = found[1:]
        plain_past = expected[1:]
    assert moves == len(["the prompt", "room for 64", "for 128", "for 256"])


@pytest.mark.parametrize("spelling", DECODERS)
def test_a_past_can_be_continued_twice_cut_reordered_and_edited(spelling):
    step = decoder(DECODERS[spelling])
    past = EMPTY
    for _ in range(3):
        past = step(floats(3, 2, 3, 1, 8), past)[1:]
    past[0][0] = past[0][1]
    pasts = [
        past,
        past,
        past[::-1],
        [past[0], past[0]],
        [past[0], past[1].copy()],
        [array[:, :, :2] for array in past],
        [array[::-1] for array in past],
    ]
    news = floats(len(pasts), 3, 2, 3, 1, 8)
    expected = [step(new, np.array(given)) for new, given in zip(news, pasts)]
    found = [step(new, given) for new, given in zip(news, pasts)]
    for pair in zip(found, expected):
        assert_same(*pair)
