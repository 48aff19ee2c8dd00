"""Ends a process that is stuck.

When time runs out, a watching thread prints every thread's stack and interrupts the process as
Ctrl-C would, which also stops a running net. If the process still lives ten seconds later, the
thread aborts it.
"""

from __future__ import annotations

import faulthandler
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["CompleteInTimeOrDie", "EuthanizeIfNecessary", "WatcherThread"]

_GRACE_SECONDS = 10.0


class WatcherThread(threading.Thread):
    """Ends the process `timeout_secs` after its start, unless `completed` is set by then."""

    def __init__(self, timeout_secs: float) -> None:
        super().__init__(name="timeout_guard", daemon=True)
        self.timeout_secs = timeout_secs
        self.completed = False
        self.condition = threading.Condition()

    def run(self) -> None:
        """Waits, and then ends the process if it must."""
        timeout = min(self.timeout_secs, threading.TIMEOUT_MAX)
        with self.condition:
            if self.condition.wait_for(lambda: self.completed, timeout):
                return
        log = logging.getLogger("timeout_guard")
        log.error("process %d is not done after %s s; ending it", os.getpid(), self.timeout_secs)
        if sys.__stderr__ is not None:
            faulthandler.dump_traceback(sys.__stderr__)
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(_GRACE_SECONDS)
        log.error("process %d outlived its interrupt; aborting it", os.getpid())
        os.abort()


@contextmanager
def CompleteInTimeOrDie(timeout_secs: float) -> Iterator[None]:
    """Ends the process unless the block is left in time, normally or by an exception."""
    watcher = WatcherThread(timeout_secs)
    watcher.start()
    try:
        yield
    finally:
        with watcher.condition:
            watcher.completed = True
            watcher.condition.notify()


def EuthanizeIfNecessary(timeout_secs: float = 120) -> None:
    """Ends the process unless it exits by itself in time."""
    WatcherThread(timeout_secs).start()
