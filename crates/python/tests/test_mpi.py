"""Jobs under `mpirun`, which `cargo xtask mpi test` runs. Each rank runs this file as a script."""

import ctypes
import ctypes.util
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from doppio import _doppio, brew, core, model_helper, optimizer, utils, workspace
from doppio.proto import caffe2_pb2

pytestmark = pytest.mark.skipif(not hasattr(_doppio, "Job"), reason="built without MPI")
MPIRUN = Path(__file__).parents[3] / "xtask/mpirun-local"
BATCH = 12


def launch(ranks, folder, *arguments, transport="shared-memory"):
    mpirun = ["sh", MPIRUN, transport, str(ranks)] if ranks else []
    command = [*mpirun, sys.executable, __file__, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def succeed(*arguments, **options):
    done = launch(*arguments, **options)
    assert done.returncode == 0, done.stderr


def write_records(path):
    random = np.random.default_rng(0)
    database = workspace.C.create_db("minidb", str(path), workspace.C.Mode.write)
    transaction = database.new_transaction()
    for row in range(20 * BATCH):
        fields = random.normal(size=4).astype("f"), np.int32(row % 7), np.int32(row % 3)
        protos = [utils.NumpyArrayToCaffe2Tensor(np.array(field)) for field in fields]
        transaction.put(f"{row:04}", caffe2_pb2.TensorProtos(protos=protos).SerializeToString())
    transaction.commit()
    database.close()


def build(mpi, from_database):
    model = model_helper.ModelHelper("model")
    if from_database:
        fields = ["x", "ids", "labels"]
        share = BATCH // (mpi.size() if mpi else 1)
        model.TensorProtosDBInput([], fields, share, db="../records", db_type="minidb")
        model.StopGradient("x", "x")
    table = model.param_init_net.XavierFill([], "table", shape=[7, 8])
    model.AddParameter(table)
    hidden = model.Add([brew.fc(model, "x", "fc1", 4, 8), model.Gather([table, "ids"])])
    scores = brew.fc(model, model.Tanh(hidden), "fc2", 8, 3)
    model.AddGradientOperators([model.SoftmaxWithLoss([scores, "labels"], ["p", "loss"])[1]])
    model.param_init_net.set_rand_seed(100 * (1 + (mpi.rank() if mpi else 0)))
    if mpi:
        model.net.Save(model.params, [], db=f"saved_by_{mpi.rank()}", db_type="minidb")
        mpi.parallelize(model, bucket_bytes=64)
    # Sharding reorders a batch, which would show in the momentum of a row that is listed twice.
    optimizer.build_sgd(model, 0.1, momentum=0.5, sparse_dedup_aggregator="sum")
    workspace.RunNetOnce(model.param_init_net)
    return model


def parameters(model):
    return np.concatenate([workspace.FetchBlob(param).ravel() for param in model.params])


def feed(size):
    workspace.FeedBlob("x", np.ones((size, 4), "f"))
    workspace.FeedBlob("ids", np.arange(size, dtype="i"))
    workspace.FeedBlob("labels", np.zeros(size, "i"))


def train(mpi, steps):
    model = build(mpi, from_database=True)
    checkpoint = mpi.Checkpoint("state", model)
    checkpoint.resume()
    workspace.CreateNet(model.net)
    workspace.RunNet(model.net, int(steps))
    checkpoint.save()
    np.save(f"rank_{mpi.rank()}.npy", parameters(model))


def replicas(mpi):
    import test_data_parallel as cases

    alone = cases.trained(cases.train([0]))
    rendezvous = {"shard_id": mpi.rank(), "num_shards": mpi.size()}
    for shared_model in (False, True):
        model = cases.train([0, 1], rendezvous=rendezvous, shared_model=shared_model)
        cases.parallel.Synchronize(model)
        cases.assert_same_training(cases.trained(model), alone)


def uneven(mpi):
    model, seen = build(mpi, from_database=False), []
    for size in mpi.in_step([[1, 2, 3], [4]][mpi.rank()]):
        feed(size)
        workspace.RunNetOnce(model.net)
        seen.append((size, workspace.FetchBlob(mpi.WEIGHT)))
    assert seen == [[(1, 1), (2, 1), (3, 1)], [(4, 1), (4, 0), (4, 0)]][mpi.rank()]
    np.save(f"rank_{mpi.rank()}.npy", parameters(model))


def fail(mpi, how):
    model = build(mpi, from_database=False)
    if mpi.rank() == 1 and how == "exit":
        sys.exit(3)
    if mpi.rank() == 1:
        threading.Thread(target=threading.Event().wait).start()
        raise OSError("the disk is on fire")
    feed(2)
    workspace.RunNetOnce(model.net)


def too_late(mpi):
    model = model_helper.ModelHelper("late")
    model.AddGradientOperators([model.AveragedLoss(brew.fc(model, "x", "y", 1, 1))])
    optimizer.build_sgd(model, 0.1)
    with pytest.raises(RuntimeError, match="already updates `y_w`"):
        mpi.parallelize(model)


def check_sum(size):
    workspace.FeedBlob("x", np.ones(3, "f"))
    workspace.RunOperatorOnce(core.CreateOperator("Allreduce", ["world", "x"], "x"))
    np.testing.assert_array_equal(workspace.FetchBlob("x"), [size] * 3)


def create_world():
    workspace.RunOperatorOnce(core.CreateOperator("CreateCommonWorld", [], "world"))


def guest(mpi, thread_level):
    """Starts and ends MPI as another library does, with doppio's job still open at the end."""
    library = ctypes.CDLL(ctypes.util.find_library("mpi"), ctypes.RTLD_GLOBAL)
    library.MPI_Init_thread(None, None, int(thread_level), ctypes.byref(ctypes.c_int()))
    mpi.init()
    create_world()
    check_sum(mpi.size())
    library.MPI_Finalize()


def forking(mpi):
    mpi.init()
    create_world()
    child = os.fork()
    if child == 0:
        for use in create_world, lambda: check_sum(2):
            with pytest.raises(RuntimeError, match="after a fork"):
                use()
        workspace.ResetWorkspace()
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
    check_sum(2)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    write_records(tmp_path / "records")
    (tmp_path / "job").mkdir()
    monkeypatch.chdir(tmp_path / "job")
    return tmp_path / "job"


def trained_alone(*runs):
    """One process's parameters, after runs that each start at the first record."""
    model = build(None, from_database=True)
    [reader] = [op for op in model.InitProto().op if op.type == "CreateDB"]
    for steps in runs:
        workspace.RunOperatorOnce(reader)
        workspace.CreateNet(model.net, overwrite=True)
        workspace.RunNet(model.net, steps)
    return parameters(model)


@pytest.mark.parametrize(("ranks", "transport"), [(2, "shared-memory"), (3, "tcp")])
def test_ranks_shard_a_database_and_match_one_process(folder, ranks, transport):
    succeed(ranks, folder, "train", 20, transport=transport)
    expected = trained_alone(20)
    for rank in range(ranks):
        np.testing.assert_allclose(np.load(f"rank_{rank}.npy"), expected, atol=1e-4, rtol=0)
    assert [path.name for path in folder.glob("saved_by_*")] == ["saved_by_0"]


def test_replicas_on_several_ranks_train_as_one_model(folder):
    succeed(2, folder, "replicas")


def test_a_job_resumes_without_a_launcher(folder):
    succeed(2, folder, "train", 5)
    succeed(None, folder, "train", 6)
    np.testing.assert_allclose(np.load("rank_0.npy"), trained_alone(5, 6), atol=1e-4, rtol=0)


def test_ranks_with_unequal_batches_finish_together(folder):
    succeed(2, folder, "uneven")
    np.testing.assert_array_equal(np.load("rank_0.npy"), np.load("rank_1.npy"))


@pytest.mark.parametrize(("how", "message"), [("raise", "on fire"), ("exit", "rank 1 to leave")])
def test_a_rank_that_fails_ends_the_job(folder, how, message):
    done = launch(2, folder, "fail", how)
    assert done.returncode in (1, 3)
    assert message in done.stderr


def test_an_mpi_that_another_library_started_is_used_if_it_allows_threads(folder):
    single, multiple = 0, 3
    succeed(2, folder, "guest", multiple)
    assert "without MPI_THREAD_MULTIPLE" in launch(2, folder, "guest", single).stderr


def test_the_child_of_a_rank_is_refused_and_leaves_the_job_whole(folder):
    succeed(2, folder, "forking")


def test_a_model_that_has_its_optimizer_is_refused(folder):
    succeed(None, folder, "too_late")


def test_every_collective_keeps_both_of_its_names():
    """The listings under xtask/surface have only the operators of the default build."""
    names = ["Allgather", "Allreduce", "Barrier", "Broadcast", "CreateCommonWorld", "Reduce"]
    names += ["ReceiveTensor", "SendTensor"]
    assert {*names, *(f"MPI{name}" for name in names)} <= set(workspace.RegisteredOperators())


def test_the_example_runs(folder):
    example = MPIRUN.parents[1] / "docs/examples/train_mpi.py"
    for ranks, how in (("2", "started"), ("3", "resumed")):
        command = ["sh", MPIRUN, "shared-memory", ranks, sys.executable, example]
        assert subprocess.check_output(command, text=True) == f"{how}: y = 2.00 x + 1.00\n"


if __name__ == "__main__":
    from doppio import mpi

    globals()[sys.argv[1]](mpi, *sys.argv[2:])
