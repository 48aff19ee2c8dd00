"""`python -m doppio`: runs a script or module that was written for Caffe2 or ONNX Runtime."""

from __future__ import annotations

import importlib
import os
import runpy
import sys

from doppio import compat

_USAGE = """\
usage: python -m doppio [--onnxruntime] SCRIPT [ARGUMENT ...]
       python -m doppio [--onnxruntime] -m MODULE [ARGUMENT ...]
       python -m doppio --inspect [--json] PATH ...

Runs Python code with `caffe2.python` and `caffe2.proto` standing for doppio's modules.
With --onnxruntime, `onnxruntime` stands for `doppio.onnx` too.
With --inspect it runs nothing, and lists what the code needs and doppio lacks."""


_INHERITED = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_inherited")


def _pass_to_children(folder: str) -> None:
    """Puts a folder of packages that stand for doppio on the path of the processes to come."""
    inherited = os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = folder + os.pathsep + inherited if inherited else folder
    # `multiprocessing` replaces the path of its workers with this one.
    sys.path.insert(0, folder)


def _main(arguments: list[str]) -> None:
    """Runs what `arguments` name, as `python` itself would."""
    if arguments[:1] in (["-h"], ["--help"]):
        print(_USAGE)
        return
    if arguments[:1] == ["--onnxruntime"]:
        arguments = arguments[1:]
        importlib.import_module("doppio.onnx").install()
        _pass_to_children(os.path.join(_INHERITED, "on_request"))
    if arguments in ([], ["-m"]):
        sys.exit(_USAGE)
    if arguments[0] == "--inspect":
        sys.exit(importlib.import_module("doppio._inspect").main(arguments[1:]))
    compat.install()
    _pass_to_children(_INHERITED)
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    elif os.path.exists(arguments[0]):
        sys.argv = arguments
        sys.path.insert(0, os.path.dirname(os.path.realpath(arguments[0])))
        runpy.run_path(arguments[0], run_name="__main__")
    else:
        sys.exit(f"python -m doppio: there is no file {arguments[0]}")


if __name__ == "__main__":
    _main(sys.argv[1:])
