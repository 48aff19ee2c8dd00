"""Times engines in turn on the same cores, after checking that they agree."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from . import engines


@dataclass(frozen=True)
class Result:
    workload: str
    milliseconds: dict[str, float]
    speedups: dict[str, float]
    """For each peer, the median over rounds of its time divided by doppio's."""


@contextmanager
def _start(engine: str, peers: Path, folder: Path, threads: int) -> Iterator[Callable[[], str]]:
    """Starts an engine, and gives the function that asks it for its next line."""
    home = peers / ("caffe2" if engine == "caffe2" else "modern")
    python = sys.executable if engine == "doppio" else str(home / "bin/python")
    environment = {f"{name}_NUM_THREADS": str(threads) for name in ("DOPPIO", "MKL", "OMP")}
    environment["ORT_DISABLE_TELEMETRY"] = "1"
    # Without this, the MKL inside Caffe2 avoids AVX2 on AMD processors.
    if engine == "caffe2" and "AuthenticAMD" in Path("/proc/cpuinfo").read_text():
        environment["MKL_DEBUG_CPU_TYPE"] = "5"
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:threads]))
    command = ["taskset", "-c", cores, python, engines.__file__, engine, str(folder), str(threads)]
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=log, text=True, env=os.environ | environment
        ) as process,
    ):
        started = False

        def ask() -> str:
            nonlocal started
            assert process.stdin and process.stdout
            if started:
                print(file=process.stdin, flush=True)
            started = True
            if line := process.stdout.readline():
                return line
            log.seek(0)
            raise RuntimeError(f"{engine} failed on {folder.name}:\n{log.read()}")

        yield ask


@dataclass(frozen=True)
class Contest:
    """The workload in `folder`, on doppio and on `rivals`, which are installed in `peers`."""

    folder: Path
    rivals: Sequence[str]
    peers: Path
    rounds: int
    tolerance: float

    def run(self, threads: int) -> Result:
        with ExitStack() as stack:
            running = {
                engine: stack.enter_context(_start(engine, self.peers, self.folder, threads))
                for engine in ("doppio", *self.rivals)
            }
            self._check({engine: np.array(json.loads(ask())) for engine, ask in running.items()})
            times: dict[str, list[float]] = {engine: [] for engine in running}
            for _ in range(self.rounds):
                for engine, ask in running.items():
                    time.sleep(0.2)  # Lets the previous engine's threads stop spinning.
                    times[engine].append(float(ask()))
        return Result(
            self.folder.name,
            {engine: 1e3 * statistics.median(seconds) for engine, seconds in times.items()},
            {
                peer: float(np.median(np.divide(times[peer], times["doppio"])))
                for peer in self.rivals
            },
        )

    def _check(self, results: dict[str, np.ndarray]) -> None:
        for rival in self.rivals:
            theirs = results[rival]
            error = np.linalg.norm(results["doppio"] - theirs) / np.linalg.norm(theirs)
            if not error < self.tolerance:
                raise RuntimeError(
                    f"doppio and {rival} differ on {self.folder.name} by {error:.1e}"
                )
