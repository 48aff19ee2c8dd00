"""Times doppio beside its peers, and prints a table of speedups.

A workload is one of the built-in ones, or a folder that holds `model.onnx` and its `inputs.npz`.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from . import report
from .compare import Contest
from .workloads import ONNX_PEERS, WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(prog="cargo xtask bench --peers --", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"default: {' '.join(WORKLOADS)}")
    parser.add_argument("--peers", type=Path, required=True, help="where the peers are installed")
    parser.add_argument("--threads", type=int, action="append", help="repeatable; default: 1 and 2")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--without", action="append", default=[], help="a peer to leave out")
    parser.add_argument(
        "--tolerance", type=float, default=1e-3, help="the relative error allowed between engines"
    )
    options = parser.parse_args()
    for name in options.workloads:
        if name not in WORKLOADS and not Path(name, "model.onnx").exists():
            parser.error(f"{name} has no model.onnx, and is not one of {', '.join(WORKLOADS)}")

    print(report.HEADER)
    for name in options.workloads or WORKLOADS:
        if workload := WORKLOADS.get(name):
            folder = options.peers / "models" / name
            workload.write(folder)
        else:
            folder = Path(name).resolve()
        peers = workload.peers if workload else ONNX_PEERS
        rivals = [peer for peer in peers if peer not in options.without]
        contest = Contest(folder, rivals, options.peers, options.rounds, options.tolerance)
        print(report.row([contest.run(count) for count in options.threads or (1, 2)]), flush=True)


main()
