"""Results as a Markdown table, from which `cargo xtask codegen` draws the manual's chart."""

from __future__ import annotations

from collections.abc import Sequence

from .compare import Result

_NAMES = {
    "caffe2": "Caffe2",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "pytorch": "PyTorch",
}

HEADER = (
    f"| workload | doppio, ms | {' | '.join(_NAMES.values())} |\n"
    f"| --- |{' ---: |' * (1 + len(_NAMES))}"
)


def row(results: Sequence[Result]) -> str:
    """One workload. Each cell has a figure for each count of threads."""
    times = " / ".join(f"{result.milliseconds['doppio']:.3g}" for result in results)
    speedups = [
        " / ".join(f"{result.speedups[peer]:.2f}x" for result in results if peer in result.speedups)
        for peer in _NAMES
    ]
    return f"| {' | '.join([results[0].workload, times, *speedups])} |"
