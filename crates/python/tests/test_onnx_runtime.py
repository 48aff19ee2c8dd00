"""`doppio.onnx` in the place of ONNX Runtime, and the two back ends."""

import json
import queue
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import onnx_model, python

import doppio.onnx as ort
from doppio import workspace
from doppio.caffe2.onnx import backend as caffe2_backend
from doppio.onnx import backend
from doppio.predictor import mobile_exporter

XOR = Path(__file__).resolve().parents[3] / "docs/examples/xor.onnx"
BITS = np.float32([[0, 1], [1, 1]])
ANSWER = [[1], [0]]


def loaded(graph):
    return ort.InferenceSession(onnx_model(graph).SerializeToString())


def test_options_that_only_tune_leave_the_results():
    for level in ort.GraphOptimizationLevel:
        options = ort.SessionOptions()
        options.graph_optimization_level = level
        options.intra_op_num_threads = 2
        options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        providers = [("CUDAExecutionProvider", {"device_id": 99}), "CPUExecutionProvider"]
        with pytest.warns(UserWarning, match="no CUDAExecutionProvider"):
            session = ort.InferenceSession(XOR, options, providers, disabled_optimizers=["a"])
        assert session.get_providers() == ["CPUExecutionProvider"]
        assert session.run(None, {"bits": BITS}, ort.RunOptions())[0].tolist() == ANSWER


def test_options_that_would_change_results_are_refused():
    with pytest.raises(ort.NotImplemented, match="`w`"):
        ort.SessionOptions().add_initializer("w", ort.OrtValue.ortvalue_from_numpy(BITS))
    with pytest.raises(ort.NotImplemented, match="CPU only"):
        ort.OrtValue.ortvalue_from_numpy(BITS, "cuda")


def test_each_failure_has_its_exception(tmp_path):
    session = ort.InferenceSession(XOR)
    reshape = loaded("g (float[n] x, int64[1] s) => (float[m] y) { y = Reshape(x, s) }")
    unknown = "g (float x) => (float y) { a = First(x) y = Second(a) }"
    cases = [
        (ort.NoSuchFile, "absent", lambda: ort.InferenceSession(tmp_path / "absent")),
        (ort.InvalidProtobuf, "truncated", lambda: ort.InferenceSession(XOR.read_bytes()[:99])),
        (ort.InvalidGraph, r"First \(ai.onnx, version 17\), Second", lambda: loaded(unknown)),
        (ort.InvalidArgument, "`bits` is missing", lambda: session.run(None, {})),
        (ort.InvalidArgument, r"found float32\[2\]", lambda: session.run([], {"bits": BITS[0]})),
        (ort.InvalidArgument, "no output `or`", lambda: session.run(["or"], {"bits": BITS})),
        (ort.Fail, "Reshape", lambda: reshape.run(None, {"x": [1, 2], "s": [3]})),
        (TypeError, "int", lambda: ort.InferenceSession(3)),
    ]
    for exception, message, call in cases:
        with pytest.raises(exception, match=message):
            call()


def test_terminate_ends_an_endless_run_on_another_thread():
    session = loaded("""g (bool go, float x) => (float y) {
        y = Loop("", go, x) <body = b (int64 i, bool c, float a) => (bool c, float z) {
            z = Add(a, x)
        }>
    }""")
    options = ort.RunOptions()
    errors = queue.Queue()
    feed = {"go": np.array(True), "x": np.float32(1)}
    session.run_async(None, feed, lambda outputs, to, error: to.put(error), errors, options)
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    assert "cancelled" in errors.get()

    feed["go"] = np.array(False)
    with pytest.raises(ort.Fail, match="terminate"):
        session.run(None, feed, options)
    options.terminate = False
    assert session.run(None, feed, options) == [1]


def test_a_seed_repeats_the_sessions_that_follow(tmp_path):
    model = onnx_model("g () => (float[4] y) { y = RandomNormal<shape = [4]>() }")
    onnx.save(model, tmp_path / "noise.onnx")
    code = """if True:
        import doppio.onnx as ort
        for seed in (1, 1, 2):
            ort.set_seed(seed)
            print(ort.InferenceSession("noise.onnx").run(None, {}))
    """
    first, again, other = python("-c", code, cwd=tmp_path).splitlines()
    assert first == again != other


def test_files_that_options_name_are_read_and_written(tmp_path):
    model = onnx.load(XOR)
    for tensor in model.graph.initializer:
        tensor.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name)
        )
    onnx.save(model, tmp_path / "split.onnx", save_as_external_data=True, size_threshold=0)
    contents = (tmp_path / "split.onnx").read_bytes()
    with pytest.raises(ort.InvalidProtobuf, match="has no folder"):
        ort.InferenceSession(contents)

    options = ort.SessionOptions()
    folder_key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(folder_key, str(tmp_path))
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    options.enable_profiling = True
    options.profile_file_prefix = str(tmp_path / "profile")
    session = ort.InferenceSession(contents, options)
    for model in (session, ort.InferenceSession(tmp_path / "saved.onnx")):
        assert model.run(None, {"bits": BITS})[0].tolist() == ANSWER
    assert "hidden" in json.dumps(json.loads(Path(session.end_profiling()).read_text()))
    assert session.end_profiling() == ""


def test_values_and_bindings_use_the_callers_memory():
    session = ort.InferenceSession(XOR)
    bits = ort.OrtValue.ortvalue_from_numpy(BITS.copy())
    assert (bits.shape(), bits.data_type(), bits.element_type()) == ([2, 2], "tensor(float)", 1)
    assert session.run(None, {"bits": bits})[0].tolist() == ANSWER
    assert session.run_with_ort_values(None, {"bits": bits})[0].numpy().tolist() == ANSWER

    binding = session.io_binding()
    binding.bind_input("bits", "cpu", 0, np.float32, [2, 2], bits.data_ptr())
    binding.bind_output("xor")
    session.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu()[0].tolist() == ANSWER

    result = np.zeros((2, 1), np.float32)
    binding.bind_output("xor", "cpu", 0, onnx.TensorProto.FLOAT, [2, 1], result.ctypes.data)
    bits.update_inplace(BITS[::-1])
    session.run_with_iobinding(binding)
    assert result.tolist() == ANSWER[::-1]

    binding.bind_cpu_input("bits", BITS[:1])
    with pytest.raises(ort.InvalidArgument, match=r"`xor` is float32\[2, 1\]"):
        session.run_with_iobinding(binding)


SCRIPT = """
import importlib.metadata, multiprocessing, subprocess, sys

import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

def engine():
    return onnxruntime.__name__

if __name__ == "__main__":
    assert InvalidArgument is onnxruntime.capi._pybind_state.InvalidArgument
    assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
    assert "onnx" not in sys.modules
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(engine(), pool.apply(engine), *sys.argv[1:], flush=True)
    subprocess.run([sys.executable, "-c", "import onnxruntime.capi as c; print(c.__name__)"])
    try:
        import onnxruntime.quantization
    except ImportError as error:
        print(error)
"""


def test_a_script_and_its_children_get_doppio(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    printed = python("-m", "doppio", "--onnxruntime", "script.py", "-x", cwd=tmp_path)
    assert printed.splitlines() == [
        "doppio.onnx doppio.onnx -x",
        "doppio.onnx",
        "doppio stands in for ONNX Runtime here, and has no `onnxruntime.quantization`",
    ]


def test_installing_too_late_is_an_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", json)
    with pytest.raises(RuntimeError, match="already imported"):
        ort.install()


@pytest.mark.parametrize("module", [backend, caffe2_backend])
def test_a_back_end_runs_models_and_nodes(module):
    model = onnx.load(XOR)
    for inputs in (BITS, [BITS], {"bits": BITS}):
        outputs = module.prepare(model).run(inputs)
        assert outputs[0].tolist() == outputs["xor"].tolist() == outputs.xor.tolist() == ANSWER
    assert module.run_model(model, [BITS])[0].tolist() == ANSWER

    squeeze = onnx.helper.make_node("Squeeze", ["x"], ["y"], axes=[0])
    assert module.run_node(squeeze, [np.ones((1, 1))], opset_version=11).y.shape == (1,)
    assert module.is_compatible(model)
    assert not module.is_compatible(model, "CUDA:99")
    assert not module.is_compatible(onnx_model("g (float x) => (float y) { y = Unheard(x) }"))


def test_caffe2s_back_end_gives_nets_that_a_predictor_runs():
    model = onnx.load(XOR)
    prepared = caffe2_backend.prepare(model)
    net = prepared.predict_net
    for nets in (
        caffe2_backend.Caffe2Backend.onnx_graph_to_caffe2_net(model),
        mobile_exporter.Export(prepared.workspace, net, net.external_input),
    ):
        predictor = workspace.Predictor(*(net.SerializeToString() for net in nets))
        assert predictor.run([BITS])[0].tolist() == ANSWER
