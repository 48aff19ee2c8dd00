"""Times doppio beside its peers, and prints a table of speedups."""

from __future__ import annotations

import argparse
from pathlib import Path

from . import report
from .compare import compare
from .workloads import WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(prog="cargo xtask bench --peers --", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"default: {' '.join(WORKLOADS)}")
    parser.add_argument("--peers", type=Path, required=True, help="where the peers are installed")
    parser.add_argument("--threads", type=int, action="append", help="repeatable; default: 1 and 2")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--chart", type=Path, help="also draw the results into this SVG file")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"unknown workloads {sorted(unknown)}; expected some of {list(WORKLOADS)}")

    print(report.HEADER)
    results = []
    for name in options.workloads or WORKLOADS:
        workload, folder = WORKLOADS[name], options.peers / "models" / name
        workload.write(folder)
        for threads in options.threads or (1, 2):
            results.append(compare(folder, workload.peers, options.peers, threads, options.rounds))
            print(report.row(results[-1]), flush=True)
    if options.chart:
        options.chart.write_text(report.chart(results))


main()
