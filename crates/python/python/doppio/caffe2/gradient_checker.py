"""Compares an operator's gradient with finite differences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from doppio.caffe2 import core
from doppio.caffe2.proto.caffe2_pb2 import DeviceOption, OperatorDef
from doppio.caffe2.workspace import Workspace

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = ["GradientChecker"]


class GradientChecker:
    """Checks with central differences of `stepsize`, to an absolute and relative `threshold`."""

    def __init__(
        self, stepsize: float, threshold: float, device_option: DeviceOption | None = None
    ) -> None:
        self._stepsize = stepsize
        self._threshold = threshold
        self._device = device_option

    def CheckSimple(
        self,
        op: OperatorDef,
        inputs: Sequence[Any],
        input_to_check: int,
        outputs_with_grads: Sequence[int],
    ) -> tuple[bool, NDArray[Any], NDArray[Any]]:
        """Differentiates half the squared norm of some outputs with respect to one input.

        Returns whether the two agree, the operator's gradient, and the estimate.
        """
        scratch, point = Workspace(), np.array(inputs[input_to_check], order="C")
        checked = [op.output[index] for index in outputs_with_grads]

        def loss() -> float:
            for index, (blob, value) in enumerate(zip(op.input, inputs)):
                scratch.feed_blob(blob, point if index == input_to_check else value, self._device)
            scratch.run(op)
            return sum(np.square(scratch.fetch_blob(b), dtype=float).sum() for b in checked) / 2

        estimate = np.zeros(point.shape)
        for index in np.ndindex(point.shape):
            centre, sides = point[index], []
            for offset in (self._stepsize, -self._stepsize):
                point[index] = centre + offset
                sides.append(loss())
            point[index], estimate[index] = centre, (sides[0] - sides[1]) / (2 * self._stepsize)

        loss()
        for blob in checked:
            scratch.feed_blob(f"{blob}_grad", scratch.fetch_blob(blob), self._device)
        given = [f"{blob}_grad" if blob in checked else None for blob in op.output]
        backward, gradients = core.GradientRegistry.GetGradientForOp(op, given)
        for step in backward:
            scratch.run(step)
        found = _dense(scratch, gradients[input_to_check], point)
        agrees = found.shape == point.shape and np.allclose(
            found, estimate, self._threshold, self._threshold
        )
        return agrees, found, estimate


def _dense(workspace: Workspace, gradient: Any, like: NDArray[Any]) -> NDArray[Any]:
    if not isinstance(gradient, core.GradientSlice):
        return np.zeros_like(like) if gradient is None else workspace.fetch_blob(gradient)
    dense = np.zeros_like(like)
    np.add.at(dense, *map(workspace.fetch_blob, gradient))
    return dense
