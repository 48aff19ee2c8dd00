"""`doppio.onnx`: how values cross between Python and a model."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

from doppio.onnx import InferenceSession


def model(nodes, input_type, output_type=None):
    ports = [helper.make_value_info("x", input_type)]
    results = [helper.make_value_info("y", output_type or input_type)]
    graph = helper.make_graph(nodes, "main", ports, results)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def session(op_type, input_type, output_type=None, **attributes):
    node = helper.make_node(op_type, ["x"], ["y"], **attributes)
    return InferenceSession(model([node], input_type, output_type).SerializeToString())


def tensor(code, shape=None):
    return helper.make_tensor_type_proto(code, shape)


@pytest.mark.parametrize("code", range(1, 29))
def test_every_element_type_goes_in_and_comes_out(code):
    if code not in TensorProto.DataType.values():
        pytest.skip("the onnx package of this Python predates the type")
    dtype = helper.tensor_dtype_to_np_dtype(code)
    x = np.array([["a", "é"]], object) if dtype.hasobject else np.float32([[1, 1], [1, 1]])
    x = x.astype(dtype)
    [y] = session("Transpose", tensor(code)).run(None, {"x": x})
    assert (y.dtype, y.tolist()) == (dtype, x.T.tolist())


def test_a_narrow_integer_keeps_its_sign():
    widen = session("Cast", tensor(TensorProto.INT4), to=TensorProto.INT32)
    assert widen.run(None, {"x": np.array([-8, 7], ml_dtypes.int4)})[0].tolist() == [-8, 7]


def test_any_layout_is_read_and_no_array_is_shared():
    flatten = session("Flatten", tensor(TensorProto.FLOAT), axis=0)
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    inputs = [x, x.T, x[:, ::-2], x.astype(">f4"), x[:0], x.tolist()]
    outputs = [flatten.run(["y"], {"x": value})[0] for value in inputs]
    for value, y in zip(inputs, outputs):
        assert y.tolist() == [np.ravel(value).tolist()]
        assert not np.shares_memory(x, y)


def test_sequences_maps_and_optionals_are_lists_dicts_and_none():
    floats = tensor(TensorProto.FLOAT)
    scores = helper.make_map_type_proto(TensorProto.STRING, floats)
    cases = [
        (helper.make_sequence_type_proto(floats), [np.float32([1]), np.float32([2])]),
        (helper.make_sequence_type_proto(scores), [{"a": 0.5, "b": 2.0}]),
        (scores, {"a": 0.5}),
        (helper.make_optional_type_proto(floats), None),
    ]
    for declared, x in cases:
        assert session("Identity", declared).run(None, {"x": x}) == [x]


def test_a_file_describes_itself_and_refuses_wrong_inputs(tmp_path):
    relu = helper.make_node("Relu", ["x"], ["y"])
    proto = model([relu], tensor(TensorProto.FLOAT, ["batch", None, 3]))
    helper.set_model_props(proto, {"labels": "a,b"})
    (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    loaded = InferenceSession(tmp_path / "model.onnx")

    [x] = loaded.get_inputs()
    assert (x.name, x.type, x.shape) == ("x", "tensor(float)", ["batch", None, 3])
    assert loaded.get_modelmeta().custom_metadata_map == {"labels": "a,b"}
    with pytest.raises(RuntimeError, match=r"`x`: expected float32\[batch, \?, 3\], found float64"):
        loaded.run(None, {"x": np.zeros((1, 1, 3))})
    with pytest.raises(ValueError, match="no input `z`"):
        loaded.run(None, {"z": np.zeros(1)})


def test_a_weight_may_be_larger_than_two_gigabytes_and_lie_past_four(tmp_path):
    rows, width, offset = 600_000, 1024, 5 << 30
    last = np.arange(width, dtype=np.float32)
    # The rest of the file is a hole, which takes no space.
    with open(tmp_path / "weights", "wb") as file:
        file.seek(offset + (rows - 1) * last.nbytes)
        file.write(last.tobytes())
    table = TensorProto(name="table", data_type=TensorProto.FLOAT, dims=[rows, width])
    table.data_location = TensorProto.EXTERNAL
    table.external_data.add(key="location", value="weights")
    table.external_data.add(key="offset", value=str(offset))
    gather = helper.make_node("Gather", ["table", "x"], ["y"])
    proto = model([gather], tensor(TensorProto.INT64), tensor(TensorProto.FLOAT))
    proto.graph.initializer.append(table)
    (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    [y] = InferenceSession(tmp_path / "model.onnx").run(None, {"x": [0, rows - 1]})
    assert y.tolist() == [[0] * width, last.tolist()]
