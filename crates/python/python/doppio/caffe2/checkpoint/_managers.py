"""The tasks that save and load a job's state.

The state is the blobs that exist once the job is initialised. Their names are kept in one more
blob, so that a process which resumes finds them in the checkpoint itself.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from doppio.caffe2.core import BlobReference
from doppio.caffe2.net_builder import ops
from doppio.caffe2.session import Session
from doppio.caffe2.task import Node, Task, TaskGroup, TaskOutput, WorkspaceType

# What the managers' own blobs start with, other than the list of names. These are not saved.
_SCRATCH = "checkpoint_scratch/"


def get_ckpt_filename(node_name: str, epoch: int) -> str:
    """The name of a node's database for an epoch."""
    return f"{node_name}.{epoch}"


def db_name(epoch: int, node_name: str, db_prefix: Any, path_prefix: str | None = None) -> str:
    """The path of that database: in the folder `db_prefix`, or straight after `path_prefix`."""
    name = get_ckpt_filename(node_name, epoch)
    return path_prefix + name if path_prefix else os.path.join(db_prefix, name)


class _Manager:
    """Where checkpoints go, and the calls of the user's `metadata_handler`, if there is one."""

    def __init__(self, db_prefix: Any, db_type: str, metadata_handler: Any) -> None:
        self._db_prefix = db_prefix
        self._db_type = db_type
        self._metadata_handler = metadata_handler
        self._path_prefix: str | None = None
        self._path_type: str | None = None

    def _node_names(self, nodes: Sequence[object]) -> list[str]:
        return list(map(str, nodes))

    def set_params(
        self, nodes: Sequence[object], path_prefix: str | None = None, path_type: str | None = None
    ) -> None:
        """Tells the handler's `set_params` where the checkpoints are."""
        self._path_prefix = path_prefix or self._path_prefix
        self._path_type = path_type or self._path_type
        if self._metadata_handler is not None:
            self._metadata_handler.set_params(
                db_prefix=self._db_prefix,
                db_type=self._db_type,
                node_names=self._node_names(nodes),
                path_prefix=self._path_prefix,
                path_type=self._path_type,
            )

    def get_resume_from_epoch_id(self, user_epoch: int | None = None) -> Any:
        """The handler's `last_epoch`, or else `user_epoch`."""
        handler = self._metadata_handler
        return user_epoch if handler is None else handler.last_epoch(user_epoch=user_epoch)

    def cp_accessible(self, epoch: int | None = None) -> bool:
        """The handler's `cp_accessible`, or else true."""
        return self._metadata_handler is None or bool(self._metadata_handler.cp_accessible(epoch))

    def write_checkpoint_metadata(self, epoch: int) -> None:
        """Tells the handler's `write` that an epoch is saved."""
        if self._metadata_handler is not None:
            self._metadata_handler.write(epoch=epoch)

    def collect_checkpoint_stats(self, stats: dict[str, int]) -> None:
        """Adds the nanoseconds of the last saving or loading, by the path of its database."""
        raise NotImplementedError

    def report_checkpoint_stats(self, action_name: str) -> None:
        """Gives the handler's `report` those times."""
        if self._metadata_handler is not None:
            stats: dict[str, int] = {}
            self.collect_checkpoint_stats(stats)
            self._metadata_handler.report(action_name, stats)


class CheckpointManager(_Manager):
    """Keeps one node's checkpoints in the folder `db_prefix`, as `<node_name>.<epoch>`."""

    BLOB_NAMES = "blob_names"

    def __init__(
        self, db_prefix: Any, node_name: str, db_type: str, metadata_handler: Any = None
    ) -> None:
        super().__init__(db_prefix, db_type, metadata_handler)
        self._node_name = node_name
        self._names: TaskOutput | None = None
        self._last_transfer: tuple[str, TaskOutput] | None = None

    def _node_names(self, nodes: Sequence[object]) -> list[str]:
        return [str(self._node_name)]

    def _database(
        self, epoch: int, path_prefix: str | None = None, path_type: str | None = None
    ) -> dict[str, Any]:
        path = db_name(epoch, self._node_name, self._db_prefix, path_prefix)
        return {"db": path, "db_type": path_type or self._db_type, "absolute_path": True}

    def _scratch(self, name: str) -> BlobReference:
        return BlobReference(f"{_SCRATCH}{self._node_name}/{name}")

    @contextmanager
    def _timed(self, name: str, path: str) -> Iterator[Task]:
        with Task(name=name) as task:
            timer = ops.TimerBegin([], self._scratch("timer"), counter_name=self._node_name)
            yield task
            nanoseconds = ops.TimerGetAndEnd(timer, self._scratch("nanoseconds"))
            self._last_transfer = path, task.add_output(nanoseconds)

    def init(
        self,
        nodes: Sequence[object] | None = None,
        retrieve_from_epoch: int | None = None,
        path_prefix: str | None = None,
        path_type: str | None = None,
    ) -> Task:
        """A task that lists the blobs to keep: those that exist, or those of a checkpoint."""
        if nodes is not None and len(nodes) > 1:
            raise ValueError(f"the nodes {nodes} need a MultiNodeCheckpointManager")
        names = BlobReference(self.BLOB_NAMES)
        with Task(name="checkpoint_init") as task:
            if retrieve_from_epoch is None:
                ops.GetAllBlobNames([], names, include_shared=False)
            else:
                ops.Load([], names, **self._database(retrieve_from_epoch, path_prefix, path_type))
            self._names = task.add_output(names)
        return task

    def blob_list(self) -> list[bytes]:
        """The names that the task of `init` has listed."""
        if self._names is None:
            raise ValueError("run the task of the manager's `init` first")
        return [name for name in self._names.fetch() if not name.startswith(_SCRATCH.encode())]

    def save(self, epoch: int) -> Task:
        """A task that saves the listed blobs."""
        blobs = list(map(BlobReference, self.blob_list()))
        database = self._database(epoch)
        with self._timed("checkpoint_save", database["db"]) as task:
            ops.Save(blobs, [], **database)
        return task

    def load(
        self, epoch: int, path_prefix: str | None = None, path_type: str | None = None
    ) -> Task:
        """A task that loads the listed blobs."""
        blobs = list(map(BlobReference, self.blob_list()))
        database = self._database(epoch, path_prefix, path_type)
        with self._timed("checkpoint_load", database["db"]) as task:
            ops.Load([], blobs, keep_device=True, **database)
        return task

    def load_blobs_from_checkpoint(self, blob_names: Sequence[Any], epoch: int) -> Task:
        """A task that loads those of the given blobs that the checkpoint has."""
        database = self._database(epoch)
        with self._timed("checkpoint_partial_load", database["db"]) as task:
            ops.Load([], blob_names, allow_incomplete=True, **database)
        return task

    def check_db_exists(self, epoch: int) -> Task:
        """A task whose output says whether there is a checkpoint of an epoch."""
        database = self._database(epoch)
        path = database.pop("db")
        with Task(name="checkpoint_exists") as task:
            task.add_output(ops.DBExists([], self._scratch("exists"), db_name=path, **database))
        return task

    def load_blobs_locally(
        self, nodes: Sequence[object], blob_names: Sequence[Any], epoch: int, session: Session
    ) -> bool:
        """Runs `load_blobs_from_checkpoint`, unless there is none. Says whether there is."""
        check = self.check_db_exists(epoch)
        session.run(check)
        exists = bool(check.outputs()[0].fetch())
        if exists:
            session.run(self.load_blobs_from_checkpoint(blob_names, epoch))
        return exists

    def collect_checkpoint_stats(self, stats: dict[str, int]) -> None:
        """Adds the nanoseconds of the last saving or loading, by the path of its database."""
        if self._last_transfer is not None:
            path, nanoseconds = self._last_transfer
            stats[path] = int(nanoseconds.fetch()[0])


class MultiNodeCheckpointManager(_Manager):
    """A `CheckpointManager` for each node of a job. Its methods give groups of their tasks."""

    def __init__(self, db_prefix: Any, db_type: str, metadata_handler: Any = None) -> None:
        super().__init__(db_prefix, db_type, metadata_handler)
        self._node_managers: list[tuple[str, CheckpointManager]] = []

    def _adopt(self, nodes: Sequence[object]) -> None:
        names = self._node_names(nodes)
        known = [name for name, _ in self._node_managers]
        if not known:
            managers = (CheckpointManager(self._db_prefix, name, self._db_type) for name in names)
            self._node_managers = list(zip(names, managers))
        elif known != names:
            raise ValueError(f"the manager is for the nodes {known}, not {names}")

    def _on_each_node(self, add_task: Callable[[CheckpointManager], Task]) -> TaskGroup:
        if not self._node_managers:
            raise ValueError("the manager has no nodes; call its `init` first")
        with TaskGroup(WorkspaceType.GLOBAL) as group:
            for name, manager in self._node_managers:
                with Node(name):
                    add_task(manager)
        return group

    def init(
        self,
        nodes: Sequence[object],
        retrieve_from_epoch: int | None = None,
        path_prefix: str | None = None,
        path_type: str | None = None,
    ) -> TaskGroup:
        """Lists the blobs to keep: those that exist, or those of a checkpoint."""
        self._adopt(nodes)
        return self._on_each_node(
            lambda manager: manager.init(None, retrieve_from_epoch, path_prefix, path_type)
        )

    def save(self, epoch: int) -> TaskGroup:
        """Saves the listed blobs."""
        return self._on_each_node(lambda manager: manager.save(epoch))

    def load(
        self, epoch: int, path_prefix: str | None = None, path_type: str | None = None
    ) -> TaskGroup:
        """Loads the listed blobs."""
        return self._on_each_node(lambda manager: manager.load(epoch, path_prefix, path_type))

    def load_blobs_locally(
        self, nodes: Sequence[object], blob_names: Sequence[Any], epoch: int, session: Session
    ) -> bool:
        """Loads some blobs from whichever nodes saved them. False means that a file is missing."""
        self._adopt(nodes)
        return all(
            manager.load_blobs_locally([name], blob_names, epoch, session)
            for name, manager in self._node_managers
        )

    def get_ckpt_db_name(self, node_name: str, epoch: int) -> str | None:
        """The path of a node's database, if it has that node."""
        is_known = node_name in dict(self._node_managers)
        return db_name(epoch, node_name, self._db_prefix) if is_known else None

    def collect_checkpoint_stats(self, stats: dict[str, int]) -> None:
        """Adds the nanoseconds of each node's last saving or loading, by path."""
        for _, manager in self._node_managers:
            manager.collect_checkpoint_stats(stats)
