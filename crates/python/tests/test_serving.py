"""What a service relies on, for Caffe2's predictor and ONNX's session alike."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import onnx_model
from onnx import numpy_helper

import doppio.onnx as ort
from doppio import core, serving, workspace

SMALL = np.float32([[1, 2]])
SMALL_GRAM = [[1, 2], [2, 4]]


def session(graph, threads=0, memory_limit=None):
    options = ort.SessionOptions(intra_op_num_threads=threads, memory_limit=memory_limit)
    return ort.InferenceSession(onnx_model(graph).SerializeToString(), options)


def caffe2_gram(**options):
    net = core.Net("gram")
    net.AddExternalOutput(net.MatMul(["x", "x"], "y", trans_a=1))
    return workspace.Predictor(core.Net("init"), net, **options)


def onnx_gram(**options):
    graph = "g (float[m, n] x) => (float[n, n] y) { y = Gemm<transA = 1>(x, x) }"
    return session(graph, **options)


def run(model, x, **options):
    if isinstance(model, ort.InferenceSession):
        return model.run(None, {"x": x}, **options)[0]
    return model.run({"x": x}, **options)[0]


@pytest.fixture(params=[caffe2_gram, onnx_gram])
def gram(request):
    """Makes a model of one operator, which multiplies the transpose of `x` by `x`."""
    return request.param


@pytest.fixture(scope="module")
def slow():
    return np.ones((4000, 4000), np.float32)


def megabytes(field="VmRSS"):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def test_each_cause_has_its_exception_and_the_model_works_afterwards(gram, slow):
    model = gram(memory_limit=100 << 20, threads=1)
    for error, x, timeout in [
        (serving.InvalidInput, SMALL.astype(np.int8), None),
        (serving.OverMemoryLimit, np.ones((1, 6000), np.float32), None),
        (serving.TimedOut, slow, 0.005),
        (serving.TimedOut, SMALL, 0),
    ]:
        with pytest.raises(error):
            run(model, x, timeout=timeout)
        assert run(model, SMALL, timeout=float("inf")).tolist() == SMALL_GRAM


def test_a_signal_is_handled_inside_an_operator(gram, slow):
    def handler(*_):
        assert run(model, SMALL).tolist() == SMALL_GRAM
        raise KeyboardInterrupt

    model = gram(threads=2)
    previous = signal.signal(signal.SIGVTALRM, handler)
    # It counts processor time, so it comes while the product runs, however busy the machine is.
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            run(model, slow)
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert run(model, SMALL).tolist() == SMALL_GRAM


def test_terminate_stops_one_long_operator(slow):
    options = ort.RunOptions()
    model = onnx_gram(threads=1)
    threading.Timer(0.02, setattr, (options, "terminate", True)).start()
    with pytest.raises(ort.Fail, match="cancelled"):
        model.run(None, {"x": slow}, options)


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        ("Pow(x, x)", [2000, 2000]),
        ("Asinh(x)", [2000, 2000]),
        ("Det(x)", [400, 400]),
        ("Unique(x)", [100_000]),
        ("DFT(x)", [50, 4001, 1]),
        ("LpPool<kernel_shape = [9, 9]>(x)", [1, 1, 200, 200]),
        ("GridSample(x, x)", [1, 100, 100, 2]),
        ("RandomNormalLike(x)", [3000, 3000]),
    ],
)
def test_an_operator_without_a_kernel_stops_too(call, shape):
    # Nothing looks at the deadline after the last step, so only the operator itself can raise.
    model = session(f"g (float{shape} x) => (y) {{ y = {call} }}")
    with pytest.raises(serving.TimedOut):
        run(model, np.random.default_rng(0).random(shape, np.float32), timeout=0.002)


def test_a_loop_ends_at_its_deadline_or_its_memory_limit():
    model = session(
        """g (bool go, float[n] x) => (float[m, n] all) {
            all = Loop("", go) <body = b (int64 i, bool c) => (bool c, float[n] y) { y = Neg(x) }>
        }""",
        memory_limit=1 << 20,
    )
    with pytest.raises(serving.TimedOut):
        model.run(None, {"go": np.array(True), "x": np.float32([])}, timeout=0.005)
    with pytest.raises(serving.OverMemoryLimit):
        model.run(None, {"go": np.array(True), "x": np.ones(10_000, np.float32)})


def test_a_caffe2_model_reports_and_checks_what_is_declared():
    init, net = core.Net("init"), core.Net("dense")
    net.FC(
        ["x", init.ConstantFill([], "w", shape=[5, 2]), init.ConstantFill([], "b", shape=[5])], "y"
    )
    model = workspace.Predictor(init, net, input_types={"x": ("float32", ["rows", 2])})
    assert model.get_inputs() == [ort.NodeArg("x", "tensor(float)", ["rows", 2])]
    assert model.get_outputs() == [ort.NodeArg("y", "tensor(float)", ["rows", 5])]
    with pytest.raises(serving.InvalidInput, match=r"expected float32\[rows, 2\]"):
        run(model, np.float32([[1, 2, 3]]))


def test_memory_stays_flat_over_a_thousand_shapes(gram):
    model = gram()
    run(model, np.ones((10, 100), np.float32))
    before = megabytes()
    for rows, columns in np.ndindex(10, 100):
        assert run(model, np.ones((rows + 1, columns + 1), np.float32)).min() == rows + 1
    assert megabytes() < before + 3


def test_the_memory_of_a_huge_request_is_returned(gram):
    model = gram()
    run(model, SMALL)
    before = megabytes()
    assert run(model, np.ones((1, 5000), np.float32)).nbytes == 100_000_000
    assert megabytes() < before + 20


def test_external_weights_are_shared_as_they_are_or_released_once_packed(tmp_path):
    weights = np.random.default_rng(0).random((2048, 4096), np.float32)

    def mapped_megabytes(graph, x):
        model = onnx_model(graph)
        model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
        data = f"{x.dtype}.data"
        onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location=data)
        loaded = ort.InferenceSession(tmp_path / "m.onnx")
        run(loaded, x)
        mapping = Path("/proc/self/smaps").read_text().split(str(tmp_path / data))[1:]
        return sum(int(fields.split("Rss:")[1].split()[0]) for fields in mapping) / 1024

    lookup = "g (int64[n] x) => (float[n, 4096] y) { y = Gather(w, x) }"
    product = "g (float[n, 2048] x) => (float[n, 4096] y) { y = MatMul(x, w) }"
    assert mapped_megabytes(lookup, np.arange(2048)) == 32
    assert mapped_megabytes(product, np.ones((1, 2048), np.float32)) == 0


def test_the_threads_of_an_idle_model_sleep(gram):
    def states():
        tasks = set(os.listdir("/proc/self/task")) - others
        stats = [Path(f"/proc/self/task/{task}/stat").read_text().split() for task in tasks]
        return [fields[2] for fields in stats if fields[1] in ("(doppio-1)", "(doppio-2)")]

    others = set(os.listdir("/proc/self/task"))
    model = gram(threads=3)
    run(model, np.ones((256, 256), np.float32))
    assert any(states() == ["S", "S"] or time.sleep(0.01) for _ in range(1000))


def test_the_default_threads_follow_affinity_and_onnx_needs_no_protobuf():
    script = """
import os, sys
os.environ.pop("DOPPIO_NUM_THREADS", None)
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import doppio.onnx
assert doppio.num_threads() == 1 and "google.protobuf" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_pickle_keeps_the_model_and_its_limit(gram):
    model = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(gram(memory_limit=1000)))))
    assert run(model, SMALL).tolist() == SMALL_GRAM
    with pytest.raises(serving.OverMemoryLimit):
        run(model, np.ones((1, 100), np.float32))


def test_a_pickle_finds_a_file_from_another_folder(tmp_path, monkeypatch):
    onnx.save(onnx_model("g (float[n] x) => (float[n] y) { y = Neg(x) }"), tmp_path / "m.onnx")
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(ort.InferenceSession("m.onnx"))
    monkeypatch.chdir("/")
    assert run(pickle.loads(pickled), np.float32([1])) == [-1]


def test_a_large_predictor_keeps_its_nets_only_if_asked():
    init, net = core.Net("init"), core.Net("net")
    init.Proto().name = "x" * (17 << 20)
    net.Negative("x", "y")
    with pytest.raises(TypeError, match="picklable=True"):
        pickle.dumps(workspace.Predictor(init, net))
    kept = pickle.loads(pickle.dumps(workspace.Predictor(init, net, picklable=True)))
    assert run(kept, np.float32([1])) == [-1]


def lookups():
    init, net = core.Net("init"), core.Net("lookup")
    init.GivenTensorFill([], "table", shape=[3], values=[0.0, 10.0, 20.0])
    net.Gather(["table", "x"], "y")
    graph = """g (int64[n, m] x) => (float[n, m] y) <float[3] table = {0, 10, 20}> {
        y = Gather(table, x)
    }"""
    return [workspace.Predictor(init, net, threads=2), session(graph, threads=2)]


def test_each_caller_of_a_batcher_gets_its_own_result_or_error():
    def call(number):
        ids = np.full((1 + number % 2, 1 + number % 3), number % 4)
        if number % 4 == 3:
            with pytest.raises(serving.InvalidInput):
                batcher.run([ids])
        else:
            np.testing.assert_array_equal(run(batcher, ids), np.float32(10 * ids), strict=True)

    for model in lookups():
        batcher = serving.Batcher(model, max_rows=4)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(call, range(100)))
        with pytest.raises(serving.InvalidInput, match="found `z`"):
            batcher.run({"z": [[0]]})


def test_a_full_batcher_pushes_back():
    batcher = serving.Batcher(lookups()[0], max_wait=float("inf"), capacity=1)
    with pytest.raises(serving.TimedOut):
        batcher.run([[[0]]], timeout=0.001)
    with pytest.raises(serving.QueueFull):
        batcher.run([[[0]]], timeout=10)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_models_and_batchers_work_in_a_fork(gram):
    def use():
        assert run(model, np.ones((256, 256), np.float32)).min() == 256
        assert all(run(batcher, np.int64([[2]])) == 20 for batcher in batchers)

    model = gram(threads=2)
    batchers = [*map(serving.Batcher, lookups())]
    use()
    child = multiprocessing.get_context("fork").Process(target=use)
    child.start()
    child.join()
    assert child.exitcode == 0
