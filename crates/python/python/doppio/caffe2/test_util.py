"""A base class for tests that build and run nets."""

from __future__ import annotations

import os
import tempfile
import unittest
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from doppio.caffe2 import workspace
from doppio.caffe2._definitions import message_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = [
    "TestCase",
    "caffe2_flaky",
    "get_default_test_flags",
    "is_flaky_test_mode",
    "numOps",
    "randBlob",
    "randBlobFloat32",
    "randBlobsFloat32",
    "rand_array",
    "str_compare",
]


def rand_array(*dims: int) -> NDArray[np.float32]:
    """Random values between -0.5 and 0.5."""
    return np.asarray(np.random.random(dims) - 0.5, np.float32)


def randBlob(name: object, type: Any, *dims: int, offset: float = 0.0) -> None:
    """Feeds random values between `offset` and `offset + 1`."""
    workspace.FeedBlob(name, np.asarray(np.random.random(dims) + offset, type))


def randBlobFloat32(name: object, *dims: int, offset: float = 0.0) -> None:
    """`randBlob` for `float32`."""
    randBlob(name, np.float32, *dims, offset=offset)


def randBlobsFloat32(names: Iterable[object], *dims: int, offset: float = 0.0) -> None:
    """`randBlobFloat32` for each name."""
    for name in names:
        randBlobFloat32(name, *dims, offset=offset)


def numOps(net: object) -> int:
    """How many operators a net has."""
    return len(message_of(net).op)


def str_compare(a: str | bytes, b: str | bytes, encoding: str = "utf8") -> bool:
    """Whether two strings are equal, once any bytes are decoded."""
    return len({text.decode(encoding) if isinstance(text, bytes) else text for text in (a, b)}) == 1


def get_default_test_flags() -> list[str]:
    """A command line for `GlobalInit`, which needs no flags."""
    return ["caffe2"]


def is_flaky_test_mode() -> bool:
    """Whether `CAFFE2_RUN_FLAKY_TESTS` is 1."""
    return os.environ.get("CAFFE2_RUN_FLAKY_TESTS") == "1"


def caffe2_flaky(test_method: Callable[..., Any]) -> Callable[..., Any]:
    """A decorator that skips a test unless `is_flaky_test_mode()`."""
    return unittest.skipUnless(is_flaky_test_mode(), "the test is flaky")(test_method)


class TestCase(unittest.TestCase):
    """Each test gets an empty current workspace, and another one as `self.ws`."""

    def setUp(self) -> None:
        self.ws = workspace.Workspace()
        workspace.ResetWorkspace()

    def tearDown(self) -> None:
        workspace.ResetWorkspace()

    def make_tempdir(self) -> Path:
        """A folder that is deleted after the test."""
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        return Path(folder.name)
