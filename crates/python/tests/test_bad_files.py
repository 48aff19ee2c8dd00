"""Untidy and unreasonable files, as Python meets them."""

import os
import subprocess
import sys

import numpy as np
import pytest

from doppio import workspace

INIT = b"""op {
  type: "GivenTensorFill" output: "w"
  arg { name: "shape" ints: 3 } arg { name: "values" floats: [1, 10, 100] }
}
"""
PREDICT = b'op {\n  type: "Mul" input: ["x", "w"] output: "y"\n}\n'


def untidy(text):
    legacy = b"device_option { device_type: CUDA cuda_gpu_id: 1 }"
    return ("\ufeff# 重み\n".encode() + text + legacy).replace(b"\n", b"\r\n")


def test_untidy_definitions_and_arrays_give_the_right_values():
    x = np.asfortranarray([[1, 2, 3], [4, 5, 6]], ">f4")
    [y] = workspace.Predictor(untidy(INIT), untidy(PREDICT)).run([x])
    assert y.tolist() == [[1, 20, 300], [4, 50, 600]]


def test_mistakes_are_located_or_named():
    with pytest.raises(RuntimeError, match="predict net: line 3, column 9"):
        workspace.Predictor(INIT, untidy(PREDICT.replace(b'"Mul"', b"Mul")))
    with pytest.raises(RuntimeError, match="swapped"):
        workspace.Predictor(PREDICT, INIT)


@pytest.mark.parametrize(
    "limit, message",
    [
        ("11", "12 bytes in one tensor exceed the limit of 11; set DOPPIO_MAX_TENSOR_BYTES"),
        ("1GB", "ValueError: DOPPIO_MAX_TENSOR_BYTES: expected a whole number"),
    ],
)
def test_a_limit_comes_from_its_variable(limit, message):
    script = f"from doppio import workspace; workspace.Predictor({INIT!r}, {PREDICT!r})"
    environment = {**os.environ, "DOPPIO_MAX_TENSOR_BYTES": limit}
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert message in result.stderr
