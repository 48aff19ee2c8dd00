"""Threads that each call a function again and again, usually to fill a blob queue.

No wait outlasts them. An exception in one worker stops its fellows, and is raised by the next long
call into the runtime on the thread that started them. Stopping ends the workers' own waits.
"""

from __future__ import annotations

import atexit
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from doppio import _doppio

__all__ = [
    "GlobalWorkerCoordinator",
    "Metrics",
    "State",
    "Worker",
    "WorkerCoordinator",
    "global_coordinator",
    "init_workers",
    "run_worker",
]

_log = logging.getLogger("parallel_workers")

# After a stop, a worker has this long to finish its call, and then its waits are ended.
_GRACE_SECONDS = 0.5
_JOIN_SECONDS = 5.0


class _Stopped(BaseException):
    """Ends a wait on a worker's thread. Like `KeyboardInterrupt`, it passes `except Exception`."""


class Metrics:
    """Totals by name, for loggers that have a method `log(totals)`."""

    def __init__(self, external_loggers: Sequence[Any] | None) -> None:
        self._loggers = external_loggers or []
        self._lock = threading.Lock()
        self._totals: defaultdict[str, float] = defaultdict(int)

    def put_metric(self, key: str, value: float, count: bool = True) -> None:
        """Adds to a total, and with `count` also one to `<key>_count`."""
        with self._lock:
            self._totals[key] += value
            if count:
                self._totals[f"{key}_count"] += 1

    def reset_metrics(self) -> None:
        """Forgets the totals."""
        with self._lock:
            self._totals.clear()

    def log_metrics(self) -> None:
        """Gives each logger the totals. One that fails stops nothing."""
        for logger in self._loggers:
            with self._lock:
                totals = self._totals.copy()
            try:
                logger.log(totals)
            except Exception:
                _log.exception("the logger %r failed", logger)


class State:
    """The base class of what a coordinator's workers share."""

    def start(self) -> None:
        """Is called before they start."""

    def stop(self) -> None:
        """Is called when they are told to stop."""

    def cleanup(self) -> None:
        """Is called once all have ended."""


class WorkerCoordinator:
    """Starts and stops one named set of workers."""

    def __init__(
        self,
        worker_name: str,
        worker_ids: Sequence[int],
        init_fun: Callable[[Any, Any], object] | None,
        state: State | None = None,
        shutdown_fun: Callable[[], object] | None = None,
    ) -> None:
        self._worker_name = worker_name
        self._worker_ids = list(worker_ids)
        self._init_fun = init_fun
        self._state = state or State()
        self._shutdown_fun = shutdown_fun
        self._workers: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._is_stopped = False
        self._starter: _doppio.Interrupter | None = None
        self._interrupters: list[_doppio.Interrupter] = []
        self._has_interrupted = False

    def is_active(self) -> bool:
        """Whether the workers should go on."""
        return not self._is_stopped

    def get_worker_ids(self) -> list[int]:
        """The number of each worker."""
        return self._worker_ids

    def init(self, global_coordinator: GlobalWorkerCoordinator) -> None:
        """Calls `init_fun`, unless the workers have started."""
        if self._init_fun and self._starter is None:
            self._init_fun(self, global_coordinator)

    def _add(self, worker: Worker) -> None:
        name = f"{self._worker_name} worker {worker._worker_id}"
        self._workers.append(threading.Thread(target=run_worker, args=(self, worker), name=name))

    def _start(self) -> None:
        if self._starter is not None:
            return
        self._starter = _doppio.Interrupter()
        self._state.start()
        for thread in self._workers:
            thread.daemon = True
            thread.start()

    def _stop(self) -> None:
        with self._lock:
            was_stopped = self._is_stopped
            self._is_stopped = True
        if was_stopped:
            return
        try:
            if self._shutdown_fun and self._starter is not None:
                self._shutdown_fun()
        finally:
            self._state.stop()

    def _fail(self, error: RuntimeError) -> None:
        """Passes a worker's failure to whoever may be waiting for its work."""
        if self._starter is not None and self.is_active():
            self._has_interrupted = True
            self._starter.send(error)
        self._stop()

    def _join(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        others = [thread for thread in self._workers if thread is not threading.current_thread()]
        for thread in filter(threading.Thread.is_alive, others):
            thread.join(max(0, deadline - time.monotonic()))
        return not any(thread.is_alive() for thread in others)

    def _wait_finish(self) -> bool:
        if not self._join(_GRACE_SECONDS):
            for interrupter in self._interrupters:
                interrupter.send(_Stopped())
        has_ended = self._join(_JOIN_SECONDS)
        if self._starter is not None and self._has_interrupted:
            self._starter.send(None)
        if has_ended:
            self._state.cleanup()
        else:
            _log.warning("some workers of `%s` are still in their function", self._worker_name)
        return has_ended


class Worker:
    """One thread's work. For each call there is a `start`, a `run` and a `finish`."""

    def __init__(
        self,
        coordinator: WorkerCoordinator,
        worker_id: int,
        worker_fun: Any = None,
        metrics: Metrics | None = None,
    ) -> None:
        self._coordinator = coordinator
        self._worker_id = worker_id
        self._worker_fun = worker_fun
        self._metrics = metrics or Metrics(None)

    def start(self) -> None:
        """Notes the time."""
        self._start_time = time.monotonic()

    def run(self) -> None:
        """Calls the function."""
        self._worker_fun(self._worker_id)

    def finish(self) -> None:
        """Logs the call's seconds, as `worker_time`."""
        self._metrics.put_metric("worker_time", time.monotonic() - self._start_time)
        self._metrics.log_metrics()

    def handle_exception(self, e: BaseException) -> None:
        """Logs a failure, stops the other workers and ends the waits for them."""
        name = self._coordinator._worker_name
        error = RuntimeError(f"worker {self._worker_id} of `{name}` failed: {e!r}")
        error.__cause__ = e
        _log.error("%s", error, exc_info=e)
        self._coordinator._fail(error)


def run_worker(coordinator: WorkerCoordinator, worker: Worker) -> None:
    """The loop of a worker's thread."""
    coordinator._interrupters.append(_doppio.Interrupter())
    while coordinator.is_active():
        worker.start()
        try:
            worker.run()
        except _Stopped:
            return
        except BaseException as error:
            worker.handle_exception(error)
        worker.finish()


class GlobalWorkerCoordinator:
    """Starts and stops all sets of workers."""

    def __init__(self) -> None:
        self._coordinators: list[WorkerCoordinator] = []
        self._fetcher_id_seq = 0
        self.register_shutdown_handler()

    def register_shutdown_handler(self) -> None:
        """Has `stop` called when Python exits."""
        atexit.register(self.stop)

    def add(self, coordinator: WorkerCoordinator) -> None:
        """Adds a set."""
        self._coordinators.append(coordinator)

    def get_new_worker_id(self) -> int:
        """The next number for a worker."""
        self._fetcher_id_seq += 1
        return self._fetcher_id_seq - 1

    def get_worker_ids(self) -> list[int]:
        """All the numbers so far."""
        return list(range(self._fetcher_id_seq))

    def start(self) -> None:
        """Calls the `init_fun` of each set that has not started, and then starts those."""
        for coordinator in self._coordinators:
            coordinator.init(self)
        for coordinator in self._coordinators:
            coordinator._start()

    def stop(self) -> bool:
        """Stops and forgets all sets. False means that some worker's function has not returned."""
        return self._retire(self._coordinators)

    def stop_coordinator(self, worker_name: str) -> None:
        """Stops and forgets the sets of one name."""
        self._retire([found for found in self._coordinators if found._worker_name == worker_name])

    def _retire(self, retired: list[WorkerCoordinator]) -> bool:
        self._coordinators = [kept for kept in self._coordinators if kept not in retired]
        for coordinator in retired:
            coordinator._stop()
        have_ended = [coordinator._wait_finish() for coordinator in retired]
        return all(have_ended)


global_coordinator = GlobalWorkerCoordinator()


def init_workers(
    worker_fun: Callable[[int], object],
    num_worker_threads: int = 2,
    worker_name: str = "train",
    init_fun: Callable[[Any, Any], object] | None = None,
    external_loggers: Sequence[Any] | None = None,
    shutdown_fun: Callable[[], object] | None = None,
) -> GlobalWorkerCoordinator:
    """Adds threads that call `worker_fun(worker_id)`, and returns what starts and stops them.

    `init_fun(coordinator, global_coordinator)` is called before they start, and `shutdown_fun()`
    when they are told to stop.
    """
    numbers = [global_coordinator.get_new_worker_id() for _ in range(num_worker_threads)]
    coordinator = WorkerCoordinator(worker_name, numbers, init_fun, shutdown_fun=shutdown_fun)
    metrics = Metrics(external_loggers)
    for number in numbers:
        coordinator._add(Worker(coordinator, number, worker_fun, metrics))
    global_coordinator.add(coordinator)
    return global_coordinator
