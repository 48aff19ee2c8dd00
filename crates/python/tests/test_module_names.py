"""The short names and the Caffe2 names of the modules in `doppio.caffe2`."""

import importlib
import pickle
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import doppio
from doppio import _aliases, caffe2

FOUND = [module.name for module in pkgutil.walk_packages(caffe2.__path__, "doppio.caffe2.")]
INSIDE = [name.removeprefix("doppio.caffe2.") for name in FOUND]
ALIASED = [name for name in INSIDE if name.partition(".")[0] in _aliases.SHORT_NAMES]


def test_every_short_name_has_a_module():
    assert set(INSIDE) >= _aliases.SHORT_NAMES


@pytest.mark.parametrize("name", ALIASED)
def test_a_short_name_gives_the_module_itself(name):
    module = importlib.import_module(f"doppio.{name}")
    assert module is importlib.import_module(f"doppio.caffe2.{name}")
    assert module.__name__ == module.__spec__.name == f"doppio.caffe2.{name}"


def test_every_public_short_name_has_a_stub():
    package = Path(doppio.__file__).parent
    for name in ALIASED:
        if "._" not in f".{name}":
            path = package.joinpath(*name.split("."))
            assert path.with_suffix(".pyi").exists() or (path / "__init__.pyi").exists(), name


@pytest.mark.parametrize("name", ["doppio.nothing", "doppio.modeling.nothing"])
def test_a_missing_module_is_reported_under_the_name_that_was_asked_for(name):
    with pytest.raises(ModuleNotFoundError, match=name):
        importlib.import_module(name)


def test_a_pickle_that_has_the_short_names_loads():
    from doppio import core
    from doppio.proto import caffe2_pb2

    values = [caffe2_pb2.NetDef(name="net"), core.GradientSlice("indices", "values")]
    # In protocol 0, module names are lines of text.
    old = pickle.dumps(values, protocol=0).replace(b"doppio.caffe2.", b"doppio.")
    assert b"doppio.core._gradients" in old
    assert pickle.loads(old) == values


def test_any_name_may_be_the_first_to_import_a_module():
    script = """
import doppio.modeling.initializers
from doppio.caffe2.modeling import initializers
assert doppio.modeling.initializers is initializers

import doppio.compat
doppio.compat.install()
from caffe2.python.optimizer import build_sgd
from caffe2.python.core._net import Net
assert doppio.optimizer.build_sgd is build_sgd and doppio.core.Net is Net
"""
    subprocess.run([sys.executable, "-c", script], check=True)
