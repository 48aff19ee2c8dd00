"""Data-parallel training under `mpirun` or `srun`. It needs a build with the `mpi` feature."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from types import TracebackType
from typing import NoReturn, TypeVar

import numpy as np

from doppio import _doppio
from doppio.caffe2 import core, workspace
from doppio.caffe2.core._gradients import _from_native, _to_native
from doppio.caffe2.model_helper import ModelHelper

__all__ = [
    "WEIGHT",
    "WORLD",
    "Checkpoint",
    "in_step",
    "init",
    "localize",
    "parallelize",
    "rank",
    "share_end_of_data",
    "size",
]

if not hasattr(_doppio, "Job"):
    raise ImportError("doppio was built without MPI; build it with `--features mpi`")

WORLD = _doppio.Job.WORLD
"""The blob of the common world, which a data-parallel model's init net creates."""
WEIGHT = _doppio.Job.WEIGHT
"""The `int64` blob that says how much this rank's gradients count. It starts as 1."""

_Batch = TypeVar("_Batch")


@cache
def _job() -> _doppio.Job:
    job = _doppio.Job()
    show = sys.excepthook
    # A forked child inherits both hooks, but it is no rank.
    rank_pid = os.getpid()

    def fail() -> NoReturn:
        print(f"rank {job.rank} of {job.size} failed", file=sys.stderr, flush=True)
        try:
            sys.stdout.flush()
        finally:
            # An orderly exit waits for other threads, and so would the other ranks.
            os._exit(1)

    def show_and_fail(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        show(kind, error, traceback)
        if os.getpid() == rank_pid:
            fail()

    def finish() -> None:
        if os.getpid() != rank_pid:
            return
        try:
            job.finish()
        except RuntimeError as error:
            if job.size > 1:
                print(error, file=sys.stderr)
                fail()

    if job.size > 1:
        sys.excepthook = show_and_fail
    atexit.register(finish)
    return job


def init() -> None:
    """Joins the job, as this module's other functions do. Call it on the main thread.

    From then on, an uncaught exception ends every rank. Without a launcher, the job has one rank.
    """
    _job()


def rank() -> int:
    """This process's number, from 0."""
    return _job().rank


def size() -> int:
    """How many ranks there are."""
    return _job().size


def parallelize(model: ModelHelper, bucket_bytes: int | None = None) -> None:
    """Makes a model data-parallel. Call it after `AddGradientOperators`, before the optimizer.

    Every rank starts from rank 0's parameters, reads its own share of each database, and updates
    with the mean of all the ranks' gradients. These set off in buckets, by default of 1 MiB.
    """
    if not model.gradient_ops_added:
        raise RuntimeError(f"model `{model.name}` has no gradient operators yet")
    params = [*model.params, *model.GetComputedParams("")]
    init_net, net, means = _job().parallelize(
        model.InitProto().SerializeToString(),
        model.Proto().SerializeToString(),
        [(str(param), _to_native(model.param_to_grad.get(param))) for param in params],
        bucket_bytes,
    )
    model.InitProto().ParseFromString(init_net)
    model.Proto().ParseFromString(net)
    for param, (_, native) in zip(params, means):
        if native is not None:
            mean = _from_native(native, lambda name: core.BlobReference(name, model.net))
            model._replace_gradient(param, mean)


def localize(net: core.Net) -> None:
    """Shards a net's database readers by rank, and leaves its saving to rank 0.

    `parallelize` does this for the operators that a model has by then.
    """
    net.Proto().ParseFromString(_job().localize(net.Proto().SerializeToString()))


def share_end_of_data(reader: core.Net, stop: object) -> None:
    """Makes `stop`, which `reader` sets when it has no batch, wait until no rank has one.

    Meanwhile, a rank that has run out repeats its last batch with a weight of zero.
    """
    shared = _job().share_end_of_data(reader.Proto().SerializeToString(), str(stop))
    reader.Proto().ParseFromString(shared)


def in_step(batches: Iterable[_Batch]) -> Iterator[_Batch]:
    """Yields this rank's batches, then its last with a weight of zero until no rank has more."""
    stop = core.BlobReference("mpi/stop")
    ask = core.Net("in_step")
    share_end_of_data(ask, stop)

    def all_done(exhausted: bool) -> bool:
        workspace.FeedBlob(stop, np.array(exhausted))
        workspace.RunNetOnce(ask)
        return bool(workspace.FetchBlob(stop))

    last: list[_Batch] = []
    for batch in batches:
        all_done(exhausted=False)
        last = [batch]
        yield batch
    while not all_done(exhausted=True):
        if not last:
            raise ValueError(f"rank {rank()} has no batch at all, and other ranks have some")
        yield last[0]


class Checkpoint:
    """A minidb file with a model's parameters and optimizer state. Only rank 0 touches it.

    Make it once the model has its optimizer.
    """

    def __init__(self, path: str | os.PathLike[str], model: ModelHelper) -> None:
        params = [str(param) for param in model.GetAllParams("")]
        net = model.Proto().SerializeToString()
        self._native = _doppio.Checkpoint(os.fspath(path), net, params)

    def save(self) -> None:
        """Replaces the file, atomically. Every rank must call it."""
        self._native.save(workspace.Workspace.current._native)

    def resume(self) -> bool:
        """Loads the file if it exists, and says so. Every rank must call it, after the init net."""
        return self._native.resume(workspace.Workspace.current._native)
