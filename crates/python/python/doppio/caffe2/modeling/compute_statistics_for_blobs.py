"""Reporting the statistics of blobs."""

from __future__ import annotations

from collections.abc import Iterable

from doppio.caffe2._formula import Term
from doppio.caffe2.core import Net
from doppio.caffe2.modeling._monitor import Monitor

__all__ = ["ComputeStatisticsForBlobs"]


class ComputeStatisticsForBlobs(Monitor):
    """The least value, the greatest, the mean and the standard deviation."""

    def __init__(self, blobs: Iterable[object], logging_frequency: int) -> None:
        super().__init__(blobs, logging_frequency, "_summary")

    def _measure(self, blob: Term, init_net: Net | None) -> Term:
        return blob.apply("Summarize")
