"""Rewrites nets so that blobs which are never needed at the same time share one name.

A blob lives from the operator that first writes it to the last one that names it. Blobs of one
device whose lives do not overlap form a group, and take the name of its first. Operators keep their
order, and every type of net orders the uses of one name, so the results do not change. A predictor
plans its own memory, and needs none of this.
"""

from doppio.caffe2.memonger._graph import (
    compute_interference_graph,
    topological_sort_traversal,
    topological_sort_traversal_longest_path,
)
from doppio.caffe2.memonger._grouping import (
    AssignmentAlgorithm,
    LiveRange,
    compute_assignments,
    compute_assignments_dp,
    compute_assignments_greedy,
    compute_blob_assignments,
    compute_ranges,
    get_memory_usage,
    is_compatible,
    verify_assignments,
)
from doppio.caffe2.memonger._rewrite import (
    Optimization,
    apply_assignments,
    optimize_inference_fast,
    optimize_inference_for_dag,
    optimize_interference,
    release_blobs_when_used,
    share_grad_blobs,
    verify_graph_equality,
    verify_inplace_blobs,
)
from doppio.caffe2.memonger._usage import (
    Statistics,
    blob_nbytes,
    collect_blob_sizes,
    compute_statistics,
    estimate_memory_usage,
)

__all__ = [
    "AssignmentAlgorithm",
    "LiveRange",
    "Optimization",
    "Statistics",
    "apply_assignments",
    "blob_nbytes",
    "collect_blob_sizes",
    "compute_assignments",
    "compute_assignments_dp",
    "compute_assignments_greedy",
    "compute_blob_assignments",
    "compute_interference_graph",
    "compute_ranges",
    "compute_statistics",
    "estimate_memory_usage",
    "get_memory_usage",
    "is_compatible",
    "optimize_inference_fast",
    "optimize_inference_for_dag",
    "optimize_interference",
    "release_blobs_when_used",
    "share_grad_blobs",
    "topological_sort_traversal",
    "topological_sort_traversal_longest_path",
    "verify_assignments",
    "verify_graph_equality",
    "verify_inplace_blobs",
]
