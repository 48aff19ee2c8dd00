"""Observers, which count and time the runs of a created net."""

from __future__ import annotations

import time

from doppio import _doppio

_KINDS = ("RunCountObserver", "TimeObserver")


class Observer:
    """Totals over the runs of a net since `Net.AddObserver`."""

    def __init__(self, kind: str) -> None:
        if kind not in _KINDS:
            raise RuntimeError(f"there is no observer `{kind}`; these exist: {', '.join(_KINDS)}")
        self._runs = 0
        self._seconds = 0.0
        self._operator_runs = 0
        self._operator_seconds = 0.0

    def average_time(self) -> float:
        """The milliseconds of a run of the net."""
        return 1000 * self._seconds / max(self._runs, 1)

    def average_time_children(self) -> float:
        """The milliseconds of a run of one of its operators."""
        return 1000 * self._operator_seconds / max(self._operator_runs, 1)

    def debug_info(self) -> str:
        """A sentence with the number of its operators' runs."""
        return f"Operators have run {self._operator_runs} times."


def run_observed(
    workspace: _doppio.Workspace, net: str, times: int, observers: list[Observer]
) -> None:
    """Runs a net under the profiler, and adds to the totals of its observers."""
    start = time.perf_counter()
    by_operator, _ = workspace.profile_net(net, times)
    seconds = time.perf_counter() - start
    for observer in observers:
        observer._runs += times
        observer._seconds += seconds
        observer._operator_runs += times * len(by_operator)
        observer._operator_seconds += sum(by_operator)
