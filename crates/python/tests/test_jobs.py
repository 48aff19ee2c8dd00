"""Jobs that save their state after each epoch, and resume from it."""

import numpy as np
import pytest

from doppio import checkpoint, dataio, schema, workspace
from doppio.dataset import Dataset
from doppio.net_builder import ops
from doppio.pipeline import pipe
from doppio.session import LocalSession
from doppio.task import Node, Task


def summing_job(nodes):
    """Each node adds up the numbers below 10, three in each epoch."""
    totals = []
    with checkpoint.Job() as job:
        for node in nodes:
            with Node(node):
                totals.append(add_summing(job, node))
    return job, totals


def add_summing(job, name):
    with job.init_group, Task():
        record = schema.ConstRecord(ops, schema.Struct(("x", np.arange(10))))
        reader = dataio.ReaderWithLimit(Dataset(record, name).reader(ops), 3)
        total = ops.Const([0], dtype=np.int64)

    def add(record):
        ops.Add([total, record.x()], total)

    pipe(reader, processor=add)
    job.add_stop_condition(reader.data_finished())
    return total


def train(job, manager, totals, epoch=None):
    """The last epoch and the totals, from a workspace that starts empty."""
    fresh = workspace.Workspace()
    last = checkpoint.JobRunner(job, manager, epoch).train(LocalSession(fresh))
    return last, [fresh.fetch_blob(total).item() for total in totals]


@pytest.mark.parametrize("nodes", [["one"], ["one", "two"]], ids=len)
def test_a_job_resumes_from_any_epoch_with_the_same_result(nodes, tmp_path):
    def manager():
        if len(nodes) == 1:
            return checkpoint.CheckpointManager(tmp_path, "one", "minidb")
        return checkpoint.MultiNodeCheckpointManager(tmp_path, "minidb")

    job, totals = summing_job(nodes)
    for epoch in (None, 0, 1, 2, 3):
        assert train(job, manager(), totals, epoch) == (4, [45] * len(nodes))
    saved = {path.name for path in tmp_path.iterdir()}
    assert saved == {f"{node}.{epoch}" for node in nodes for epoch in range(5)}


def test_some_blobs_can_be_loaded_from_an_epoch(tmp_path):
    job, totals = summing_job(["one"])
    manager = checkpoint.MultiNodeCheckpointManager(tmp_path, "minidb")
    train(job, manager, totals)
    runner = checkpoint.JobRunner(job, manager)
    assert not runner.load_blobs_from_checkpoints(totals, 9, LocalSession())
    assert runner.load_blobs_from_checkpoints(totals, 2, LocalSession())
    assert workspace.FetchBlob(totals[0]) == sum(range(6))


def test_a_limit_counts_the_epochs_before_resuming(tmp_path):
    job, totals = summing_job(["local"])
    checkpoint.epoch_limiter(job, 2)
    for epoch in (None, 1):
        manager = checkpoint.CheckpointManager(tmp_path, "local", "minidb")
        assert train(job, manager, totals, epoch) == (2, [sum(range(6))])


def test_a_missing_checkpoint_is_named(tmp_path):
    job, totals = summing_job(["one"])
    with pytest.raises(RuntimeError, match=r"one\.3"):
        train(job, checkpoint.CheckpointManager(tmp_path, "one", "minidb"), totals, 3)


def test_training_goes_on_with_a_warning_when_saving_fails(tmp_path, caplog):
    (tmp_path / "file").touch()
    job, totals = summing_job(["one"])
    manager = checkpoint.CheckpointManager(tmp_path / "file", "one", "minidb")
    assert train(job, manager, totals) == (4, [45])
    assert "epoch 4 is not saved" in caplog.text
