"""Compares the gradient of an operator or a net with finite differences."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from doppio.caffe2 import _scratch, core, workspace
from doppio.caffe2.proto.caffe2_pb2 import DeviceOption, OperatorDef
from doppio.caffe2.workspace import Workspace

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = ["GradientChecker", "NetGradientChecker", "getGradientForOp"]


def getGradientForOp(op: OperatorDef) -> tuple[list[OperatorDef], list[Any]]:
    """The backward operators of `op` and its inputs' gradients, given `<output>_grad` for each."""
    return core.GradientRegistry.GetGradientForOp(op, [f"{blob}_grad" for blob in op.output])


def _differences(loss: Callable[[Any], float], centre: Any, step: float) -> NDArray[Any]:
    """The slope of `loss` along each element, by central differences."""
    point = np.array(centre, order="C")
    slopes = np.zeros(point.shape)
    for index in np.ndindex(point.shape):
        value = point[index]
        point[index] = value + step
        above = loss(point)
        point[index] = value - step
        slopes[index] = (above - loss(point)) / (2 * step)
        point[index] = value
    return slopes


class GradientChecker:
    """Checks with central differences of `stepsize`, to an absolute and relative `threshold`.

    The loss is half the squared norm of some outputs. Each check has a workspace of its own.
    """

    def __init__(
        self,
        stepsize: float,
        threshold: float,
        device_option: DeviceOption | None = None,
        workspace_name: str = "gradient_check",
        input_device_options: _scratch.InputDevices = None,
    ) -> None:
        self._stepsize = stepsize
        self._threshold = threshold
        self._device = device_option
        self._input_devices = input_device_options or {}

    def _forward(self, scratch: Workspace, op: OperatorDef, outputs: Sequence[int]) -> float:
        """Runs the operator, feeds the outputs' gradients, and returns the loss."""
        scratch.run(op)
        loss = 0.0
        for position in outputs:
            value = scratch.fetch_blob(op.output[position])
            scratch.feed_blob(f"{op.output[position]}_grad", value, op.device_option)
            loss += np.square(value, dtype=float).sum() / 2
        return loss

    def GetLossAndGrad(
        self,
        op: OperatorDef,
        grad_ops: Sequence[OperatorDef],
        inputs: Sequence[Any],
        input_names: Sequence[str],
        input_to_check: int,
        grad_name: Any,
        outputs_with_grads: Sequence[int],
    ) -> tuple[float, NDArray[Any]]:
        """Runs both passes in the current workspace. Returns the loss and a dense gradient."""
        for blob, value in zip(input_names, inputs):
            workspace.FeedBlob(blob, value, self._input_devices.get(blob, self._device))
        loss = self._forward(Workspace.current, op, outputs_with_grads)
        workspace.RunOperatorsOnce(grad_ops)
        return loss, _scratch.dense(Workspace.current, grad_name, inputs[input_to_check])

    def CheckSimple(
        self,
        op: OperatorDef,
        inputs: Sequence[Any],
        input_to_check: int,
        outputs_with_grads: Sequence[int],
        grad_ops: Sequence[OperatorDef] | None = None,
        input_device_options: _scratch.InputDevices = None,
        ensure_outputs_are_inferred: bool = False,
    ) -> tuple[bool, NDArray[Any], NDArray[Any]]:
        """Differentiates with respect to one input. Any `grad_ops` must write `<input>_grad`.

        Returns whether the two agree, the operator's gradient, and the estimate.
        """
        op = _scratch.placed(op, self._device)
        devices = {**self._input_devices, **(input_device_options or {})}

        def loss(point: Any) -> float:
            moved = [point if at == input_to_check else value for at, value in enumerate(inputs)]
            return self._forward(_scratch.fed(op, moved, devices), op, outputs_with_grads)

        estimate = _differences(loss, inputs[input_to_check], self._stepsize)
        gradient = f"{op.input[input_to_check]}_grad"
        if grad_ops is None:
            checked = [op.output[position] for position in outputs_with_grads]
            given = [f"{blob}_grad" if blob in checked else None for blob in op.output]
            grad_ops, gradients = core.GradientRegistry.GetGradientForOp(op, given)
            gradient = gradients[input_to_check]
        scratch = _scratch.fed(op, inputs, devices)
        self._forward(scratch, op, outputs_with_grads)
        for step in grad_ops:
            scratch.run(step)
        if ensure_outputs_are_inferred:
            _scratch.assert_inferred([op, *grad_ops], inputs, scratch)
        found = _scratch.dense(scratch, gradient, inputs[input_to_check])
        agrees = found.shape == estimate.shape and np.allclose(
            found, estimate, self._threshold, self._threshold
        )
        return agrees, found, estimate


def _gradients(
    net: core.Net, losses: Sequence[Any], values: Mapping[Any, Any], inputs: Sequence[Any]
) -> list[Any]:
    """Feeds `values`, runs a net in both directions, and returns the gradients of `inputs`."""
    both = net.Clone(f"{net}_checked")
    gradients = both.AddGradientOperators(losses)
    for blob, value in values.items():
        workspace.FeedBlob(blob, value)
    for blob in inputs:
        assert blob in gradients, f"net `{net}` gives `{blob}` no gradient"
    workspace.RunNetOnce(both)
    return [
        _scratch.dense(Workspace.current, gradients[blob], workspace.FetchBlob(blob))
        for blob in inputs
    ]


class NetGradientChecker:
    """Assertions about whole nets, which run in the current workspace."""

    @staticmethod
    def CompareNets(
        nets: Sequence[core.Net],
        outputs: Sequence[Sequence[Any]],
        outputs_with_grad_ids: Sequence[int],
        inputs_with_grads: Sequence[Any],
        input_values: Mapping[Any, Any] | None = None,
        threshold: float = 1e-7,
        print_net_images: bool = False,
    ) -> None:
        """Asserts that nets agree in their `outputs`, and in the gradients of those inputs."""
        results = []
        for net, blobs in zip(nets, outputs):
            losses = [blobs[position] for position in outputs_with_grad_ids]
            gradients = _gradients(net, losses, input_values or {}, inputs_with_grads)
            results.append(workspace.FetchBlobs(blobs) + gradients)
        for net, blobs, found in zip(nets, outputs, results):
            assert len(found) == len(results[0]), f"net `{net}` has another number of outputs"
            names = [*blobs, *(f"the gradient of {blob}" for blob in inputs_with_grads)]
            for name, value, expected in zip(names, found, results[0]):
                message = f"{name} in net `{net}`"
                np.testing.assert_allclose(value, expected, threshold, threshold, err_msg=message)

    @staticmethod
    def Check(
        net: core.Net,
        outputs_with_grad: Sequence[Any],
        input_values: Mapping[Any, Any],
        input_to_check: Any,
        step_size: float = 1e-4,
        threshold: float = 0.05,
        print_net: bool = True,
    ) -> tuple[float, float]:
        """Asserts that the gradient of the outputs' sum matches central differences.

        Returns the mean and the largest error.
        """

        def loss(point: Any) -> float:
            for blob, value in {**input_values, input_to_check: point}.items():
                workspace.FeedBlob(blob, value)
            workspace.RunNetOnce(net)
            return sum(np.sum(v, dtype=float) for v in workspace.FetchBlobs(outputs_with_grad))

        estimate = _differences(loss, input_values[input_to_check], step_size)
        (found,) = _gradients(net, outputs_with_grad, input_values, [input_to_check])
        message = f"the gradient of `{input_to_check}` in {net.Proto() if print_net else net}"
        np.testing.assert_allclose(found, estimate, threshold, threshold, err_msg=message)
        errors = np.abs(found - estimate)
        return errors.mean(), errors.max()
