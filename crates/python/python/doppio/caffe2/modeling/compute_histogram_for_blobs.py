"""Reporting the histograms of blobs."""

from __future__ import annotations

from collections.abc import Iterable

from doppio.caffe2._formula import Term
from doppio.caffe2.core import DataType, Net
from doppio.caffe2.modeling._monitor import Monitor

__all__ = ["ComputeHistogramForBlobs"]


class ComputeHistogramForBlobs(Monitor):
    """The share of the values below the bounds, in each bucket between them, and above them.

    With `accumulate` it covers all runs so far, and needs an init net for its counts.
    """

    def __init__(
        self,
        blobs: Iterable[object],
        logging_frequency: int,
        num_buckets: int = 30,
        lower_bound: float = 0.0,
        upper_bound: float = 1.0,
        accumulate: bool = False,
    ) -> None:
        if num_buckets < 1 or lower_bound >= upper_bound:
            raise ValueError("a histogram needs a bucket, and a lower bound below its upper one")
        super().__init__(
            blobs, logging_frequency, f"_{'acc' if accumulate else 'curr'}_normalized_hist"
        )
        self._size = num_buckets + 2
        self._start = lower_bound
        self._width = (upper_bound - lower_bound) / num_buckets
        self._accumulates = accumulate

    def _measure(self, blob: Term, init_net: Net | None) -> Term:
        values = blob.apply("FlattenToVec")
        places = ((values - self._start) / self._width).apply("Floor") + 1
        buckets = places.apply("Clip", min=0.0, max=self._size - 1.0).apply(
            "Cast", to=DataType.INT32
        )
        ones = values.apply("ConstantFill", value=1.0)
        counts = ones.apply("UnsortedSegmentSum", buckets, num_segments=self._size)
        if self._accumulates:
            if init_net is None:
                raise ValueError("an accumulated histogram needs `init_net`")
            total = init_net.ConstantFill([], 1, shape=[self._size])
            counts = Term(blob.net, blob.net.Add([total, counts.blob], total))
        return counts / counts.apply("SumElements")
