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

_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Result:
    workload: str
    threads: int
    milliseconds: dict[str, float]
    speedups: dict[str, float]
    """For each peer, the median over rounds of its time divided by doppio's."""


@contextmanager
def _start(engine: str, peers: Path, folder: Path, threads: int) -> Iterator[Callable[[], str]]:
    """Starts an engine, and gives the function that asks it for its next line."""
    home = peers / ("caffe2" if engine == "caffe2" else "modern")
    python = sys.executable if engine == "doppio" else str(home / "bin/python")
    environment = {f"{name}_NUM_THREADS": str(threads) for name in ("DOPPIO", "MKL", "OMP")}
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


def compare(folder: Path, rivals: Sequence[str], peers: Path, threads: int, rounds: int) -> Result:
    with ExitStack() as stack:
        running = {
            e: stack.enter_context(_start(e, peers, folder, threads)) for e in ("doppio", *rivals)
        }
        results = {engine: np.array(json.loads(ask())) for engine, ask in running.items()}
        for rival in rivals:
            error = np.linalg.norm(results["doppio"] - results[rival]) / np.linalg.norm(
                results[rival]
            )
            if not error < _TOLERANCE:
                raise RuntimeError(f"doppio and {rival} differ on {folder.name} by {error:.1e}")
        times: dict[str, list[float]] = {engine: [] for engine in running}
        for _ in range(rounds):
            for engine, ask in running.items():
                time.sleep(0.2)  # Lets the previous engine's threads stop spinning.
                times[engine].append(float(ask()))
    return Result(
        folder.name,
        threads,
        {engine: 1e3 * statistics.median(seconds) for engine, seconds in times.items()},
        {rival: float(np.median(np.divide(times[rival], times["doppio"]))) for rival in rivals},
    )
