"""What Python programs need of Caffe2 and doppio lacks, found without running them."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from doppio import compat
from doppio._inspect._needs import KINDS, Gap, find_gaps
from doppio._inspect._sources import read_sources

_SHOWN_PLACES = 2


def main(arguments: Sequence[str]) -> int:
    """Reports on `[--json] PATH ...`. The status is 1 if something is missing or unreadable."""
    as_json = list(arguments[:1]) == ["--json"]
    paths = [*map(Path, arguments[as_json:])]
    compat.install()
    sources, unreadable = read_sources(paths)
    if not sources and not unreadable:
        print("error: there is no Python file or notebook to inspect", file=sys.stderr)
        return 1
    gaps = find_gaps(sources)
    report = _as_json if as_json else _as_text
    print(report(len(sources), gaps, unreadable))
    return int(bool(gaps or unreadable))


def _as_json(files: int, gaps: dict[Gap, list[str]], unreadable: dict[str, str]) -> str:
    report: dict[str, object] = {"files": files, "unreadable": unreadable}
    for kind in KINDS:
        report[f"missing_{kind}"] = [
            {"name": gap.name, "likely": gap.likely, "places": places}
            for gap, places in gaps.items()
            if gap.kind == kind
        ]
    return json.dumps(report, indent=2)


def _as_text(files: int, gaps: dict[Gap, list[str]], unreadable: dict[str, str]) -> str:
    lines = [f"files:         {files}"]
    if unreadable:
        lines += ["unreadable:", *(f"  {path}: {why}" for path, why in unreadable.items())]
    for kind in KINDS:
        if found := [_describe(gap, places) for gap, places in gaps.items() if gap.kind == kind]:
            lines += [f"missing {kind}:", *found]
    if files and not gaps:
        lines.append("missing:       none")
    return "\n".join(map(_printable, lines))


def _describe(gap: Gap, places: list[str]) -> str:
    hint = f"; did you mean {gap.likely}?" if gap.likely else ""
    more = f" and {len(places) - _SHOWN_PLACES} more" if len(places) > _SHOWN_PLACES else ""
    return f"  {gap.name}  ({', '.join(places[:_SHOWN_PLACES])}{more}){hint}"


def _printable(text: str) -> str:
    """Keeps a file's name or contents from commanding the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
