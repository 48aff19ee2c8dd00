import gc
import itertools
import signal
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest

import doppio
from doppio import core, workspace

# Only a hang takes this long.
PATIENCE = 30
NUMBERS = [np.dtype(code) for code in "efdbhiqBHIQ?"]


def scalars(capacity=2):
    return doppio.FeedQueue(capacity, [()])


def drain(queue):
    return [batch[0].item() for batch in iter(lambda: queue.pop(PATIENCE), None)]


def run_script(body):
    head = "import numpy as np, doppio\nfrom doppio import core, workspace\n"
    command = [sys.executable, "-c", head + textwrap.dedent(body)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_every_type_and_layout_arrives_as_a_copy(dtype):
    queue = doppio.FeedQueue(1, [(-1, 2)], [dtype])
    source = np.arange(12).reshape(4, 3).astype(dtype).T[:, ::2]
    expected = source.copy()
    assert queue.push([source])
    source[...] = 0
    assert (len(queue), queue.capacity, queue.closed) == (1, 1, False)
    (found,) = queue.pop()
    assert found.dtype == dtype
    np.testing.assert_array_equal(found, expected)


def test_sequences_and_dlpack_objects_are_fed():
    class Foreign:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

    queue = doppio.FeedQueue(1, [(-1,), (-1,)])
    queue.push((doppio.Sequence(np.arange(5), [0, 2, 5]), Foreign(np.array([7, 8]))))
    words, labels = queue.pop()
    assert (words.data.tolist(), words.starts) == ([0, 1, 2, 3, 4], [0, 2, 5])
    assert labels.tolist() == [7, 8]


@pytest.mark.parametrize(
    ("batch", "kind", "message"),
    [
        ([np.zeros((2, 3), "f")], ValueError, "expected 2 fields, found 1"),
        ([np.zeros((2, 4), "f"), [1, 2]], ValueError, r"field 0: .*\[-1, 3\], found \[2, 4\]"),
        ([np.zeros((2, 3)), [1, 2]], ValueError, "field 0: expected float32, found float64"),
        ([np.zeros((2, 3), "f"), [1]], ValueError, "field 1 has a batch size of 1"),
        (np.zeros((2, 3), "f"), TypeError, "list or tuple"),
    ],
)
def test_a_bad_batch_raises_in_the_producer(batch, kind, message):
    queue = doppio.FeedQueue(1, [(-1, 3), (-1,)], ["float32", None])
    with pytest.raises(kind, match=message):
        queue.push(batch)
    assert len(queue) == 0


@pytest.mark.parametrize(
    "arguments", [(0, [()]), (-1, [()]), (1, []), (1, [(-2,)]), (1, [()], []), (1, [()], None, "x")]
)
def test_a_bad_declaration_is_refused(arguments):
    with pytest.raises(ValueError):
        doppio.FeedQueue(*arguments)


def test_popped_memory_is_reused_but_only_once_it_is_dropped():
    queue, kept, addresses = doppio.FeedQueue(1, [(-1,)]), [], set()
    for value in range(40):
        queue.push([np.full(1000, value)])
        (array,) = queue.pop()
        addresses.add(array.ctypes.data)
        if value % 10 == 0:
            kept.append(array[1:])
    assert [set(view) for view in kept] == [{0}, {10}, {20}, {30}]
    assert len(addresses) < 12


def test_timeouts_leave_the_queue_working():
    queue = scalars(1)
    workspace.FeedBlob("q", queue)
    dequeue = core.CreateOperator("DequeueBlobs", ["q"], ["x"], timeout_secs=0.01)
    with pytest.raises(RuntimeError, match="`q`: timed out"):
        workspace.RunOperatorOnce(dequeue)
    with pytest.raises(TimeoutError):
        queue.pop(timeout=0.01)
    assert queue.push([1], timeout=0)
    with pytest.raises(TimeoutError):
        queue.push([2], timeout=0.01)
    workspace.RunOperatorOnce(dequeue)
    assert workspace.FetchBlob("x") == 1
    with pytest.raises(ValueError):
        queue.pop(timeout=-1)


@pytest.mark.parametrize("consumer", ["pop", "net", "plan"])
def test_a_generators_exception_follows_its_batches(consumer):
    failure, queue = KeyError("no such file"), scalars()

    def batches():
        yield from ([1], [2])
        raise failure

    def consume():
        if consumer == "pop":
            return queue.pop(PATIENCE)[0]
        net = core.Net("consume")
        net.SafeDequeueBlobs(["q"], ["x", "stop"])
        if consumer == "net":
            workspace.RunNetOnce(net)
        else:
            steps = [core.execution_step("a", net), core.execution_step("b", core.Net("idle"))]
            workspace.RunPlan(core.execution_step("both", steps, concurrent_substeps=True))
        return workspace.FetchBlob("x")

    workspace.FeedBlob("q", queue)
    queue.start(batches())
    assert [consume(), consume()] == [1, 2]
    with pytest.raises(RuntimeError, match="no such file") as raised:
        consume()
    assert raised.value.__cause__ is failure


def test_a_hundred_epochs_each_give_their_own_records():
    queue = scalars()
    for epoch in range(100):
        records = list(range(epoch, epoch + epoch % 7))
        queue.start([value] for value in records)
        assert drain(queue) == records
        assert queue.closed and not queue.push([0])
        queue.reopen()


def test_an_abandoned_epoch_does_not_leak_into_the_next():
    queue = scalars()
    endless = queue.start(itertools.repeat([0]))
    queue.pop(PATIENCE)
    queue.close()
    with pytest.raises(RuntimeError, match="reopen"):
        queue.start([])
    queue.reopen()
    queue.start([[1], [2]])
    assert [value for (value,) in queue] == [1, 2]
    endless.join(PATIENCE)
    assert not endless.is_alive()


def test_dropping_the_queue_releases_whichever_side_is_left():
    queue = scalars()
    workspace.FeedBlob("q", queue)
    queue.push([1])
    del queue
    gc.collect()
    dequeue = core.CreateOperator("SafeDequeueBlobs", ["q"], ["x", "stop"])
    for stop in (False, True):
        workspace.RunOperatorOnce(dequeue)
        assert workspace.FetchBlob("stop") == stop

    endless = scalars().start(itertools.repeat([0]))
    endless.join(PATIENCE)
    assert not endless.is_alive()


def test_stats_name_the_bottleneck():
    queue = scalars()
    workspace.FeedBlob("q", queue)
    threading.Timer(0.2, queue.push, [[np.int32(1)]]).start()
    queue.pop(PATIENCE)
    (stats,) = doppio.queue_stats()
    assert (stats.name, stats.enqueued, stats.dequeued, stats.bytes) == ("q", 1, 1, 4)
    assert stats.bottleneck == queue.stats().bottleneck == "producer"
    assert stats.consumer_wait_seconds > stats.producer_wait_seconds == stats.length == 0
    assert "the producer is the bottleneck" in str(stats)


def test_a_field_without_a_shape_takes_any_rank_and_batch_size():
    queue = doppio.FeedQueue(2, [(-1,), None], [None, np.int32])
    for shape in [(), (5, 2)]:
        assert queue.push([np.zeros(3), np.zeros(shape, np.int32)])
        assert queue.pop()[1].shape == shape
    with pytest.raises(ValueError, match="field 1"):
        queue.push([np.zeros(3), np.zeros(3)])


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_ends_every_kind_of_wait():
    calls = [
        "workspace.RunNet(net)",
        "workspace.RunPlan(step)",
        "workspace.RunPlan(core.execution_step('both', [step, step], concurrent_substeps=True))",
        "workspace.RunPlan(core.execution_step('busy', core.Net('idle'), num_iter=2**62))",
        "empty.pop()",
        "full.push([2])",
    ]
    script = f"""
        import signal, threading, os
        signal.signal(signal.SIGINT, signal.default_int_handler)
        empty, full = doppio.FeedQueue(1, [()]), doppio.FeedQueue(1, [()])
        full.push([1])
        workspace.FeedBlob("q", empty)
        net = core.Net("net")
        net.DequeueBlobs(["q"], ["x"])
        workspace.CreateNet(net)
        step = core.execution_step("step", net)
        for call in [{", ".join("lambda: " + call for call in calls)}]:
            try:
                threading.Timer(0.05, os.kill, [os.getpid(), {signal.SIGINT:d}]).start()
                call()
            except KeyboardInterrupt:
                print("interrupted")
        empty.push(full.pop())
        workspace.RunNet(net)
        print(workspace.FetchBlob("x"))
    """
    assert finish(run_script(script)) == (0, b"interrupted\n" * len(calls) + b"1\n", b"")


def finish(process):
    try:
        output = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    return (process.returncode, *output)


def test_a_script_ends_cleanly_while_its_threads_are_blocked_or_busy():
    script = """
        import itertools, time
        blocked, busy, empty = (doppio.FeedQueue(2, [(-1,)]) for _ in range(3))
        for queue in (blocked, busy):
            queue.start(itertools.repeat([np.zeros(100_000)]))
        for name, queue in (("busy", busy), ("empty", empty)):
            workspace.FeedBlob(name, queue)
            net = core.Net(name)
            net.SafeDequeueBlobs([name], [name + "_batch", name + "_stop"])
            step = core.execution_step(name, net, should_stop_blob=net.GetBlobRef(name + "_stop"))
            workspace.RunPlanInBackground(step)
        while len(blocked) < 2:
            time.sleep(0.01)
    """
    assert finish(run_script(script)) == (0, b"", b"")
