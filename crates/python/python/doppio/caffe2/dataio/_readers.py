"""Readers that count, and readers that wrap others."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from doppio.caffe2 import core
from doppio.caffe2.core import BlobReference, Net
from doppio.caffe2.dataio._base import Reader, Reading
from doppio.caffe2.schema import Struct

# A plan is cancelled between operators, so this bounds how long a delay holds it up.
_LONGEST_SLEEP_SECONDS = 0.05


def _nested_reading(reader: Reader, init_net: Net, finish_net: Net) -> Reading:
    """`read_ex` for a wrapper, whose loop does not test the inner reader's stop blob."""
    nets, stop, blobs = reader.read_ex(init_net, finish_net)
    if len(nets) > 1:
        init_net.Const(False, stop)
        nets = [core.execution_step("read", nets, should_stop_blob=stop, only_once=True)]
    return nets, stop, blobs


class CounterReader(Reader):
    """Gives 0, 1, 2 and so on without end, in the field `iter`."""

    def __init__(self) -> None:
        super().__init__(Struct(("iter", np.int64)))
        self.counter: Any = None

    def setup_ex(self, global_init_net: Net, global_finish_net: Net) -> None:
        """Adds the counter, the first time."""
        if self.counter is None:
            self.counter = global_init_net.CreateCounter([], init_count=0)

    def read(self, read_net: Net) -> tuple[BlobReference, list[BlobReference]]:
        """Adds the taking of the next number."""
        return read_net.Const(False), [read_net.CountUp([self.counter], 1)]


class ReaderWithLimitBase(Reader):
    """Ends another reader early. A subclass has `setup_limiter` and `check_limiter_condition`."""

    def __init__(self, reader: Reader) -> None:
        super().__init__(reader._schema)
        self.reader = reader
        self.net = Net("reader_with_limit")
        self._data_finished = self._shared_blob("data_finished")

    def _shared_blob(self, name: str) -> BlobReference:
        blob: BlobReference = self.net.AddExternalInput(self.net.NextName(name))
        return blob

    def data_finished(self) -> BlobReference:
        """The blob that says whether the data ran out, and not the limit."""
        return self._data_finished

    def setup_limiter(self, global_init_net: Net, global_finish_net: Net) -> None:
        """Adds what starts the limit afresh."""
        raise NotImplementedError(f"{type(self).__name__} has no `setup_limiter`")

    def check_limiter_condition(self, stop_condition_net: Net) -> Any:
        """Adds the test before each batch, and returns the blob that is true at the limit."""
        raise NotImplementedError(f"{type(self).__name__} has no `check_limiter_condition`")

    def setup_ex(self, global_init_net: Net, global_finish_net: Net) -> None:
        """Adds the setup of the inner reader and of the limit."""
        global_init_net.Const(False, self._data_finished)
        self.reader.setup_ex(global_init_net, global_finish_net)
        self.setup_limiter(global_init_net, global_finish_net)

    def read_ex(self, local_init_net: Net, local_finish_net: Net) -> Reading:
        """The test of the limit, and then the inner reader's nets."""
        before = Net("limit")
        stop = self.check_limiter_condition(before)
        nets, is_empty, blobs = _nested_reading(self.reader, local_init_net, local_finish_net)
        self._set_schema(self.reader._schema)
        after = Net("end_of_data")
        after.Or([self._data_finished, is_empty], self._data_finished)
        after.Copy(is_empty, stop)
        return [before, *nets, after], stop, blobs


class ReaderWithLimit(ReaderWithLimitBase):
    """Reads at most `num_iter` batches in each run, over all threads. `None` is no limit."""

    def __init__(self, reader: Reader, num_iter: int | None = 1) -> None:
        super().__init__(reader)
        self.num_iter = num_iter
        self.counter = None if num_iter is None else self._shared_blob("counter")

    def setup_limiter(self, global_init_net: Net, global_finish_net: Net) -> None:
        """Adds the counter."""
        if self.num_iter is not None:
            global_init_net.CreateCounter([], self.counter, init_count=int(self.num_iter))

    def check_limiter_condition(self, stop_condition_net: Net) -> Any:
        """Counts down."""
        if self.counter is None:
            return stop_condition_net.Const(False)
        return stop_condition_net.CountDown(self.counter, 1)


def CountUntil(num_iter: int) -> ReaderWithLimit:
    """A reader of the numbers below `num_iter`."""
    return ReaderWithLimit(CounterReader(), num_iter)


class ReaderWithTimeLimit(ReaderWithLimitBase):
    """Starts no batch later than `duration` seconds into each run. 0 or `None` is no limit."""

    def __init__(self, reader: Reader, duration: float | None = 0) -> None:
        super().__init__(reader)
        self.duration = duration
        self._nanoseconds = max(0, int((duration or 0) * 1e9))
        self.timer = self._shared_blob("timer")

    def setup_limiter(self, global_init_net: Net, global_finish_net: Net) -> None:
        """Adds the timer."""
        if self._nanoseconds:
            global_init_net.TimerBegin([], self.timer, counter_name="epoch_timer")
            global_finish_net.TimerEnd(self.timer, [])

    def check_limiter_condition(self, stop_condition_net: Net) -> Any:
        """Looks at the timer."""
        net = stop_condition_net
        if not self._nanoseconds:
            return net.Const(False)
        return net.GE([net.TimerGet(self.timer), net.Const(self._nanoseconds, dtype=np.int64)])


class ReaderWithDelay(Reader):
    """Waits `delay` seconds before each batch of another reader, for tests."""

    def __init__(self, reader: Reader, delay: float) -> None:
        super().__init__(reader._schema)
        self.reader = reader
        self.delay = delay

    def setup_ex(self, global_init_net: Net, global_finish_net: Net) -> None:
        """Adds the inner reader's setup."""
        self.reader.setup_ex(global_init_net, global_finish_net)

    def read_ex(self, local_init_net: Net, local_finish_net: Net) -> Reading:
        """The wait, and then the inner reader's nets."""
        sleeps = max(1, math.ceil(self.delay / _LONGEST_SLEEP_SECONDS))
        sleep = Net("delay")
        sleep.Python(lambda inputs, outputs: time.sleep(self.delay / sleeps))([], [])
        nets, stop, blobs = self.reader.read_ex(local_init_net, local_finish_net)
        self._set_schema(self.reader._schema)
        return [core.execution_step("delay", sleep, num_iter=sleeps), *nets], stop, blobs


class CompositeReader(Reader):
    """Reads a batch from each of several readers, as a `Struct` by name, until any one ends.

    On several threads, the batches that come together need not have the same position.
    """

    def __init__(self, names: Sequence[str], readers: Sequence[Reader]) -> None:
        if not readers or len(names) != len(readers):
            raise ValueError(f"expected a reader for each of {names}, found {len(readers)}")
        super().__init__(Struct(*zip(names, (reader.schema() for reader in readers))))
        self._readers = readers

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        """Adds each reader's setup."""
        for reader in self._readers:
            reader.setup_ex(init_net, finish_net)

    def read_ex(self, local_init_net: Net, local_finish_net: Net) -> Reading:
        """Each reader's nets, and after each a test for its end."""
        stop = local_init_net.Const(False)
        nets: list[Any] = []
        blobs: list[BlobReference] = []
        for reader in self._readers:
            reading, is_empty, fields = _nested_reading(reader, local_init_net, local_finish_net)
            test = Net("end_of_part")
            test.Copy(is_empty, stop)
            nets += [*reading, test]
            blobs += core.output_to_list(fields)
        return nets, stop, blobs

    def reset(self, net: Net) -> None:
        """Adds what makes each reader start again."""
        for reader in self._readers:
            reader.reset(net)
