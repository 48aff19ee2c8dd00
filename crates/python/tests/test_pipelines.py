"""Readers, writers, queues and datasets, joined by pipes."""

import signal
import sys
import threading

import numpy as np
import pytest

from doppio import core, dataio, net_printer, schema, workspace
from doppio.cached_reader import CachedReader
from doppio.dataset import Dataset
from doppio.db_file_reader import DBFileReader
from doppio.net_builder import ops
from doppio.pipeline import pipe
from doppio.queue_util import Queue
from doppio.record_queue import RecordQueue
from doppio.session import LocalSession
from doppio.task import TaskGroup, WorkspaceType
from doppio.text_file_reader import TextFileReader

NUMBERS = schema.Struct(("x", np.int64))


def dataset(fields, *columns):
    made = Dataset(fields)
    net = core.Net("dataset")
    with core.NameScope(str(net)):
        made.init_empty(net)
    workspace.RunNetOnce(net)
    if columns:
        schema.FeedRecord(made.content(), columns)
    return made


def numbers(count):
    return dataset(NUMBERS, np.arange(count))


def columns(stored):
    return [workspace.FetchBlob(blob).tolist() for blob in stored.get_blobs()]


def run(build, workspace_type=None):
    with TaskGroup(workspace_type) as group:
        build()
    LocalSession().run(group)


def drained(reader, **options):
    """The columns of all that a reader gives."""
    target = dataset(reader.schema().clone_schema())
    run(lambda: pipe(reader, target.writer(), **options))
    return columns(target)


def doubled(record):
    return schema.Struct(("x", ops.Add([record.x(), record.x()])))


def failing_at(number):
    def check(inputs, outputs):
        if number in inputs[0].data:
            raise ZeroDivisionError(number)

    def processor(record):
        ops.Python(check)([record.x()], [])
        return record

    return processor


@pytest.mark.parametrize("threads", [{}, {"num_threads": 3}, {"num_runtime_threads": 3}], ids=str)
def test_each_record_passes_every_stage_once(threads):
    source = numbers(50)
    target = dataset(NUMBERS)

    def build():
        first = pipe(source.reader(batch_size=4), processor=doubled, capacity=1, **threads)
        second = pipe(first, processor=doubled, num_threads=0)
        pipe(second, target.writer(), **threads)

    run(build)
    assert sorted(*columns(target)) == list(range(0, 200, 4))


def test_nested_lists_stay_with_their_records():
    fields = schema.Struct(("id", np.int64), ("words", schema.List(schema.List(np.float32))))
    arrays = [np.arange(3), np.int32([2, 0, 1]), np.int32([1, 2, 3]), np.float32(range(6))]
    source = dataset(fields, *arrays)
    assert drained(source.reader(batch_size=2)) == columns(source)

    workspace.FeedBlob("order", np.int64([2, 0]))
    net = core.Net("prepare")
    reader = source.random_reader(net, core.BlobReference("order"))
    reader.computeoffset(net)
    workspace.RunNetOnce(net)
    assert drained(reader) == [[2, 0], [1, 2], [3, 1, 2], [3, 4, 5, 0, 1, 2]]


def test_a_net_is_a_processor():
    net = core.Net("negate")
    record = schema.NewRecord(net, NUMBERS)
    net.set_input_record(record)
    net.set_output_record(schema.Struct(("x", net.Negative(record.x()))))
    assert sorted(*drained(numbers(4).reader(), processor=net, num_threads=2)) == [-3, -2, -1, 0]


def test_a_limited_reader_goes_on_in_the_next_run_and_tells_the_end_of_the_data():
    source = numbers(5)
    target = dataset(NUMBERS)
    net = core.Net("cursor")
    reader = dataio.ReaderWithLimit(source.reader(net), 3)
    workspace.RunNetOnce(net)
    with TaskGroup(WorkspaceType.GLOBAL) as group:
        pipe(reader, target.writer())
    for count, is_finished in [(3, False), (5, True)]:
        LocalSession().run(group)
        assert columns(target) == [list(range(count))]
        assert workspace.FetchBlob(reader.data_finished()) == is_finished


def test_a_time_limit_ends_a_reader_that_has_no_end():
    slow = dataio.ReaderWithDelay(dataio.CounterReader(), 0.01)
    reader = dataio.ReaderWithTimeLimit(slow, 0.05)
    run(lambda: pipe(reader, processor=lambda record: None), WorkspaceType.GLOBAL)
    assert not workspace.FetchBlob(reader.data_finished())


def test_a_composite_reader_ends_with_its_shortest_part():
    reader = dataio.CompositeReader(["a", "b"], [numbers(5).reader(), numbers(2).reader()])
    assert drained(reader) == [[0, 1], [0, 1]]


def test_an_early_stop_travels_up_the_pipeline():
    seen = []

    def note(record):
        ops.Python(lambda inputs, _: seen.append(inputs[0].data.item()))([record.iter()], [])

    def build():
        endless = pipe(dataio.CounterReader(), capacity=1)
        pipe(dataio.ReaderWithLimit(endless.reader(), 3), processor=note)

    run(build)
    assert seen == [0, 1, 2]


@pytest.mark.parametrize("stage", range(3))
def test_a_failure_in_any_stage_ends_the_waits_of_all(stage):
    source = numbers(1000)
    target = dataset(NUMBERS)

    def build():
        stream = source.reader()
        for position in range(3):
            processor = failing_at(7) if position == stage else None
            stream = pipe(stream, processor=processor, capacity=1, num_runtime_threads=2)
        pipe(stream, target.writer())

    with pytest.raises(ZeroDivisionError, match="7"):
        run(build)
    assert 7 not in columns(target)[0]


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
@pytest.mark.parametrize(
    "source",
    [
        lambda: Queue(1, NUMBERS),
        dataio.CounterReader,
        lambda: dataio.ReaderWithDelay(dataio.CounterReader(), 3600),
    ],
    ids=["empty queue", "full queue", "delay"],
)
def test_ctrl_c_ends_a_pipeline(source):
    with TaskGroup() as group:
        pipe(source(), capacity=1, num_runtime_threads=2)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
            LocalSession().run(group)
    finally:
        signal.signal(signal.SIGINT, previous)


def text_reader(path, text, **options):
    path.write_bytes(text)
    net = core.Net("open")
    fields = schema.Struct(("word", str), ("weight", np.float32))
    reader = TextFileReader(net, path, fields, **options)
    workspace.RunNetOnce(net)
    return reader


def test_a_text_file_is_read_in_passes(tmp_path):
    reader = text_reader(tmp_path / "a.tsv", b"one\t1\r\ntwo\t2.5", num_passes=2, batch_size=3)
    assert drained(reader) == [[b"one", b"two"] * 2, [1, 2.5] * 2]


def test_a_bad_line_is_reported_with_its_number(tmp_path):
    reader = text_reader(tmp_path / "a.tsv", b"one\t1\ntwo\tmany\n")
    with pytest.raises(RuntimeError, match=r"a\.tsv:2.*expected float32, found `many`"):
        drained(reader)


def test_a_cache_gives_the_records_without_their_source(tmp_path):
    path = tmp_path / "cache"
    for count in (20, 0):
        reader = CachedReader(numbers(count).reader(), path, batch_size=3)
        LocalSession().run(reader.build_cache_step())
        assert sorted(*drained(reader)) == list(range(20))
    assert sorted(*drained(DBFileReader(path, "LevelDB"))) == list(range(20))


def test_a_record_queue_joins_steps_that_are_put_together_by_hand():
    source = numbers(9)
    target = dataset(NUMBERS)
    setup = core.Net("setup")
    queue = RecordQueue(NUMBERS, num_threads=2)
    reader, fill, close, _ = queue.build(source.reader(setup, batch_size=2))
    consume, record = reader.execution_step()
    write = core.Net("write")
    target.writer(setup).write_record(write, record)
    consume.AddNet(write)
    produce = core.execution_step("produce", [fill, close])
    workspace.RunNetOnce(setup)
    workspace.RunPlan(core.execution_step("both", [produce, consume], concurrent_substeps=True))
    assert sorted(*columns(target)) == list(range(9))


def test_a_group_is_printed_with_its_operators():
    with TaskGroup() as group:
        pipe(numbers(1).reader(), processor=doubled)
    text = net_printer.to_string(group)
    positions = [text.index(f"{name}(") for name in ("ReadNextBatch", "Add", "SafeEnqueueBlobs")]
    assert positions == sorted(positions)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pipe([1, 2]), "expected a reader"),
        (lambda: pipe(numbers(1), "file"), "expected a writer"),
        (lambda: pipe(numbers(1), Queue(1), capacity=2), "capacity"),
        (lambda: pipe(numbers(1), num_threads=2, num_runtime_threads=2), "must be 1"),
        (lambda: Dataset(NUMBERS).reader(), "init_empty"),
        (lambda: dataio.CompositeReader(["a"], []), "a reader for each"),
    ],
)
def test_a_mistake_is_named_while_the_plan_is_built(call, message):
    with pytest.raises(ValueError, match=message):
        call()
