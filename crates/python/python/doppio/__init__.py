"""An operator-graph runtime that runs Caffe2's nets, plans and Python scripts."""

from doppio._doppio import QueueStats, Sequence, __version__, num_threads, set_num_threads
from doppio._feed_queue import FeedQueue, queue_stats
from doppio._function import Function

__all__ = [
    "FeedQueue",
    "Function",
    "QueueStats",
    "Sequence",
    "__version__",
    "num_threads",
    "queue_stats",
    "set_num_threads",
]
