"""An operator-graph runtime that runs ONNX models and Caffe2's nets, plans and Python scripts."""

import typing as _typing

from doppio import _aliases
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

_aliases.install_short_names()

# A type checker that saw this would accept any misspelled attribute.
if not _typing.TYPE_CHECKING:
    __getattr__ = _aliases.import_short_name
