"""Reporting single entries of matrices."""

from __future__ import annotations

from collections.abc import Iterable

from doppio.caffe2._formula import Term
from doppio.caffe2.core import Net
from doppio.caffe2.modeling._monitor import Monitor

__all__ = ["GetEntryFromBlobs"]


class GetEntryFromBlobs(Monitor):
    """The entry in row `i1` and column `i2`, or with an `i2` of -1 the whole row."""

    def __init__(
        self, blobs: Iterable[object], logging_frequency: int, i1: int = 0, i2: int = 0
    ) -> None:
        if i1 < 0 or i2 < -1:
            raise ValueError(f"there is no entry at ({i1}, {i2})")
        super().__init__(blobs, logging_frequency, f"_{i1}_{'all' if i2 == -1 else i2}")
        self._row = i1
        self._columns = (0, -1) if i2 == -1 else (i2, i2 + 1)

    def _measure(self, blob: Term, init_net: Net | None) -> Term:
        first, end = self._columns
        row = blob.apply("Slice", starts=[self._row, 0], ends=[self._row + 1, -1])
        return row.apply("Slice", starts=[0, first], ends=[-1, end])
