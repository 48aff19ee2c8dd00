"""Reporting the norms of blobs."""

from __future__ import annotations

from collections.abc import Iterable

from doppio.caffe2._formula import Term
from doppio.caffe2.core import Net
from doppio.caffe2.modeling._monitor import Monitor

__all__ = ["ComputeNormForBlobs"]


class ComputeNormForBlobs(Monitor):
    """The sum or mean of the absolute values to the power `p`, of a blob or of one of its rows."""

    def __init__(
        self,
        blobs: Iterable[object],
        logging_frequency: int,
        p: int = 2,
        compute_averaged_norm: bool = False,
        row_index: int | None = None,
    ) -> None:
        row = "" if row_index is None else f"_row_{row_index}"
        averaged = "_averaged" if compute_averaged_norm else ""
        super().__init__(blobs, logging_frequency, f"{row}{averaged}_l{p}_norm")
        self._p = p
        self._is_averaged = compute_averaged_norm
        self._row = row_index

    def _measure(self, blob: Term, init_net: Net | None) -> Term:
        if self._row is not None:
            blob = blob.apply("Slice", starts=[self._row, 0], ends=[self._row + 1, -1])
        return blob.apply("LpNorm", p=self._p, average=self._is_averaged)
