import os
from pathlib import Path

import pytest

from doppio import workspace


@pytest.fixture(autouse=True)
def empty_workspace():
    workspace.SwitchWorkspace("default")
    workspace.ResetWorkspace(".")


@pytest.fixture
def program():
    """The `doppio` program, which `cargo xtask test` names."""
    if "DOPPIO_PROGRAM" not in os.environ:
        pytest.skip("DOPPIO_PROGRAM is not set")
    return Path(os.environ["DOPPIO_PROGRAM"])
