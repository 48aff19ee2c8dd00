"""Listing what a program needs, without running it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

MAIN = """
import caffe2.python.absent
import numpy as np
from caffe2.python import brew, core, model_helper, workspce, workspace as ws
from caffe2.python.core import Net, Unheard
from caffe2.proto.caffe2_pb2 import TensorProto

open("ran", "w")

def own_layer(model): ...

def build(core):
    core.belongs_to_the_caller()

brew.Register(own_layer)
first = model_helper.ModelHelper()
hidden = brew.own_layer(first)
hidden.Frobnicate()
first.net.Relu("x", "y").Sofmtax()
first.param_init_net.ZeroFill([], "w")
first.net.Proto().CopyFrom(first.InitProto())
core.CreateOperator("ZeroFill", [], [])
ws.FeedBlob("x", np.ones(1), device_opton=None)
ws.C.no_such_call(TensorProto.FLOAT, TensorProto.FLOOT)
np.random.RandomState().Shuffle()

from caffe2.python import device_checker
from caffe2.python.net_builder import ops

device_checker = device_checker.DeviceChecker(0.1, [])
device_checker.CheckSimple(ops.Const(1), ops.Frobnicate())
"""


def inspect(*arguments, cwd):
    command = [sys.executable, "-m", "doppio", "--inspect", "--json", *arguments]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    return done.returncode, json.loads(done.stdout)


def missing(report, kind):
    return {gap["name"]: gap["likely"] for gap in report[f"missing_{kind}"]}


def test_everything_that_is_missing_is_listed_at_once(tmp_path):
    (tmp_path / "main.py").write_text(MAIN)
    status, report = inspect("main.py", cwd=tmp_path)
    assert status == 1 and not (tmp_path / "ran").exists()
    assert missing(report, "modules") == {
        "caffe2.python.absent": None,
        "caffe2.python.workspce": "workspace",
    }
    assert missing(report, "names") == {
        "caffe2.proto.caffe2_pb2.TensorProto.FLOOT": "FLOAT",
        "caffe2.python.core.Unheard": None,
        "caffe2.python.workspace.C.no_such_call": None,
    }
    assert missing(report, "parameters") == {
        "caffe2.python.workspace.FeedBlob(device_opton=)": "device_option"
    }
    assert missing(report, "operators") == {
        "Frobnicate": None,
        "Sofmtax": "Softmax",
        "ZeroFill": None,
    }
    assert report["missing_operators"][2]["places"] == ["main.py:20", "main.py:22"]


def test_the_examples_lack_at_most_an_optional_build():
    _, report = inspect("docs/examples", cwd=Path(__file__).parents[3])
    assert report["files"] > 3 and set(missing(report, "modules")) <= {"doppio.mpi"}
    assert not any(missing(report, kind) for kind in ["names", "parameters", "operators"])


def test_a_folder_is_one_program_with_its_notebooks(tmp_path):
    cell = ["%matplotlib inline\n", "model.Own()\n", "model.Lacking()"]
    files = {
        "helper.py": "class Helper:\n    def Own(self): ...",
        "old.py": "print 'hello'",
        "deep/book.ipynb": json.dumps({"cells": [{"cell_type": "code", "source": cell}]}),
        "env/pyvenv.cfg": "",
        "env/installed.py": "import caffe2.python.absent",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    _, report = inspect(".", cwd=tmp_path)
    assert (report["files"], list(report["unreadable"])) == (2, ["old.py"])
    assert (missing(report, "operators"), missing(report, "modules")) == ({"Lacking": None}, {})


@pytest.mark.parametrize(("code", "status"), [("net.Relu()", 0), ("net.Lacking()", 1)])
def test_the_program_inspects_without_importing_from_the_folder(tmp_path, program, code, status):
    (tmp_path / "numpy.py").write_text(f"open('ran', 'w')\n{code}")
    command = [program, "inspect", ".", "--python", sys.executable]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == status and not (tmp_path / "ran").exists()
    assert ("Lacking  (numpy.py:2)" if status else "none") in done.stdout
