"""Python threads that feed a net: `data_workers` and `parallel_workers`."""

import itertools
import signal
import sys
import threading

import numpy as np
import pytest
from helpers import run_operator

from doppio import core, data_workers, parallel_workers, workspace

# Only a hang takes this long.
PATIENCE = 30


@pytest.fixture(autouse=True)
def all_workers_end():
    yield
    assert data_workers.global_coordinator.stop()
    assert parallel_workers.global_coordinator.stop()


def fed_net(fetch, names=("x",), batch_size=4, **options):
    net = core.Net("fed")
    options = {"num_worker_threads": 1, "timeout": PATIENCE, **options}
    data_workers.init_data_input_workers(net, names, fetch, batch_size, **options).start()
    workspace.CreateNet(net)
    return net


def next_batch(net, name="x"):
    workspace.RunNet(net)
    return workspace.FetchBlob(name).tolist()


def counting(sizes):
    """A function for workers, whose chunks have these sizes and count upwards."""
    numbers = itertools.count()
    sizes = iter(sizes)
    return lambda *_: [np.fromiter(numbers, np.int64, next(sizes))]


def test_chunks_of_any_size_become_batches_in_order():
    net = fed_net(counting(itertools.cycle([1, 0, 9, 3])), max_buffered_batches=2)
    assert [next_batch(net) for _ in range(10)] == np.arange(40).reshape(10, 4).tolist()


def test_chunks_may_stay_as_they_are():
    net = fed_net(counting(itertools.cycle([1, 3])), dont_rebatch=True)
    assert [next_batch(net) for _ in range(3)] == [[0], [1, 2, 3], [4]]


def test_each_input_has_its_own_axis_of_examples():
    chunk = [np.float32([[1], [2], [3]]), np.int32([7])]
    net = fed_net(lambda *_: chunk, ["x", "y"], batch_size=2, batch_columns=[1, 0])
    assert next_batch(net) == [[1, 1], [2, 2], [3, 3]]
    assert workspace.FetchBlob("y").tolist() == [7, 7]


def test_the_net_gets_the_whole_batches_and_then_the_exception():
    net = fed_net(counting([6, 3]))
    assert [next_batch(net) for _ in range(2)] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    with pytest.raises(RuntimeError, match="of `train` failed: StopIteration"):
        workspace.RunNet(net)


@pytest.mark.parametrize(
    ("chunk", "message"),
    [
        ([np.zeros(2)], "an array for each"),
        ([[1], [2]], "an array for each"),
        ([np.zeros(2), np.zeros(3)], r"\[2, 3\] examples"),
    ],
)
def test_a_bad_chunk_fails_the_net(chunk, message):
    net = fed_net(lambda *_: chunk, ["x", "y"])
    with pytest.raises(RuntimeError, match=message):
        workspace.RunNet(net)


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_ends_the_wait_for_a_batch():
    released = threading.Event()
    net = fed_net(lambda *_: [np.arange(4 * released.wait(PATIENCE))])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
            workspace.RunNet(net)
    finally:
        signal.signal(signal.SIGINT, previous)
        released.set()
    assert next_batch(net) == [0, 1, 2, 3]


def test_stopping_ends_the_waits_of_workers_for_a_full_queue():
    run_operator("CreateBlobsQueue", [], "queue", capacity=1)
    events = []

    def produce(worker):
        workspace.FeedBlob(f"made_{worker}", np.int32(5))
        run_operator("EnqueueBlobs", ["queue", f"made_{worker}"], f"made_{worker}")

    workers = parallel_workers.init_workers(
        produce,
        init_fun=lambda *_: events.append("init"),
        shutdown_fun=lambda: events.append("shutdown"),
    )
    workers.start()
    run_operator("DequeueBlobs", "queue", "taken", timeout_secs=float(PATIENCE))
    assert workspace.FetchBlob("taken") == 5
    assert workers.stop()
    assert events == ["init", "shutdown"]


def test_a_failing_worker_ends_the_wait_of_its_consumer():
    run_operator("CreateBlobsQueue", [], "queue", capacity=1)
    parallel_workers.init_workers(lambda worker: 1 // 0).start()
    with pytest.raises(RuntimeError, match="of `train` failed") as raised:
        run_operator("DequeueBlobs", "queue", "taken", timeout_secs=float(PATIENCE))
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
