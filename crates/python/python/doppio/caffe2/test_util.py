"""A base class for tests that build and run nets."""

from __future__ import annotations

import tempfile
import unittest
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from doppio.caffe2 import workspace

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = ["TestCase", "rand_array"]


def rand_array(*dims: int) -> NDArray[np.float32]:
    """Random values between -0.5 and 0.5."""
    return np.asarray(np.random.random(dims) - 0.5, np.float32)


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
