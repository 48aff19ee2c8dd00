"""Files that each release of doppio wrote, which every later version must read to the same values.

Never write them again. A new format, or a new version of one, gets new files beside them.
"""

import hashlib
import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format
from helpers import read_db, run_operator

from doppio import core, safetensors, utils, workspace
from doppio.onnx import InferenceSession
from doppio.predictor import predictor_exporter
from doppio.proto import caffe2_pb2

STORED = Path(__file__).with_name("stored")
DIGESTS = {
    "0.1": "6188c683c94439dd10d03122fa2e7cd198571e953e7e4f66ac7959c044e44017",
    "0.2": "65fc67989bb243fa6eb2c78138052098d67b3b2cad461ec4f76a4fc2ca933f79",
}
DB_TYPES = ["minidb", "lmdb", "leveldb"]


def extremes(dtype):
    if np.dtype(dtype).kind == "f":
        info = np.finfo(dtype)
        values = [info.min, info.tiny / 4, -0.0, 1 / 3, np.inf, np.nan]
    else:
        info = np.iinfo(dtype)
        values = [info.min, info.min + 1, 0, 1, info.max - 1, info.max]
    return np.array(values, dtype).reshape(2, 3)


NUMBERS = ["float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16"]
IN_EVERY_FORMAT = {
    **{dtype: extremes(dtype) for dtype in NUMBERS},
    "bool": np.array([[True, False, True]]),
    "scalar": np.array(2.5, np.float32),
    "empty": np.zeros((0, 3), np.float32),
    "scope/größe": np.arange(1200, dtype=np.float32).reshape(2, 3, 200),
}
STRINGS = {"strings": np.array([b"", b"plain", b'\xff\x00"\n\\'], object)}
WIDE_UNSIGNED = {dtype: extremes(dtype) for dtype in ("uint32", "uint64")}
BYTES = b"one \x00 string \xff"
QUANTIZED = {
    "quantized uint8": (np.array([[0, 128, 255]], np.uint8), 0.25, 128),
    "quantized int32": (np.array([-(2**31), 0, 2**31 - 1], np.int32), 0.125, 0),
}
RECORDS = 300  # Enough for an LMDB to branch.


@pytest.fixture(autouse=True)
def copies(tmp_path, monkeypatch):
    for path in STORED.glob("*/*"):
        (shutil.copytree if path.is_dir() else shutil.copy)(path, tmp_path / path.name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def doppio(program):
    return lambda *arguments: subprocess.check_output([program, *arguments], text=True)


def assert_same(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype == object:
        assert found.tolist() == expected.tolist()
    else:
        assert found.tobytes() == expected.tobytes()


def assert_workspace_has(tensors, others=()):
    assert workspace.Blobs() == sorted([*tensors, *others])
    for name, expected in tensors.items():
        assert_same(workspace.FetchBlob(name), expected)


def assert_quantized_are_whole():
    for name, (data, scale, zero_point) in QUANTIZED.items():
        found = workspace.FetchInt8Blob(name)
        assert_same(found.data, data)
        assert (found.scale, found.zero_point) == (scale, zero_point)


def next_labels(reader, count):
    run_operator("TensorProtosDBInput", [reader], ["row", "label"], batch_size=count)
    labels = workspace.FetchBlob("label")
    assert_same(workspace.FetchBlob("row"), np.float32([[n, n / 4] for n in labels]))
    return labels.tolist()


@pytest.mark.parametrize("release", DIGESTS)
def test_the_files_are_the_original_ones(release):
    folder = STORED / release
    digest = hashlib.sha256()
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        digest.update(path.relative_to(folder).as_posix().encode() + path.read_bytes())
    assert digest.hexdigest() == DIGESTS[release]


@pytest.mark.parametrize("db_type", DB_TYPES)
def test_a_checkpoint_gives_every_kind_of_blob(db_type):
    run_operator("Load", [], [], db=f"checkpoint.{db_type}", db_type=db_type, load_all=True)
    others = [*QUANTIZED, "bytes", "counter", "mutex", "minidb reader", "lmdb reader"]
    assert_workspace_has({**IN_EVERY_FORMAT, **STRINGS}, others)
    assert workspace.FetchBlob("bytes") == BYTES
    assert_quantized_are_whole()

    run_operator("RetrieveCount", ["counter"], ["count"])
    assert workspace.FetchBlob("count") == 2**40
    run_operator("AtomicIter", ["mutex", "count"], ["count"])
    assert workspace.FetchBlob("count") == 2**40 + 1
    # Only an LMDB's reader keeps its place.
    assert next_labels("minidb reader", 2) == [0, 1]
    assert next_labels("lmdb reader", 2) == [5, 6]


def test_a_checkpoint_in_chunks_and_bfloat16_gives_whole_tensors():
    run_operator("Load", [], [], db="chunks.minidb", load_all=True)
    values = np.arange(-5, 6, dtype=np.float32) / 4
    assert_workspace_has({"chunked": values, "bfloat16": values})


@pytest.mark.parametrize("db_type", DB_TYPES)
def test_a_training_database_gives_its_records_in_order(db_type):
    cursor = workspace.C.create_db(
        db_type, f"records.{db_type}", workspace.C.Mode.read
    ).new_cursor()
    for number in range(RECORDS):
        assert cursor.key() == b"%08d" % number
        cursor.next()
    assert not cursor.valid()
    run_operator("CreateDB", [], ["reader"], db=f"records.{db_type}", db_type=db_type)
    assert next_labels("reader", RECORDS) == list(range(RECORDS))


def test_a_minidb_whose_writer_was_killed_gives_its_committed_records():
    assert list(read_db("minidb", "interrupted.minidb")) == [(b"a", b"1"), (b"b", b"2")]


def test_a_leveldb_of_several_commits_gives_the_newest_values():
    expected = [(b"a", b"third"), (b"b", b"second"), (b"c", b"first" * 2000)]
    assert list(read_db("leveldb", "commits.leveldb")) == expected


def results(operator, inputs, count=1, **arguments):
    outputs = [f"result {n}" for n in range(count)]
    run_operator(operator, inputs, outputs, **arguments)
    return [workspace.FetchBlob(name).tolist() for name in outputs]


def test_a_checkpoint_gives_indexes_and_maps():
    run_operator("Load", [], [], db="pipeline.minidb", load_all=True)
    # Only the index of strings is frozen, so only it gives 0 for a new key.
    for index, keys, numbers in [
        ("int32 index", np.int32([-7, 5, 6]), [2, 1, 3]),
        ("int64 index", np.int64([-7, 2**40, 6]), [2, 1, 3]),
        ("string index", np.array([b"", BYTES, b"new"], object), [2, 1, 0]),
    ]:
        workspace.FeedBlob("keys", keys)
        assert results("IndexGet", [index, "keys"]) == [numbers]
    workspace.FeedBlob("keys", np.int32([8]))
    with pytest.raises(RuntimeError, match="max_elements"):
        results("IndexGet", ["int32 index", "keys"])

    for key, value in itertools.product(["int32", "int64"], repeat=2):
        keys, values = results("MapToKeyValue", [f"{key} to {value}"], 2)
        assert (keys, values) == (extremes(key).ravel().tolist(), extremes(value).ravel().tolist())


def test_a_checkpoint_gives_a_dataset_and_its_readers_places():
    run_operator("Load", [], [], db="pipeline.minidb", load_all=True)
    fields = ["ids:lengths", "ids:values"]
    assert results("UnPackRecords", ["packed"], 2, fields=fields) == [[2, 0, 1], [10, 11, 12]]
    assert results("ReadNextBatch", ["new cursor", *fields], 2) == [[2], [10, 11]]
    assert results("ReadNextBatch", ["moved cursor", *fields], 2) == [[1], [12]]
    assert next_labels("leveldb reader", 2) == [5, 6]


RESUME = """
from doppio import checkpoint, workspace
from doppio.net_builder import ops
from doppio.session import LocalSession
from doppio.task import Task

with checkpoint.Job() as job:
    with job.init_group, Task():
        ops.Const(1.0, "value")
    with Task():
        ops.Add(["value", "value"], "value")
checkpoint.epoch_limiter(job, 5)

manager = checkpoint.CheckpointManager(".", "job", "minidb")
epochs = checkpoint.JobRunner(job, manager, resume_from_epoch=3).train(LocalSession())
print(epochs, workspace.FetchBlob("value"))
"""


def test_a_job_resumes_from_its_third_epoch():
    # The names of the job's own blobs depend on the nets that a process has made before.
    assert subprocess.check_output([sys.executable, "-c", RESUME], text=True) == "5 32.0\n"


X = np.float32([[1, 10]])
WEIGHT = np.float32([[1, 2], [3, 4], [5, -6]])
BIAS = np.float32([0.5, 0, -0.5])
Y = X @ WEIGHT.T + BIAS


def test_a_model_in_one_database_runs(doppio):
    assert_same(workspace.Predictor.from_db("model.mdl").run([X])[0], Y)

    doppio("run", "model.mdl", "-i", str(X.tolist()), "-o", "y.npy")
    assert_same(np.load("y.npy"), Y)

    net = predictor_exporter.prepare_prediction_net("model.mdl", "minidb")
    workspace.FeedBlob("x", X)
    workspace.RunNet(net)
    assert_same(workspace.FetchBlob("y"), Y)


@pytest.mark.parametrize("name", ["exported.onnx", "external.onnx"])
def test_an_onnx_model_runs(name):
    assert_same(InferenceSession(name).run(["y"], {"x": X})[0], Y)


def test_a_net_that_holds_an_onnx_model_runs():
    workspace.FeedBlob("x", X)
    workspace.RunNetOnce(Path("onnx_net.pb").read_bytes())
    assert_same(workspace.FetchBlob("y"), Y)


def test_a_net_that_differentiates_a_loop_runs():
    """It squares `x` until that reaches 100, so from 2 it computes the eighth power."""
    workspace.FeedBlob("x", np.float32(2))
    workspace.RunNetOnce(Path("loop_gradient.pb").read_bytes())
    assert workspace.FetchBlobs(["y", "x_grad"]) == [2**8, 8 * 2**7]


def test_safetensors_give_every_type():
    safetensors.load("tensors.safetensors")
    assert_workspace_has({**IN_EVERY_FORMAT, **WIDE_UNSIGNED})


def test_numpy_and_the_program_read_the_arrays(doppio):
    doppio("convert", "tensors.npz", "copy.safetensors")
    safetensors.load("copy.safetensors")
    assert_workspace_has({**IN_EVERY_FORMAT, **WIDE_UNSIGNED})
    with np.load("tensors.npz") as arrays:
        assert sorted(arrays) == workspace.Blobs()
        for name, array in arrays.items():
            assert_same(array, workspace.FetchBlob(name))

    doppio("convert", "float32.npy", "copy.npz")
    for array in (np.load("float32.npy"), np.load("copy.npz")["float32"]):
        assert_same(array, IN_EVERY_FORMAT["float32"])


PICTURE = np.arange(0, 180, 10, dtype=np.float32).reshape(1, 3, 2, 3)


def test_a_picture_gives_its_pixels(doppio):
    Path("copy.pbtxt").write_text('op { type: "Copy" input: "x" output: "y" }')
    doppio("run", "copy.pbtxt", "-i", "picture.png", "-o", "pixels.npy")
    assert_same(np.load("pixels.npy"), PICTURE)


# An init net holds no more of a float than a `float32` does.
EXPORTED = {**IN_EVERY_FORMAT, **STRINGS, "float64": extremes("float32").astype("float64")}


@pytest.mark.parametrize("name", ["init_net.pb", "init_net.pbtxt"])
def test_an_exported_init_net_gives_its_weights(name):
    workspace.RunNetOnce(Path(name).read_bytes())
    widened = [name for name in workspace.Blobs() if name.endswith("_wide")]
    assert_workspace_has(EXPORTED, [*QUANTIZED, *widened])
    assert_quantized_are_whole()


def net():
    """Has every kind of argument."""
    inner = caffe2_pb2.NetDef(name="inner", op=[core.CreateOperator("Relu", "x", "y")])
    tensors = [utils.NumpyArrayToCaffe2Tensor(IN_EVERY_FORMAT[n], n) for n in ("int64", "scalar")]
    quantized = caffe2_pb2.QTensorProto(
        dims=[1], precision=8, scale=0.1, bias=3, is_signed=False, data=[255]
    )
    values = {
        "f": 0.1,
        "i": -(2**63),
        "s": BYTES,
        "t": tensors[0],
        "n": inner,
        "floats": [1e-30, -np.inf, 1 / 3],
        "ints": [0, 2**63 - 1],
        "strings": STRINGS["strings"].tolist(),
        "tensors": tensors,
        "nets": [inner, inner],
        "qtensors": [quantized],
    }
    operator = caffe2_pb2.OperatorDef(
        input=["x"],
        output=["größe"],
        name="first",
        type="Copy",
        arg=[caffe2_pb2.Argument(name=field, **{field: v}) for field, v in values.items()],
        device_option={"device_type": 0, "random_seed": 2**32 - 1, "extra_info": ["a", "b"]},
        engine="ANY",
        control_input=["x"],
        is_gradient_op=True,
    )
    return caffe2_pb2.NetDef(
        name="net",
        op=[operator],
        type="dag",
        num_workers=2,
        external_input=["x"],
        external_output=["größe"],
    )


def plan():
    """Has every field of a step."""
    watch = {"name": "watch", "network": ["net"], "run_every_ms": 500, "create_workspace": True}
    work = {"name": "work", "network": ["net"], "should_stop_blob": "stop", "only_once": True}
    step = caffe2_pb2.ExecutionStep(
        name="outer",
        substep=[watch, work, {"network": ["net"], "criteria_network": "net"}],
        num_iter=3,
        concurrent_substeps=True,
        num_concurrent_instances=2,
        report_net="net",
        report_interval=1,
    )
    return caffe2_pb2.PlanDef(name="plan", network=[net()], execution_step=[step])


@pytest.mark.parametrize("make", [net, plan])
@pytest.mark.parametrize("extension", ["pb", "pbtxt"])
def test_a_definition_gives_every_field(doppio, make, extension):
    path, expected = f"{make.__name__}.{extension}", make()
    doppio("convert", path, "copy.pb")
    assert type(expected).FromString(Path("copy.pb").read_bytes()) == expected
    assert text_format.Parse(doppio("convert", path), type(expected)()) == expected
