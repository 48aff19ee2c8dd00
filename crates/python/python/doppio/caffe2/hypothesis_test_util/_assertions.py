"""Runs one operator, and asserts things about it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from doppio.caffe2 import _scratch, core, test_util, workspace
from doppio.caffe2._scratch import InputDevices
from doppio.caffe2.device_checker import DeviceChecker
from doppio.caffe2.gradient_checker import GradientChecker
from doppio.caffe2.proto.caffe2_pb2 import DeviceOption, NetDef, OperatorDef
from doppio.caffe2.workspace import Workspace


def _run(op: OperatorDef, inputs: Sequence[Any], devices: InputDevices) -> Workspace:
    if len(inputs) < len(op.input):
        raise ValueError(f"expected a value for each of {list(op.input)}, found {len(inputs)}")
    scratch = _scratch.fed(op, inputs, devices)
    scratch.run(op)
    return scratch


def runOpOnInput(
    device_option: DeviceOption,
    op: OperatorDef,
    inputs: Sequence[Any],
    input_device_options: InputDevices = None,
) -> list[Any]:
    """The outputs of an operator, run in a workspace of its own."""
    scratch = _run(_scratch.placed(op, device_option), inputs, input_device_options)
    return [scratch.fetch_blob(blob) for blob in op.output]


def runOpBenchmark(
    device_option: DeviceOption,
    op: OperatorDef,
    inputs: Sequence[Any],
    input_device_options: InputDevices = None,
    iterations: int = 10,
) -> list[float]:
    """`workspace.BenchmarkNet` for one operator."""
    net = NetDef(name=op.name or op.type, op=[_scratch.placed(op, device_option)])
    with _scratch.temp_workspace():
        _scratch.feed(Workspace.current, net.op[0], inputs, input_device_options)
        workspace.CreateNet(net)
        return workspace.BenchmarkNet(net, 1, iterations, True)


def _assert_gradients(
    scratch: Workspace, op: OperatorDef, output: str, expected: Sequence[Any], threshold: float
) -> None:
    """Differentiates an operator that has run, with `output` as its own gradient."""
    assert len(expected) == len(op.input), "the reference must give a gradient for each input"
    backward, gradients = core.GradientRegistry.GetBackwardPass([op], {output: f"{output}_grad"})
    scratch.feed_blob(f"{output}_grad", scratch.fetch_blob(output), op.device_option)
    scratch.run(NetDef(op=backward))
    for blob, wanted in zip(op.input, expected):
        gradient = gradients.get(core.BlobReference(blob))
        if gradient is None:
            assert wanted is None, f"`{blob}` has no gradient"
            continue
        if isinstance(gradient, core.GradientSlice):
            wanted, rows = wanted
            np.testing.assert_array_equal(scratch.fetch_blob(gradient.indices), rows)
            gradient = gradient.values
        found = scratch.fetch_blob(gradient)
        np.testing.assert_allclose(found, wanted, threshold, threshold, err_msg=str(gradient))


class HypothesisTestCase(test_util.TestCase):
    """Assertions about one operator."""

    def assertReferenceChecks(
        self,
        device_option: DeviceOption,
        op: OperatorDef,
        inputs: Sequence[Any],
        reference: Callable[..., Sequence[Any]],
        input_device_options: InputDevices = None,
        threshold: float = 1e-4,
        output_to_grad: str | None = None,
        grad_reference: Callable[..., Sequence[Any]] | None = None,
        atol: float | None = None,
        outputs_to_check: Sequence[int] | None = None,
        ensure_outputs_are_inferred: bool = False,
    ) -> list[Any]:
        """Asserts that the outputs are close to `reference(*inputs)`, and returns them.

        `grad_reference(gradient, outputs, inputs)` gives each input's gradient: an array, a pair
        of values and rows, or `None`. The gradient of `output_to_grad` is that output itself.
        """
        op = _scratch.placed(op, device_option)
        scratch = _run(op, inputs, input_device_options)
        blobs = [op.output[position] for position in outputs_to_check or range(len(op.output))]
        found = [scratch.fetch_blob(blob) for blob in blobs]
        expected = reference(*inputs)
        if not outputs_to_check:
            self.assertEqual(len(found), len(expected), "the number of outputs")
        for blob, output, wanted in zip(blobs, found, expected):
            if output.dtype == object:
                np.testing.assert_array_equal(output, wanted, err_msg=blob)
            else:
                absolute = threshold if atol is None else atol
                np.testing.assert_allclose(output, wanted, threshold, absolute, err_msg=blob)
        if ensure_outputs_are_inferred:
            _scratch.assert_inferred([op], inputs, scratch)
        if grad_reference is not None:
            assert output_to_grad is not None, "`grad_reference` needs `output_to_grad`"
            gradients = grad_reference(scratch.fetch_blob(output_to_grad), expected, inputs)
            _assert_gradients(scratch, op, output_to_grad, gradients, threshold)
        return found

    def assertDeviceChecks(
        self,
        device_options: Sequence[DeviceOption],
        op: OperatorDef,
        inputs: Sequence[Any],
        outputs_to_check: Sequence[int],
        input_device_options: InputDevices = None,
        threshold: float = 0.01,
    ) -> None:
        """Asserts that the outputs on each device are close to those on the first."""
        checker = DeviceChecker(threshold, device_options)
        agree = checker.CheckSimple(op, inputs, outputs_to_check, input_device_options)
        self.assertTrue(agree, f"the devices disagree on {op.type}")

    def assertGradientChecks(
        self,
        device_option: DeviceOption,
        op: OperatorDef,
        inputs: Sequence[Any],
        outputs_to_check: int,
        outputs_with_grads: Sequence[int],
        grad_ops: Sequence[OperatorDef] | None = None,
        threshold: float = 0.005,
        stepsize: float = 0.05,
        input_device_options: InputDevices = None,
        ensure_outputs_are_inferred: bool = False,
    ) -> None:
        """Asserts that the gradient of input `outputs_to_check` matches finite differences."""
        agrees, found, estimate = GradientChecker(stepsize, threshold, device_option).CheckSimple(
            op,
            inputs,
            outputs_to_check,
            outputs_with_grads,
            grad_ops,
            input_device_options,
            ensure_outputs_are_inferred,
        )
        self.assertTrue(agrees, f"the gradient is\n{found}\nbut differences give\n{estimate}")

    def assertValidationChecks(
        self,
        device_option: DeviceOption,
        op: OperatorDef,
        inputs: Sequence[Any],
        validator: Callable[..., object],
        input_device_options: InputDevices = None,
        as_kwargs: bool = True,
        init_net: object = None,
    ) -> None:
        """Calls `validator` with each blob by name, or else with `inputs` and `outputs`."""
        op = _scratch.placed(op, device_option)
        scratch = _scratch.fed(op, inputs, input_device_options)
        if init_net is not None:
            scratch.run(init_net)
        scratch.run(op)
        outputs = [scratch.fetch_blob(blob) for blob in op.output]
        if as_kwargs:
            validator(**dict(zip(op.input, inputs)), **dict(zip(op.output, outputs)))
        else:
            validator(inputs=inputs, outputs=outputs)

    def assertRunOpRaises(
        self,
        device_option: DeviceOption,
        op: OperatorDef,
        inputs: Sequence[Any],
        input_device_options: InputDevices = None,
        exception: Any = (Exception,),
        regexp: str | None = None,
    ) -> None:
        """Asserts that running the operator fails, with a message that matches any `regexp`."""
        op = _scratch.placed(op, device_option)
        scratch = _scratch.fed(op, inputs, input_device_options)
        with self.assertRaisesRegex(exception, regexp or ""):
            scratch.run(op)
