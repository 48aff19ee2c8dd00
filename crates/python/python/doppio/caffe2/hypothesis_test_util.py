"""Strategies and assertions for testing operators with Hypothesis, which it needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

from doppio.caffe2 import test_util
from doppio.caffe2.gradient_checker import GradientChecker
from doppio.caffe2.proto.caffe2_pb2 import DeviceOption, OperatorDef
from doppio.caffe2.workspace import Workspace

__all__ = [
    "HypothesisTestCase",
    "arrays",
    "cpu_do",
    "device_options",
    "dims",
    "floats",
    "gcs",
    "gcs_cpu_only",
    "runOpOnInput",
    "tensor",
    "tensors",
]

cpu_do = DeviceOption()
device_options = [cpu_do]
gcs = gcs_cpu_only = {"gc": st.sampled_from(device_options), "dc": st.just(device_options)}


def floats(*args: Any, **kwargs: Any) -> Any:
    """Finite numbers that float32 holds exactly."""
    options: dict[str, Any] = {"width": 32, "allow_nan": False, "allow_infinity": False, **kwargs}
    return st.floats(*args, **options)


def dims(min_value: int = 1, max_value: int = 5) -> Any:
    """Lengths of an axis."""
    return st.integers(min_value, max_value)


def arrays(dims: Sequence[int], dtype: Any = np.float32, elements: Any = None) -> Any:
    """Arrays of one shape; by default, floating-point elements lie between -1 and 1."""
    if elements is None and np.dtype(dtype).kind == "f":
        elements = floats(-1, 1, width=8 * np.dtype(dtype).itemsize)
    return numpy_strategies.arrays(dtype, tuple(dims), elements=elements)


def tensors(
    n: int,
    min_dim: int = 1,
    max_dim: int = 4,
    dtype: Any = np.float32,
    elements: Any = None,
    **kwargs: int,
) -> Any:
    """Lists of `n` arrays of equal shape. Other keywords go to `dims`."""
    shapes = st.lists(dims(**kwargs), min_size=min_dim, max_size=max_dim)
    return shapes.flatmap(lambda s: st.lists(arrays(s, dtype, elements), min_size=n, max_size=n))


def tensor(*args: Any, **kwargs: Any) -> Any:
    """Single arrays; see `tensors`."""
    return tensors(1, *args, **kwargs).map(lambda drawn: drawn[0])


def _placed(op: OperatorDef, device: DeviceOption) -> OperatorDef:
    placed = OperatorDef(device_option=device)
    placed.MergeFrom(op)
    return placed


def runOpOnInput(device_option: DeviceOption, op: OperatorDef, inputs: Sequence[Any]) -> list[Any]:
    """The outputs of an operator, run in a workspace of its own."""
    scratch = Workspace()
    for blob, value in zip(op.input, inputs):
        scratch.feed_blob(blob, value, device_option)
    scratch.run(_placed(op, device_option))
    return [scratch.fetch_blob(blob) for blob in op.output]


class HypothesisTestCase(test_util.TestCase):
    """Assertions about one operator."""

    def assertReferenceChecks(
        self,
        device_option: DeviceOption,
        op: OperatorDef,
        inputs: Sequence[Any],
        reference: Callable[..., Sequence[Any]],
        *,
        threshold: float = 1e-4,
        outputs_to_check: Sequence[int] | None = None,
        atol: float | None = None,
    ) -> list[Any]:
        """Asserts that the outputs are close to `reference(*inputs)`, and returns them."""
        outputs = runOpOnInput(device_option, op, inputs)
        found = [outputs[index] for index in outputs_to_check or range(len(outputs))]
        expected = reference(*inputs)
        self.assertEqual(len(found), len(expected), "the number of outputs")
        for output, wanted in zip(found, expected):
            if output.dtype == object:
                np.testing.assert_array_equal(output, wanted)
            else:
                absolute = threshold if atol is None else atol
                np.testing.assert_allclose(output, wanted, rtol=threshold, atol=absolute)
        return found

    def assertDeviceChecks(
        self,
        device_options: Sequence[DeviceOption],
        op: OperatorDef,
        inputs: Sequence[Any],
        outputs_to_check: Sequence[int],
        *,
        threshold: float = 0.01,
    ) -> None:
        """Asserts that the outputs on each device are close to those on the first."""
        first = runOpOnInput(device_options[0], op, inputs)
        expected = [first[index] for index in outputs_to_check]
        for device in device_options[1:]:
            self.assertReferenceChecks(
                device,
                op,
                inputs,
                lambda *_: expected,
                threshold=threshold,
                outputs_to_check=outputs_to_check,
            )

    def assertGradientChecks(
        self,
        device_option: DeviceOption,
        op: OperatorDef,
        inputs: Sequence[Any],
        outputs_to_check: int,
        outputs_with_grads: Sequence[int],
        *,
        threshold: float = 0.005,
        stepsize: float = 0.05,
    ) -> None:
        """Asserts that the gradient of input `outputs_to_check` matches finite differences."""
        agrees, found, estimate = GradientChecker(stepsize, threshold, device_option).CheckSimple(
            _placed(op, device_option), inputs, outputs_to_check, outputs_with_grads
        )
        self.assertTrue(agrees, f"the gradient is\n{found}\nbut differences give\n{estimate}")
