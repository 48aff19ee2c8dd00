"""Finding and parsing scripts and notebooks."""

from __future__ import annotations

import ast
import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

_SUFFIXES = (".py", ".ipynb")

# IPython's magics and shell commands.
_MAGIC = re.compile(r"^([ \t]*)(?:\w+ *= *)?[%!].*", re.MULTILINE)


class Source(NamedTuple):
    """A file's syntax. The lines of a notebook are those of its code cells, joined."""

    path: str
    tree: ast.Module


def read_sources(paths: Iterable[Path]) -> tuple[list[Source], dict[str, str]]:
    """The files at or under the paths, and the reason for each one that cannot be parsed."""
    sources = []
    unreadable = {}
    for path in (file for given in paths for file in _files(given)):
        try:
            sources.append(Source(str(path), _parse(path)))
        except SyntaxError as error:
            place = f"line {error.lineno}" if error.lineno else "it"
            unreadable[str(path)] = f"{place} is not Python 3: {error.msg}"
        except (OSError, ValueError, RecursionError, MemoryError) as error:
            unreadable[str(path)] = str(error) or "it is too deeply nested"
    return sources, unreadable


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for parent, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if not _is_foreign(Path(parent, name)))
        files = (Path(parent, name) for name in sorted(names) if name.endswith(_SUFFIXES))
        yield from filter(Path.is_file, files)


def _is_foreign(folder: Path) -> bool:
    """Whether a folder is hidden or a virtual environment."""
    return folder.name.startswith(".") or os.path.exists(folder / "pyvenv.cfg")


def _parse(path: Path) -> ast.Module:
    contents = path.read_bytes()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(_notebook_code(contents) if path.suffix == ".ipynb" else contents)


def _notebook_code(contents: bytes) -> str:
    try:
        cells = json.loads(contents)["cells"]
        code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    except (KeyError, TypeError) as error:
        raise ValueError("it is not a notebook of format 4") from error
    # These cell magics run the rest of the cell as Python. The others run another language.
    is_python = re.compile(r"(?!\s*%%(?!time|capture|prun))").match
    return _MAGIC.sub(r"\1pass", "\n".join(filter(is_python, code)))
