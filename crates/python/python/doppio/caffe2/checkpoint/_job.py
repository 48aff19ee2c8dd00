"""The stages of a job, and the loop that runs them."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Sequence
from typing import Any

from doppio.caffe2 import context
from doppio.caffe2.core import Net
from doppio.caffe2.session import Session
from doppio.caffe2.task import Task, TaskGroup, TaskOutput, WorkspaceType

STAGES = ("init_group", "epoch_group", "download_group", "exit_group")

_log = logging.getLogger("checkpoint")


class Job(context.Managed):
    """Four groups of tasks. Within `with Job()`, new tasks join `epoch_group`.

    `init_group` runs once, and its blobs are the state that checkpoints hold. `epoch_group` repeats
    until a stop condition is true. Then `download_group` and `exit_group` run.
    """

    def __init__(
        self,
        init_group: TaskGroup | None = None,
        epoch_group: TaskGroup | None = None,
        download_group: TaskGroup | None = None,
        exit_group: TaskGroup | None = None,
        stop_conditions: Sequence[TaskOutput] | None = None,
        nodes_to_checkpoint: Sequence[str] | None = None,
    ) -> None:
        self.init_group: Any = init_group or TaskGroup(WorkspaceType.GLOBAL)
        self.epoch_group: Any = epoch_group or TaskGroup()
        self.download_group: Any = download_group or TaskGroup()
        self.exit_group: Any = exit_group or TaskGroup()
        self.stop_conditions = list(stop_conditions or [])
        self._nodes = list(nodes_to_checkpoint) if nodes_to_checkpoint else None

    def __enter__(self) -> Job:
        self.epoch_group.__enter__()
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        self.epoch_group.__exit__(*exception)

    def nodes_to_checkpoint(self) -> list[str]:
        """The nodes that it was given, or else those of `init_group`."""
        return list(self.init_group.used_nodes() if self._nodes is None else self._nodes)

    def add_stop_condition(self, output: Any) -> None:
        """Ends the job after an epoch in which a blob, or a task's output, is true."""
        if not isinstance(output, TaskOutput):
            output = Task(group=self.epoch_group).add_output(output)
        self.stop_conditions.append(output)

    def compile(self, session_class: type[Session]) -> None:
        """Replaces each group with its compiled form, which takes no more tasks."""
        self._nodes = self.nodes_to_checkpoint()
        for stage in STAGES:
            setattr(self, stage, session_class.compile(getattr(self, stage)))


def epoch_limiter(job: Job, num_epochs: int) -> None:
    """Ends a job after this many epochs, counting those before it resumed."""
    if num_epochs < 1:
        raise ValueError(f"a job has at least one epoch, not {num_epochs}")
    create = Net("epoch_counter_init")
    counter = create.CreateCounter([], init_count=num_epochs - 1)
    Task(create, group=job.init_group)
    count = Net("epoch_countdown")
    is_last = count.CountDown(counter)
    job.add_stop_condition(Task(count, group=job.epoch_group).add_output(is_last))


class UploadTaskGroupBuilder:
    """The base class of what a `JobRunner` asks for the tasks that publish the last checkpoint."""

    def build(self, epoch: int, checkpoint_manager: Any) -> TaskGroup:
        """The tasks."""
        raise NotImplementedError(f"{type(self).__name__} has no `build`")


class JobRunner:
    """Runs a job. With a manager, it saves epoch 0 after `init_group`, and then every epoch.

    With `resume_from_epoch`, loading that checkpoint takes the place of `init_group`.
    """

    def __init__(
        self,
        job: Job,
        checkpoint_manager: Any = None,
        resume_from_epoch: int | None = None,
        upload_task_group_builder: UploadTaskGroupBuilder | None = None,
    ) -> None:
        self.job = job
        self.checkpoint_manager = checkpoint_manager
        self.resume_from_epoch = resume_from_epoch
        self.upload_task_group_builder = upload_task_group_builder

    def train(self, session: Session) -> int:
        """Runs to the end, and returns the number of the last epoch."""
        self._start(session)
        epoch_group = session.compile(self.job.epoch_group)
        for epoch in itertools.count((self.resume_from_epoch or 0) + 1):
            _log.info("starting epoch %d", epoch)
            session.run(epoch_group)
            is_last = any(condition.fetch() for condition in self.job.stop_conditions)
            if self.checkpoint_manager:
                self.save_checkpoints(epoch, session)
            if is_last:
                break
        if self.upload_task_group_builder:
            session.run(self.upload_task_group_builder.build(epoch, self.checkpoint_manager))
        session.run(self.job.download_group)
        session.run(self.job.exit_group)
        return epoch

    def _start(self, session: Session) -> None:
        manager = self.checkpoint_manager
        if not manager:
            if self.resume_from_epoch is None:
                session.run(self.job.init_group)
            return
        nodes = self.job.nodes_to_checkpoint()
        manager.set_params(nodes=nodes)
        self.resume_from_epoch = manager.get_resume_from_epoch_id(self.resume_from_epoch)
        if self.resume_from_epoch is None:
            session.run(self.job.init_group)
            session.run(manager.init(nodes))
            self.save_checkpoints(0, session)
        else:
            _log.info("resuming from epoch %d", self.resume_from_epoch)
            session.run(manager.init(nodes, retrieve_from_epoch=self.resume_from_epoch))
            session.run(manager.load(self.resume_from_epoch))
            manager.report_checkpoint_stats("checkpoint_load")

    def _manager(self) -> Any:
        if not self.checkpoint_manager:
            raise ValueError("the runner has no checkpoint manager")
        return self.checkpoint_manager

    def save_checkpoints(self, epoch: int, session: Session) -> None:
        """Saves an epoch. A failure is logged as a warning, so that training goes on."""
        manager = self._manager()
        try:
            if not manager.cp_accessible(epoch=None):
                raise OSError("its storage cannot be reached")
            session.run(manager.save(epoch))
            manager.write_checkpoint_metadata(epoch)
            manager.report_checkpoint_stats("checkpoint_save")
        except Exception as error:
            _log.warning("the checkpoint of epoch %d is not saved: %s", epoch, error)

    def load_blobs_from_checkpoints(
        self, blob_names: Sequence[Any], epoch: int, session: Session
    ) -> bool:
        """Loads some blobs from whichever nodes saved them. False means that a file is missing."""
        manager = self._manager()
        nodes = self.job.nodes_to_checkpoint()
        is_loaded = bool(manager.load_blobs_locally(nodes, blob_names, epoch, session))
        manager.report_checkpoint_stats("checkpoint_partial_load")
        return is_loaded
