"""Results as a Markdown table and as a chart."""

from __future__ import annotations

from collections.abc import Sequence

from .compare import Result

_NAMES = {"caffe2": "Caffe2", "onnxruntime": "ONNX Runtime", "pytorch": "PyTorch"}

HEADER = (
    f"| workload | threads | doppio, ms | {' | '.join(_NAMES.values())} |\n"
    f"| --- |{' ---: |' * (2 + len(_NAMES))}"
)


def row(result: Result) -> str:
    speedups = [
        f"{result.speedups[peer]:.2f}x" if peer in result.speedups else "" for peer in _NAMES
    ]
    cells = [
        result.workload,
        str(result.threads),
        f"{result.milliseconds['doppio']:.2f}",
        *speedups,
    ]
    return f"| {' | '.join(cells)} |"


def chart(results: Sequence[Result]) -> str:
    """An SVG with one bar for each result: its speedup over the fastest peer."""
    left, top, pitch, width = 230, 40, 20, 380
    speedups = [min(result.speedups.values()) for result in results]
    unit, bottom = width / max(1, *speedups), top + pitch * len(results)
    shapes = [
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left}" y="22" font-weight="bold">Speedup over the fastest peer</text>',
    ]
    for index, (result, speedup) in enumerate(zip(results, speedups)):
        y, end = top + pitch * index, left + speedup * unit
        peer = _NAMES[min(result.speedups, key=result.speedups.__getitem__)]
        label = f"{result.workload}, {result.threads} thread{'s' * (result.threads > 1)}"
        colour = "#6f4e37" if result.threads == 1 else "#c49a6c"
        shapes += [
            f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{label}</text>',
            f'<path d="M{left} {y + 8}H{end:.0f}" stroke="{colour}" stroke-width="16"/>',
            f'<text x="{max(end, left + unit) + 6:.0f}" y="{y + 13}">{speedup:.2f}x {peer}</text>',
        ]
    shapes += [
        f'<path d="M{left + unit:.0f} {top - 4}V{bottom}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{left + unit:.0f}" y="{bottom + 15}" text-anchor="middle">1x</text>',
    ]
    size = f'width="{left + width + 150}" height="{bottom + 24}"'
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([opening, *shapes, "</svg>\n"])
