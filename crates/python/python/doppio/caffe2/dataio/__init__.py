"""Readers and writers: objects that add to a plan the nets that read or write batches of records.

They move no data themselves. `pipeline.pipe` connects a reader to a writer, on any number of
threads, and asks each for its nets at three levels:

| level | method | runs |
| --- | --- | --- |
| the whole pipe | `setup_ex(init_net, finish_net)` | once before, and once after |
| a thread | the first nets given to `read_ex` and `write_ex` | before and after its loop |
| a batch | the nets that those return | until the stop blob is true |
"""

from doppio.caffe2.dataio._base import Pipe, Reader, Writer
from doppio.caffe2.dataio._builders import CompositeReaderBuilder, PipedReaderBuilder, ReaderBuilder
from doppio.caffe2.dataio._readers import (
    CompositeReader,
    CounterReader,
    CountUntil,
    ReaderWithDelay,
    ReaderWithLimit,
    ReaderWithLimitBase,
    ReaderWithTimeLimit,
)

__all__ = [
    "CompositeReader",
    "CompositeReaderBuilder",
    "CountUntil",
    "CounterReader",
    "Pipe",
    "PipedReaderBuilder",
    "Reader",
    "ReaderBuilder",
    "ReaderWithDelay",
    "ReaderWithLimit",
    "ReaderWithLimitBase",
    "ReaderWithTimeLimit",
    "Writer",
]
