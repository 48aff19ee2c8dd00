"""What a forked child can do, above all while other threads of its parent are at work."""

import multiprocessing
import os
import signal
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from helpers import fork, status_of
from numpy.testing import assert_allclose, assert_array_equal

import doppio
from doppio import core, workspace

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="the system has no fork"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]
FORKS = 20
WIDTH = 96
X = np.random.default_rng(0).normal(size=(16, WIDTH)).astype("f")
WEIGHT = np.random.default_rng(1).normal(size=(WIDTH, WIDTH)).astype("f")
Y = 4 * X @ WEIGHT.T


def in_child(work):
    assert status_of(fork(work, seconds=60)) == 0


def on_threads(work, count=2):
    """Calls `work` on this thread and on `count` new ones."""
    done = []
    threads = [threading.Thread(target=lambda: done.append(work())) for _ in range(count)]
    for thread in threads:
        thread.start()
    work()
    for thread in threads:
        thread.join()
    assert len(done) == count


@contextmanager
def meanwhile(*loops):
    """Repeats each of `loops` on a thread of its own, and checks that none of them fails."""
    stop = threading.Event()
    finished = []

    def repeat(work):
        while not stop.is_set():
            work()
        finished.append(work)

    threads = [threading.Thread(target=repeat, args=(work,), daemon=True) for work in loops]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert len(finished) == len(loops)


def branching_net(net_type):
    """Computes `y`, which is four times `x` times the transpose of `w`."""
    net = core.Net("branches")
    net.Proto().type = net_type
    net.Proto().num_workers = 4
    net.Sum([net.FC(["x", "w", "b"], f"branch_{index}") for index in range(4)], "y")
    return net


def assert_is_y(found):
    assert_allclose(found, Y, rtol=1e-4, atol=1e-3)


def feed_model():
    workspace.FeedBlob("x", X)
    workspace.FeedBlob("w", WEIGHT)
    workspace.FeedBlob("b", np.zeros(WIDTH, "f"))


def make_predictor(net_type):
    init = core.Net("init")
    init.GivenTensorFill([], "w", shape=WEIGHT.shape, values=WEIGHT)
    init.ConstantFill([], "b", shape=[WIDTH])
    net = branching_net(net_type)
    net.Proto().external_output.append("y")
    return workspace.Predictor(init.Proto().SerializeToString(), net.Proto().SerializeToString())


@pytest.mark.parametrize("net_type", ["simple", "dag"])
def test_a_child_runs_a_net_that_other_threads_were_running(net_type):
    feed_model()
    net = branching_net(net_type)
    # This blob is updated in place, so a fork in the middle of an operator would lose it.
    workspace.FeedBlob("count", np.zeros(50_000, "f"))
    workspace.FeedBlob("one", np.ones(1, "f"))
    net.Add(["count", "one"], "count")
    workspace.CreateNet(net)

    def check():
        before = workspace.FetchBlob("count")
        assert before.min() == before.max()
        on_threads(lambda: workspace.RunNet(net, 2))
        assert_is_y(workspace.FetchBlob("y"))
        assert_array_equal(workspace.FetchBlob("count"), before + 6)
        workspace.ResetWorkspace()

    def run():
        workspace.RunNet(net, 50)

    with meanwhile(run, run, lambda: workspace.FeedBlob("w", WEIGHT), workspace.Blobs):
        for _ in range(FORKS):
            in_child(check)


@pytest.mark.parametrize("net_type", ["simple", "dag"])
def test_a_child_runs_a_predictor_that_other_threads_were_running(net_type):
    predictor = make_predictor(net_type)

    def run():
        assert_is_y(predictor.run([X])[0])

    with meanwhile(run, run, lambda: make_predictor(net_type)):
        for _ in range(FORKS):
            in_child(lambda: on_threads(run))


def test_multiprocessing_works_in_children_and_their_children():
    predictor = make_predictor("dag")
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()

    def serve():
        in_child(lambda: assert_is_y(predictor.run([X])[0]))
        results.put(predictor.run([X[:1]])[0])

    with meanwhile(lambda: predictor.run([X])):
        workers = [context.Process(target=serve) for _ in range(3)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0, 0]
    for _ in workers:
        assert_array_equal(results.get(), predictor.run([X[:1]])[0])


def test_a_child_runs_a_net_whose_python_operator_another_thread_is_inside():
    parent = os.getpid()
    entered = threading.Event()
    release = threading.Event()

    def block_in_parent(inputs, outputs):
        if os.getpid() == parent:
            entered.set()
            release.wait()
        outputs[0].feed(np.array(os.getpid()))

    net = core.Net("blocking")
    net.Python(block_in_parent)([], "pid")
    workspace.CreateNet(net)

    def check():
        workspace.RunNet(net)
        assert workspace.FetchBlob("pid") == os.getpid()

    with meanwhile(lambda: workspace.RunNet(net)):
        entered.wait()
        try:
            in_child(check)
        finally:
            release.set()


def test_a_parallel_run_does_not_continue_in_the_child_of_one_of_its_operators():
    caller = threading.get_ident()
    both_running = threading.Barrier(2)
    forked = threading.Event()
    children = []

    def fork_on_calling_thread(inputs, outputs):
        both_running.wait()
        if threading.get_ident() == caller:
            children.append(os.fork())
            if children == [0]:
                signal.alarm(60)
            forked.set()
        forked.wait()

    net = core.Net("forking")
    net.Proto().type = "dag"
    for output in "ab":
        net.Python(fork_on_calling_thread)([], output)
    try:
        workspace.RunNetOnce(net)
    except RuntimeError as error:
        if children == [0]:
            os._exit(0 if "after a fork" in str(error) else 1)
        raise
    if children == [0]:
        os._exit(1)
    assert status_of(children[0]) == 0


def test_an_inherited_feed_queue_is_refused_until_it_is_reopened():
    queue = doppio.FeedQueue(2, [[1]])
    batches = [[np.array([number])] for number in range(6)]
    producer = queue.start(batches)

    def check():
        for use in queue.pop, lambda: queue.push(batches[0]):
            with pytest.raises(RuntimeError, match="after a fork"):
                use()
        queue.reopen()
        queue.start(batches)
        assert [batch[0].item() for batch in queue] == list(range(6))

    in_child(check)
    assert [batch[0].item() for batch in queue] == list(range(6))
    producer.join()


def test_a_plan_and_its_queue_stay_with_the_parent():
    create = core.CreateOperator("CreateBlobsQueue", [], "queue", capacity=1, num_blobs=1)
    enqueue = core.CreateOperator("EnqueueBlobs", ["queue", "sent"], "sent")
    consumer = core.Net("consumer")
    consumer.DequeueBlobs("queue", "received")
    step = core.execution_step("consume", consumer)

    def send(number):
        workspace.FeedBlob("sent", np.array(number))
        workspace.RunOperatorOnce(enqueue)

    workspace.RunOperatorOnce(create)
    plan = workspace.RunPlanInBackground(step)

    def check():
        for use in plan.wait, plan.is_done, lambda: send(0), lambda: workspace.RunPlan(step):
            with pytest.raises(RuntimeError, match="after a fork"):
                use()
        workspace.RunOperatorOnce(create)
        send(1)
        workspace.RunPlan(step)
        assert workspace.FetchBlob("received") == 1
        workspace.ResetWorkspace()

    in_child(check)
    send(2)
    assert plan.wait()
    assert workspace.FetchBlob("received") == 2
