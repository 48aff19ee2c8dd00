"""Databases beside other writers, other libraries, kills and forks."""

import fcntl
import os
import random
import resource
import signal
import subprocess
import sys
import time

import lmdb
import numpy as np
import pytest
from helpers import Mode, commit, cursor_on, fork, remaining, run_operator, status_of

from doppio import brew, core, model_helper, utils, workspace
from doppio.proto import caffe2_pb2

every_format = pytest.mark.parametrize("db_type", workspace.C.registered_dbs())
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def rest_of(cursor):
    found = list(remaining(cursor))
    records = dict(found)
    assert len(records) == len(found)
    return records


def records_of(name):
    """The three records of the commit with this name. Their sizes span LMDB's kinds of node."""
    sizes = random.Random(name).choices([10, 1500, 30_000], k=3)
    return {f"{name}/{i}".encode(): (name.encode() * n)[:n] for i, n in enumerate(sizes)}


def write_until_killed(db_type, path, writer, acknowledge):
    """Commits for ever, and now and then forks in the middle of a transaction."""
    chance = random.Random(writer)
    db = workspace.C.create_db(db_type, path, Mode.write)
    for number in range(sys.maxsize):
        name = f"{writer}.{number}"
        transaction = db.new_transaction()
        for key, value in records_of(name).items():
            transaction.put(key, value)
        if chance.random() < 0.3:

            def in_child(name=f"{name}.child"):
                db.close()
                commit(db_type, path, records_of(name))
                acknowledge(name)

            if status_of(fork(in_child)) != 0:
                acknowledge("failure")
        transaction.commit()
        acknowledge(name)


def write_with_py_lmdb_until_killed(_, path, writer, acknowledge):
    environment = lmdb.open(str(path), map_size=1 << 32)
    for number in range(sys.maxsize):
        with environment.begin(write=True) as transaction:
            for key, value in records_of(f"{writer}.{number}").items():
                transaction.put(key, value)
        acknowledge(f"{writer}.{number}")


def whole_commits(records):
    """The names of the commits in `records`, each of which must be there in full."""
    names = {key.decode().partition("/")[0] for key in records}
    assert records == {key: value for name in names for key, value in records_of(name).items()}
    return names


@every_format
def test_writers_that_fork_and_are_killed_lose_no_acknowledged_record(tmp_path, db_type):
    path = tmp_path / "db"
    chance = random.Random(15)
    receiving, sending = os.pipe()
    writers = []
    acknowledged = set()

    def start(number):
        foreign = db_type == "lmdb" and number % 4 == 3
        write = write_with_py_lmdb_until_killed if foreign else write_until_killed

        def acknowledge(name):
            os.write(sending, f"{name}\n".encode())

        def work():
            try:
                write(db_type, path, number, acknowledge)
            finally:
                acknowledge("failure")

        writers.append(fork(work))

    def kill(writer):
        writers.remove(writer)
        os.kill(writer, signal.SIGKILL)
        return status_of(writer)

    with open(receiving) as acknowledgements:
        try:
            for number in range(3):
                start(number)
            for number in range(3, 33):
                for _ in range(chance.randrange(1, 5)):
                    acknowledged.add(acknowledgements.readline().strip())
                    assert "failure" not in acknowledged
                time.sleep(chance.random() / 200)
                assert kill(chance.choice(writers)) == -signal.SIGKILL
                start(number)
                if number % 5 == 0:
                    assert acknowledged <= whole_commits(rest_of(cursor_on(db_type, path)))
        finally:
            for writer in writers.copy():
                kill(writer)
            os.close(sending)
        acknowledged.update(acknowledgements.read().split())

    commit(db_type, path, records_of("last"))
    records = rest_of(cursor_on(db_type, path))
    assert acknowledged | {"last"} <= whole_commits(records)
    if db_type == "lmdb":
        with lmdb.open(str(path)) as environment, environment.begin() as transaction:
            assert dict(transaction.cursor()) == records


def test_a_commit_that_waited_for_an_opener_that_died_loses_nothing(tmp_path):
    commit("lmdb", tmp_path, {}, Mode.new)
    commit("lmdb", tmp_path, {b"a": b"1"})
    outdated = (tmp_path / "lock.mdb").read_bytes()
    commit("lmdb", tmp_path, {b"b": b"2"})
    receiving, sending = os.pipe()

    def die_while_resetting_the_lock_file():
        lock_file = os.open(tmp_path / "lock.mdb", os.O_RDWR)
        fcntl.lockf(lock_file, fcntl.LOCK_EX, 1)
        os.write(lock_file, outdated)
        os.write(sending, b"!")
        time.sleep(0.2)

    child = fork(die_while_resetting_the_lock_file)
    os.close(sending)
    os.read(receiving, 1)
    os.close(receiving)
    commit("lmdb", tmp_path, {b"c": b"3"})
    assert status_of(child) == 0
    assert list(rest_of(cursor_on("lmdb", tmp_path))) == [b"a", b"b", b"c"]


@every_format
def test_open_transactions_all_arrive(tmp_path, db_type):
    db = workspace.C.create_db(db_type, tmp_path / "db", Mode.new)
    transactions = {key: db.new_transaction() for key in [b"x", b"y", b"z"]}
    for key, transaction in transactions.items():
        transaction.put(key, key)
    db.close()
    assert rest_of(db.new_cursor()) == {key: key for key in transactions}


@every_format
def test_a_new_database_is_empty_at_once(tmp_path, db_type):
    commit(db_type, tmp_path / "db", {"old": b"1"})
    assert not workspace.C.create_db(db_type, tmp_path / "db", Mode.new).new_cursor().valid()


@every_format
@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="needs Linux's I/O counters")
def test_a_small_commit_does_not_touch_a_large_database(tmp_path, db_type):
    def traffic():
        with open("/proc/self/io") as counters:
            return sum(int(line.split()[1]) for line in counters if "char" in line)

    path = tmp_path / "db"
    commit(db_type, path, {f"{i:06}": bytes(500) for i in range(20_000)})
    # The first append of a process walks a minidb's headers.
    commit(db_type, path, {"first": b"1"})
    commit(db_type, path, {"second": b"1"})
    before = traffic()
    commit(db_type, path, {"010000a": b"1"})
    assert traffic() - before < 200_000


@every_format
def test_a_full_disk_loses_nothing_and_leaves_nothing(tmp_path, db_type):
    old = {b"old": os.urandom(60_000)}
    commit(db_type, tmp_path / "db", old)
    workspace.FeedBlob("big", np.ones(100_000, np.float32))

    def fail_to_write():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        with pytest.raises(RuntimeError, match="cannot write database"):
            commit(db_type, tmp_path / "db", {"new": os.urandom(60_000)})
        with pytest.raises(RuntimeError, match="too large"):
            run_operator(
                "Save", "big", [], db=str(tmp_path / "first"), db_type=db_type, absolute_path=True
            )

    assert status_of(fork(fail_to_write)) == 0
    assert os.listdir(tmp_path) == ["db"]
    assert rest_of(cursor_on(db_type, tmp_path / "db")) == old


@every_format
def test_a_child_can_neither_commit_nor_spoil_its_parents_transaction(tmp_path, db_type):
    db = workspace.C.create_db(db_type, tmp_path / "db", Mode.new)
    transactions = [db.new_transaction(), db.new_transaction()]
    transactions[0].put("used", b"1")
    transactions[1].put("dropped", b"2")

    def in_child():
        with pytest.raises(RuntimeError, match="fork"):
            transactions[0].put("more", b"3")
        with pytest.raises(RuntimeError, match="fork"):
            transactions[0].commit()
        transactions.clear()

    assert status_of(fork(in_child)) == 0
    assert rest_of(db.new_cursor()) == {}
    db.close()
    assert rest_of(db.new_cursor()) == {b"used": b"1", b"dropped": b"2"}


def numbered(fill):
    return {b"%04d" % i: b"%04d" % i + fill * 900 for i in range(300)}


@every_format
def test_parent_and_child_each_read_all_of_an_inherited_cursor(tmp_path, db_type):
    commit(db_type, tmp_path / "db", numbered(b"a"))
    cursors = [cursor_on(db_type, tmp_path / "db")]

    def overwrite_and_read():
        for fill in [b"b", b"c", b"d", b"e"]:
            commit(db_type, tmp_path / "db", numbered(fill), Mode.new)
        assert rest_of(cursors.pop()) == numbered(b"a")

    assert status_of(fork(overwrite_and_read)) == 0
    overwrite_and_read()


def test_a_childs_lmdb_cursor_names_fork_when_it_loses_its_version(tmp_path):
    commit("lmdb", tmp_path, numbered(b"a"))
    cursor = cursor_on("lmdb", tmp_path)
    receiving, sending = os.pipe()

    def read_later(cursor=cursor):
        os.read(receiving, 1)
        with pytest.raises(RuntimeError, match="fork"):
            rest_of(cursor)

    child = fork(read_later)
    del cursor, read_later
    for fill in [b"b", b"c", b"d"]:
        commit("lmdb", tmp_path, numbered(fill))
    os.write(sending, b"!")
    assert status_of(child) == 0
    os.close(receiving)
    os.close(sending)


@every_format
def test_a_child_gets_the_batches_that_its_parent_will(tmp_path, db_type):
    def label(number):
        tensor = caffe2_pb2.TensorProto(data_type=caffe2_pb2.TensorProto.INT32, int32_data=[number])
        return caffe2_pb2.TensorProtos(protos=[tensor]).SerializeToString()

    commit(db_type, tmp_path / "db", {f"{i:04}": label(i) for i in range(1009)})
    run_operator("CreateDB", [], "reader", db=str(tmp_path / "db"))
    net = core.Net("input")
    net.TensorProtosDBInput("reader", "labels", batch_size=300)
    workspace.CreateNet(net)

    def check_batch(index):
        workspace.RunNet(net)
        np.testing.assert_array_equal(
            workspace.blobs["labels"], (np.arange(300) + 300 * index) % 1009
        )

    for index in range(12):

        def in_child(first=index + 1, count=index % 3):
            for later in range(first, first + count):
                check_batch(later)
            workspace.ResetWorkspace()

        # The fork finds the next batch half filled.
        check_batch(index)
        assert status_of(fork(in_child)) == 0


def test_a_child_gets_the_pictures_that_its_parent_will(tmp_path):
    def record(number):
        fields = [np.full((40, 50, 3), number, np.uint8), np.int32([number])]
        protos = map(utils.NumpyArrayToCaffe2Tensor, fields)
        return caffe2_pb2.TensorProtos(protos=protos).SerializeToString()

    commit("lmdb", tmp_path, {f"{i:02}": record(i) for i in range(23)})
    run_operator("CreateDB", [], "reader", db=str(tmp_path))
    model = model_helper.ModelHelper()
    brew.image_input(model, "reader", ["x", "label"], batch_size=30, scale=32, crop=24, is_test=0)
    workspace.CreateNet(model.net)

    def check_batch(index):
        workspace.RunNet(model.net)
        expected = (np.arange(30) + 30 * index) % 23
        np.testing.assert_array_equal(workspace.blobs["label"], expected)
        np.testing.assert_array_equal(workspace.blobs["x"].mean(axis=(1, 2, 3)), expected)

    for index in range(4):
        check_batch(index)
        assert status_of(fork(lambda later=index + 1: check_batch(later))) == 0


def test_py_lmdb_in_the_same_process_keeps_its_locks_and_its_snapshot(tmp_path):
    overwrite = """if True:
        import lmdb, sys
        environment = lmdb.open(sys.argv[1])
        for fill in b"wxyz":
            with environment.begin(write=True) as transaction:
                for key, value in list(transaction.cursor()):
                    transaction.put(key, bytes([fill]) * len(value))
    """
    commit("lmdb", tmp_path, numbered(b"a"))
    with lmdb.open(str(tmp_path)) as environment, environment.begin() as snapshot:
        commit("lmdb", tmp_path, numbered(b"b"), Mode.new)
        assert rest_of(cursor_on("lmdb", tmp_path)) == numbered(b"b")
        with environment.begin(write=True) as transaction:
            assert dict(transaction.cursor()) == numbered(b"b")
            with pytest.raises(RuntimeError, match="inside another library's write transaction"):
                commit("lmdb", tmp_path, {"more": b"1"})
        subprocess.run([sys.executable, "-c", overwrite, tmp_path], check=True)
        assert dict(snapshot.cursor()) == numbered(b"a")


def test_a_cursor_keeps_its_version_when_py_lmdb_opens_later(tmp_path):
    commit("lmdb", tmp_path, numbered(b"a"))
    cursor = cursor_on("lmdb", tmp_path)
    with lmdb.open(str(tmp_path)) as environment:
        for fill in [b"b", b"c", b"d", b"e"]:
            with environment.begin(write=True) as transaction:
                transaction.cursor().putmulti(numbered(fill).items())
        assert rest_of(cursor) == numbered(b"a")


@pytest.mark.parametrize("name", ["folder/data.mdb", "single"])
def test_an_lmdbs_file_is_known_by_its_contents(tmp_path, program, name):
    path = str(tmp_path / name)
    workspace.FeedBlob("weight", np.arange(3))
    with lmdb.open(str(tmp_path / name.split("/")[0]), subdir="/" in name) as environment:
        with environment.begin(write=True) as transaction:
            transaction.put(b"weight", workspace.SerializeBlob("weight"))
        commit("lmdb", path, {"copy": workspace.SerializeBlob("weight")})
        assert environment.stat()["entries"] == 2
    run_operator("Load", [], "copy", db=path, absolute_path=True)
    assert workspace.blobs["copy"].tolist() == [0, 1, 2]
    assert "weight" in subprocess.check_output([program, "inspect", path], text=True)


@pytest.mark.parametrize("reader", ["Load", "TensorProtosDBInput"])
def test_a_gradient_stops_at_a_reader(reader):
    net = core.Net("reads")
    if reader == "Load":
        x = net.Load([], "x", db="anywhere")
    else:
        x = net.TensorProtosDBInput(net.CreateDB([], "reader", db="anywhere"), "x")
    gradients = net.AddGradientOperators([net.SumElements(net.Mul([x, "w"], "y"), "loss")])
    assert "w" in gradients and "reader" not in gradients


def test_a_failed_npz_write_prints_one_error(tmp_path, program):
    np.save(tmp_path / "x.npy", np.zeros(10_000))
    size = 10_000 * 8

    # The limits fall in the array, and in the archive's index after it.
    for limit in [size // 2, size + 220]:
        failed = subprocess.run(
            [program, "convert", tmp_path / "x.npy", tmp_path / "x.npz"],
            preexec_fn=lambda n=limit: resource.setrlimit(resource.RLIMIT_FSIZE, (n, n)),
            restore_signals=False,
            capture_output=True,
            text=True,
        )
        assert failed.stderr.startswith("error: cannot write") and "Zip" not in failed.stderr
        assert os.listdir(tmp_path) == ["x.npy"]
