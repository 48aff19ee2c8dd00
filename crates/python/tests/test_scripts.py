"""The example scripts, and the alias for Caffe2, each in a process of its own."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import python

from doppio import dyndep

ROOT = Path(__file__).resolve().parents[3]
EXAMPLES = ROOT / "docs/examples"


# What Caffe2 (from PyTorch 1.10.2) prints for the same commands.
RECORDED = {
    "lenet.py --batch-size 8": [2.32839, 2.49, 2.54084, 2.69332, 2.43721],
    "recommender.py --optimizer adagrad": [0.6941, 0.63567, 0.60843, 0.56879, 0.46493],
    "recommender.py --optimizer adam": [0.6941, 0.68152, 0.67391, 0.67002, 0.6531],
    "recommender.py --optimizer momentum": [0.6941, 0.6789, 0.66958, 0.66861, 0.64309],
    "recommender.py --optimizer sgd": [0.6941, 0.64444, 0.64779, 0.66762, 0.63753],
}


@pytest.mark.parametrize("command", RECORDED)
def test_caffe2_scripts_give_caffe2s_losses(command):
    printed = python("-m", "doppio", *command.split(), "--steps", 5, cwd=EXAMPLES)
    losses = [float(line.split()[-1]) for line in printed.splitlines()]
    np.testing.assert_allclose(losses, RECORDED[command], rtol=1e-4)


def test_the_training_example_learns():
    accuracy = re.search(r"([\d.]+)%", python(EXAMPLES / "train_digits.py"))
    assert float(accuracy[1]) > 95


ALIAS = """
import sys

import caffe2.python.predictor.mobile_exporter
import doppio.core
from caffe2.proto.caffe2_pb2 import NetDef
from caffe2.python import core

assert core is doppio.core and core.__spec__.name == "doppio.caffe2.core"
assert isinstance(core.Net("n").Proto(), NetDef) and __name__ == "__main__"
try:
    from caffe2.python import missing
except ImportError as error:
    print(sys.argv[1:], error)
"""


def test_the_alias_gives_the_same_modules_and_names_what_it_lacks(tmp_path):
    (tmp_path / "script.py").write_text(ALIAS)
    for how in (["script.py"], ["-m", "script"]):
        printed = python("-m", "doppio", *how, "--flag", cwd=tmp_path)
        assert re.match(r"\['--flag'\] doppio .* has no `caffe2.python.missing`", printed)


FAMILY = """
import multiprocessing
import os
import subprocess
import sys

from caffe2.python import core


def engine():
    return core.__name__


if __name__ == "__main__":
    for method in ("spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.apply_async(engine).get(120), flush=True)
    subprocess.run([sys.executable, "-c", "import script; print(script.engine())"])
    # Without site packages, and with no other path than these two, doppio is out of reach.
    path = os.pathsep.join([os.environ["PYTHONPATH"].split(os.pathsep)[0], "other"])
    subprocess.run([sys.executable, "-S", "-c", "import caffe2"], env={"PYTHONPATH": path})
"""


def test_child_processes_see_the_alias_if_they_have_doppio(tmp_path):
    (tmp_path / "script.py").write_text(FAMILY)
    (tmp_path / "other").mkdir()
    (tmp_path / "other/caffe2.py").write_text("print('another')")
    printed = python("-m", "doppio", "script.py", cwd=tmp_path)
    assert printed.split() == ["doppio.caffe2.core"] * 3 + ["another"]


def test_the_caffe2_package_gives_the_alias_to_plain_python(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "crates/python/alias"), prepend=os.pathsep)
    (tmp_path / "script.py").write_text(ALIAS + "import doppio.compat; doppio.compat.install()")
    assert "has no `caffe2.python.missing`" in python("script.py", cwd=tmp_path)


def test_an_operator_library_is_accepted_and_not_opened(tmp_path):
    library = tmp_path / "libcaffe2_detectron_ops.so"
    library.write_text("no machine code")
    dyndep.InitOpsLibrary(library)
    dyndep.InitOpsLibrary("//caffe2/contrib:target")
    assert str(library) in dyndep.GetImportedOpsLibraries()
