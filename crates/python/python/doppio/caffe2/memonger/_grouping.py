"""Packing blobs into groups whose members are never alive at once.

A group takes as much memory as its largest member. Finding the least total is NP-hard, so blobs are
placed one by one, each in the group whose size is nearest to its own among those that have room.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from doppio.caffe2.proto.caffe2_pb2 import OperatorDef


class LiveRange(NamedTuple):
    """The first operator that writes a blob, the last that reads it, and its size in bytes."""

    defined: int | None
    used: int | None
    size: int | None


Member = tuple[str, LiveRange]
# The blobs that share one name, in the order in which they hold it.
Group = list[Member]
Assigner = Callable[[Sequence[Member], list[Group]], list[Group]]


class AssignmentAlgorithm(enum.Enum):
    """Chooses between `compute_assignments_greedy` and `compute_assignments_dp`."""

    GREEDY = 0
    DYNAMIC_PROGRAMMING = 1


def compute_ranges(
    linearized_ops: Iterable[OperatorDef], blob_sizes: Mapping[str, int] | None = None
) -> dict[str, LiveRange]:
    """The range of each blob of the operators, in the order in which they are first named."""
    ranges: dict[str, LiveRange] = {}
    for index, op in enumerate(linearized_ops):
        for blob in (*op.input, *op.output):
            defined, used, size = ranges.get(blob, (None, None, (blob_sizes or {}).get(blob)))
            if defined is None and blob in op.output:
                defined = index
            ranges[blob] = LiveRange(defined, index if blob in op.input else used, size)
    return ranges


def _precedes(first: LiveRange, second: LiveRange) -> bool:
    """A blob that is never read lives to the end, and one never written lives from the start."""
    return first.used is not None and second.defined is not None and first.used < second.defined


def _size(group: Group) -> int:
    return max((life.size or 0 for _, life in group), default=0)


def get_memory_usage(assignments: Iterable[Group]) -> int:
    """The bytes that the groups take."""
    return sum(map(_size, assignments))


def is_compatible(
    candidate_range: LiveRange, assignment: Group, static_blobs: Collection[str]
) -> bool:
    """Whether a blob may follow the last member of a group."""
    last, life = assignment[-1]
    return last not in static_blobs and _precedes(life, candidate_range)


def _pack(
    members: Iterable[Member],
    initial: Iterable[Group] | None,
    has_room: Callable[[Group, LiveRange], bool],
) -> list[Group]:
    """Adds each member that is in no initial group to the best fit, or else to a new group."""
    groups = [list(group) for group in initial or ()]
    placed = {blob for group in groups for blob, _ in group}
    for blob, life in members:
        if blob in placed:
            continue
        size = life.size or 0
        if candidates := [group for group in groups if has_room(group, life)]:
            best = min(candidates, key=lambda group: abs(_size(group) - size))
            best.insert(sum(_precedes(other, life) for _, other in best), (blob, life))
        else:
            groups.append([(blob, life)])
    return groups


def compute_assignments_greedy(
    ranges_sorted: Sequence[Member], init_assignments: list[Group] | None = None
) -> list[Group]:
    """Groups blobs in the given order, each at the end of its group."""
    return _pack(
        ranges_sorted, init_assignments, lambda group, life: is_compatible(life, group, ())
    )


def compute_assignments_dp(
    ranges_sorted: Sequence[Member], init_assignment: list[Group] | None, counter: object = None
) -> list[Group]:
    """The smaller of the greedy grouping and one that places the largest blobs first."""

    def has_gap(group: Group, life: LiveRange) -> bool:
        return all(_precedes(life, other) or _precedes(other, life) for _, other in group)

    largest_first = sorted(ranges_sorted, key=lambda member: member[1].size or 0, reverse=True)
    return min(
        compute_assignments_greedy(ranges_sorted, init_assignment),
        _pack(largest_first, init_assignment, has_gap),
        key=get_memory_usage,
    )


ASSIGNERS: dict[AssignmentAlgorithm, Assigner] = {
    AssignmentAlgorithm.GREEDY: compute_assignments_greedy,
    AssignmentAlgorithm.DYNAMIC_PROGRAMMING: compute_assignments_dp,
}


def compute_assignments(
    ranges: Mapping[str, LiveRange], static_blobs: Collection[str], algo: AssignmentAlgorithm
) -> list[Group]:
    """Groups the result of `compute_ranges`. Each static blob stays alone."""
    shared = [member for member in ranges.items() if member[0] not in static_blobs]
    static = [[member] for member in ranges.items() if member[0] in static_blobs]
    return ASSIGNERS[algo](shared, []) + static


def verify_assignments(assignments: Iterable[Group]) -> None:
    """Raises `AssertionError` unless each member of a group is dead before the next is born."""
    for group in assignments:
        for (first, earlier), (second, later) in zip(group, group[1:]):
            if not _precedes(earlier, later):
                raise AssertionError(f"`{first}` is still needed when `{second}` is written")


def compute_blob_assignments(assignments: Iterable[Group]) -> dict[str, str]:
    """The name of each blob that shares one, which is that of the first in its group."""
    return {blob: group[0][0] for group in assignments if len(group) > 1 for blob, _ in group}
