"""What the optimiser fuses gives the results of the standard's reference, however it is spelled."""

import json

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from doppio.onnx import InferenceSession, SessionOptions

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def codes(dtype, *shape, limit=255):
    limits = np.iinfo(dtype)
    return RANDOM.integers(max(limits.min, -limit), min(limits.max, limit) + 1, shape, dtype)


def build(lines, inputs, constants, outputs="y"):
    """A model in which the first size of each input may vary."""
    names = ", ".join(inputs)
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>'
        f"main ({names}) => ({outputs}) {{ {lines} }}"
    )
    for port, value in zip(model.graph.input, inputs.values()):
        code = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        port.type.CopyFrom(onnx.helper.make_tensor_type_proto(code, ["n", *value.shape[1:]]))
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


@pytest.fixture
def steps(tmp_path):
    """Checks a model against the reference, and returns the steps that it ran as."""

    def run(lines, inputs, tolerance=1e-4, **constants):
        model = build(lines, inputs, constants)
        options = SessionOptions()
        options.enable_profiling = True
        options.profile_file_prefix = str(tmp_path / "profile")
        session = InferenceSession(model.SerializeToString(), options)
        [found] = session.run(None, inputs)
        with np.errstate(all="ignore"):
            [expected] = ReferenceEvaluator(model).run(None, inputs)
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(found.astype(float), expected, rtol=1e-4, atol=tolerance)
        with open(session.end_profiling()) as trace:
            events = json.load(trace)["traceEvents"]
        return [event["name"] for event in events if event.get("cat") == "operator"]

    return run


HEADS = """
    qh = Transpose<perm = [0, 2, 1, 3]>(q)
    kt = Transpose<perm = [0, 2, 3, 1]>(k)
    vh = Transpose<perm = [0, 2, 1, 3]>(v)
"""
SCORES = {
    "scaled after": "p = MatMul(qh, kt) s = Div(p, scale)",
    "scaled before": "qs = Mul(qh, scale) ks = Mul(scale, kt) s = MatMul(qs, ks)",
    "added mask": "p = MatMul(qh, kt) r = Mul(p, scale) s = Add(mask, r)",
    "filled mask": "p = MatMul(qh, kt) seen = Less(mask, scale) s = Where(seen, p, least)",
    "both masks": """
        p = MatMul(qh, kt) hidden = Less(mask, scale) r = Where(hidden, least, p) s = Add(r, mask)
    """,
}
WEIGHTS = {
    "plain": "w = Softmax(s)",
    "guarded": "u = Softmax(s) blind = IsNaN(u) w = Where(blind, zero, u)",
}


@pytest.mark.parametrize("queries", [1, 37])
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("scores", SCORES)
def test_attention_is_one_step_with_no_transposition(steps, scores, weights, queries):
    mask = floats(2, 1, queries, 70)
    mask[1, 0, 0] = -np.inf
    mask[0, 0, :, 20:] = -np.inf
    inputs = {"q": floats(2, queries, 3, 8), "k": floats(2, 70, 3, 8), "v": floats(2, 70, 3, 5)}
    result = "yh = MatMul(w, vh) y = Transpose<perm = [0, 2, 1, 3]>(yh)"
    found = steps(
        f"{HEADS} {SCORES[scores]} {WEIGHTS[weights]} {result}",
        {**inputs, "mask": mask},
        scale=np.float32(0.7),
        zero=np.float32(0),
        least=np.float32(-np.inf),
    )
    assert found[-1] == "Attention"
    assert not {"Transpose", "Softmax", "BatchMatMul"} & set(found)


@pytest.mark.parametrize(("middle", "fuses"), [(4, True), (3, False)])
def test_only_a_rotation_by_halves_is_a_rotary_embedding(steps, middle, fuses):
    lines = """
        first = Slice(x, start, middle, axis) second = Slice(x, middle, end, axis)
        negated = Neg(second) turned = Concat<axis = -1>(negated, first)
        a = Mul(x, cosines) b = Mul(turned, sines) y = Add(a, b)
    """
    tables = {"cosines": floats(2, 1, 5, 8), "sines": floats(2, 1, 5, 8)}
    limits = {"start": [0], "middle": [middle], "end": [2**62], "axis": [3]}
    found = steps(lines, {"x": floats(2, 3, 5, 8)}, **tables, **limits)
    assert (found == ["RotateHalves"]) == fuses


@pytest.mark.parametrize(
    ("lines", "step"),
    [
        ("a = Add(x, three) r = Clip(a, zero, six) p = Mul(x, r) y = Div(p, six)", "HardSwish"),
        ("h = HardSwish(x) p = Mul(three, h) y = Add(p, six)", "HardSwish"),
        ("g = Sigmoid(x) s = Mul(x, g) y = Mul(s, other)", "SwiGlu"),
    ],
)
def test_a_gate_is_one_step(steps, lines, step):
    numbers = {"zero": np.float32(0), "three": np.float32(3), "six": np.float32(6)}
    assert steps(lines, {"x": 4 * floats(3, 41), "other": floats(3, 41)}, **numbers) == [step]


@pytest.mark.parametrize("channels", [5, 32])
@pytest.mark.parametrize(("kernel", "dilation"), [(1, 1), (3, 1), (5, 2), (7, 3)])
def test_a_convolution_along_a_line_is_packed(steps, channels, kernel, dilation):
    lines = f"""
        c = Conv<dilations = [{dilation}], pads = [{kernel // 2 * dilation}, 1]>(x, w, b)
        y = Relu(c)
    """
    weights = floats(channels, channels, kernel) / channels
    found = steps(lines, {"x": floats(2, channels, 150)}, w=weights, b=floats(channels))
    assert "PackedConv" in found
    assert "Relu" not in found


@pytest.mark.parametrize(
    ("group", "filter_shape"),
    [(1, (70, 20, 1, 1)), (1, (24, 20, 3, 3)), (20, (20, 1, 3, 3)), (20, (20, 1, 5, 5))],
)
def test_a_convolution_takes_in_its_hard_swish_and_nothing_after_it(steps, group, filter_shape):
    lines = f"""
        c = Conv<group = {group}, pads = [1, 1, 1, 1]>(x, w, b)
        h = HardSwish(c) p = Mul(h, factor) s = Add(p, shift) y = Relu(s)
    """
    constants = {"w": floats(*filter_shape) / 2, "b": floats(filter_shape[0])}
    numbers = {"factor": np.float32(-0.7), "shift": np.float32(0.4)}
    found = steps(lines, {"x": floats(2, 20, 13, 37)}, **constants, **numbers)
    assert [step for step in found if step != "Transpose"] == ["PackedConv", "Relu"]


def quantized_constants(dtype, weights, outputs):
    """Scales that are powers of two, so that the reference's floats are exact too."""
    return {
        "w": weights,
        "w_scale": np.float32(2.0) ** RANDOM.integers(-9, -6, outputs).astype(np.float32),
        "w_zero": np.full(outputs, 0 if weights.dtype == np.int8 else 3, weights.dtype),
        "scale": np.float32(1 / 16),
        "coarse": np.float32(1 / 2),
        "zero": dtype(9),
    }


@pytest.mark.parametrize("weight_type", [np.int8, np.uint8])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("keys", "filter_shape"),
    [
        ("group = 1", (20, 6, 1, 1)),
        ("pads = [1, 0, 2, 1], strides = [2, 1]", (20, 6, 3, 3)),
        ("group = 2, dilations = [2, 2]", (4, 3, 2, 3)),
        ("group = 6, pads = [1, 1, 1, 1]", (6, 1, 5, 3)),
    ],
)
def test_a_convolution_between_codes_is_exact(steps, keys, filter_shape, dtype, weight_type):
    lines = f"""
        real = DequantizeLinear(x, scale, zero)
        filter = DequantizeLinear<axis = 0>(w, w_scale, w_zero)
        sums = Conv<{keys}>(real, filter)
        rectified = Relu(sums)
        y = QuantizeLinear(rectified, coarse, zero)
    """
    constants = quantized_constants(dtype, codes(weight_type, *filter_shape), filter_shape[0])
    found = steps(lines, {"x": codes(dtype, 2, 6, 9, 11)}, tolerance=0, **constants)
    assert [step for step in found if step != "Transpose"] == ["QuantizedConv"]


@pytest.mark.parametrize("keys", ["pads = [1, 1, 1, 1]", "strides = [2, 2], ceil_mode = 1"])
@pytest.mark.parametrize(("last_scale", "step"), [("scale", "Int8MaxPool"), ("coarse", "MaxPool")])
def test_a_maximum_is_taken_among_codes_that_keep_their_scale(steps, keys, last_scale, step):
    lines = f"""
        real = DequantizeLinear(x, scale, zero)
        pooled = MaxPool<kernel_shape = [3, 3], {keys}>(real)
        rounded = QuantizeLinear(pooled, {last_scale}, zero)
        maxima = DequantizeLinear(rounded, {last_scale}, zero)
        filter = DequantizeLinear<axis = 0>(w, w_scale, w_zero)
        y = Conv(maxima, filter)
    """
    constants = quantized_constants(np.uint8, codes(np.int8, 5, 37, 1, 1), 5)
    found = steps(lines, {"x": codes(np.uint8, 2, 37, 8, 11)}, tolerance=0, **constants)
    assert {step, "QuantizedConv"} <= set(found)


def test_a_quantized_residual_joins_its_convolution(steps):
    lines = """
        real = DequantizeLinear(x, scale, zero)
        filter = DequantizeLinear<axis = 0>(w, w_scale, w_zero)
        sums = Conv(real, filter)
        rounded = QuantizeLinear(sums, coarse, zero)
        branch = DequantizeLinear(rounded, coarse, zero)
        both = Add(branch, real)
        y = QuantizeLinear(both, coarse, zero)
    """
    constants = quantized_constants(np.uint8, codes(np.int8, 24, 24, 1, 1), 24)
    found = steps(lines, {"x": codes(np.uint8, 2, 24, 5, 7)}, tolerance=0, **constants)
    assert [step for step in found if step != "Transpose"] == ["QuantizedConv"]


@pytest.mark.parametrize("weight_type", [np.int8, np.uint8])
@pytest.mark.parametrize("rows", [1, 19])
def test_a_dynamically_quantized_product_takes_in_its_scaling_and_bias(steps, rows, weight_type):
    lines = """
        q, x_scale, x_zero = DynamicQuantizeLinear(x)
        sums = MatMulInteger(q, w, x_zero, w_zero)
        real = Cast<to = 1>(sums)
        both = Mul(x_scale, w_scale)
        scaled = Mul(real, both)
        y = Add(bias, scaled)
    """
    constants = quantized_constants(np.uint8, codes(weight_type, 37, 70), 70)
    found = steps(lines, {"x": floats(2, rows, 37)}, bias=floats(70), **constants)
    assert found == ["ChooseEncoding", "QuantizeLinear", "Mul", "QuantizedMatMul"]
