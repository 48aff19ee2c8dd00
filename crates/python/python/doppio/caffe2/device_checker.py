"""Compares the results of an operator or a net on several devices."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from doppio.caffe2 import _scratch
from doppio.caffe2._definitions import message_of
from doppio.caffe2.proto.caffe2_pb2 import DeviceOption, NetDef, OperatorDef
from doppio.caffe2.workspace import Workspace

__all__ = ["DeviceChecker"]

_log = logging.getLogger("device_checker")


class DeviceChecker:
    """Holds each device against the first, to an absolute and relative `threshold`."""

    def __init__(self, threshold: float, device_options: Sequence[DeviceOption]) -> None:
        self._threshold = threshold
        self._devices = device_options

    def CheckSimple(
        self,
        op: OperatorDef,
        inputs: Sequence[Any],
        outputs_to_check: Sequence[int],
        input_device_options: _scratch.InputDevices = None,
    ) -> bool:
        """Whether the outputs at these positions agree. It logs those that do not."""
        finished = []
        for device in self._devices:
            moved = _scratch.placed(op, device)
            finished.append(_scratch.fed(moved, inputs, input_device_options))
            finished[-1].run(moved)
        return self._agree(finished, [op.output[position] for position in outputs_to_check])

    def CheckNet(
        self,
        net: object,
        inputs: Mapping[Any, Any] | None = None,
        blobs_to_check: Sequence[str] | None = None,
        ignore: Collection[str] | None = None,
    ) -> bool:
        """Whether these blobs agree: by default, all that the net writes."""
        ops = message_of(net).op
        finished = [Workspace() for _ in self._devices]
        for device, scratch in zip(self._devices, finished):
            for blob, value in (inputs or {}).items():
                scratch.feed_blob(blob, value, device)
            scratch.run(NetDef(op=[_scratch.placed(op, device) for op in ops]))
        if blobs_to_check is None:
            blobs_to_check = [blob for op in ops for blob in op.output]
        return self._agree(finished, [b for b in blobs_to_check if b not in (ignore or ())])

    def _agree(self, finished: list[Workspace], blobs: list[str]) -> bool:
        agree = True
        for position, scratch in enumerate(finished[1:], start=1):
            for blob in blobs:
                expected = finished[0].fetch_blob(blob)
                found = scratch.fetch_blob(blob)
                if not self._is_close(found, expected):
                    _log.error("`%s` is %s on device %d, not %s", blob, found, position, expected)
                    agree = False
        return agree

    def _is_close(self, found: Any, expected: Any) -> bool:
        if np.shape(found) != np.shape(expected) or np.asarray(found).dtype.kind != "f":
            return np.array_equal(found, expected)
        return np.allclose(found, expected, self._threshold, self._threshold, equal_nan=True)
