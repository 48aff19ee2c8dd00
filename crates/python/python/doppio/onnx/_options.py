"""The settings of a session and of a run.

Most only tune ONNX Runtime, and are kept but have no effect. Those that would change the results
are honoured or refused.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from doppio import _doppio
from doppio.onnx import _errors


class GraphOptimizationLevel(IntEnum):
    """Any level but the first turns on all of doppio's optimisations."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """It has no effect: operators run one at a time, each on all the threads."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    """It has no effect."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"there is no configuration entry `{key}`")
    return entries[key]


@dataclass(eq=False)
class SessionOptions:
    """How to load a model. Only the first five fields and `memory_limit` have an effect."""

    #: The size of a pool of the session's own. With 0 it shares the process's pool.
    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    #: Times every run until `end_profiling`.
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    #: Gets a copy of the model as it is, for callers that load it from there the next time.
    optimized_model_filepath: str = ""

    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    #: The most bytes that one run may allocate for tensors. ONNX Runtime lacks it.
    memory_limit: int | None = None
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Only `session.model_external_initializers_file_folder_path` has an effect."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """The value that was added."""
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Does nothing: the dimension still takes any size."""

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Does nothing: the dimension still takes any size."""

    def add_initializer(self, name: str, value: object) -> NoReturn:
        """Refuses."""
        raise _errors.NotImplemented(f"cannot replace `{name}` at load; feed it to `run`")

    def add_external_initializers(self, names: list[str], values: object) -> NoReturn:
        """Refuses."""
        raise _errors.NotImplemented(f"doppio reads {names} only from the model's external data")

    def register_custom_ops_library(self, path: str) -> NoReturn:
        """Refuses."""
        raise _errors.NotImplemented(f"doppio cannot load ONNX Runtime's operators from {path}")


@dataclass(eq=False)
class RunOptions:
    """Settings for any number of runs. Only `terminate` has an effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _stop: _doppio.StopFlag = field(default_factory=_doppio.StopFlag, init=False, repr=False)

    @property
    def terminate(self) -> bool:
        """While it is set, the runs that have these options end with `Fail`."""
        return self._stop.get()

    @terminate.setter
    def terminate(self, is_set: bool) -> None:
        self._stop.set(bool(is_set))

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Keeps an entry, which has no effect."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """The value that was added."""
        return _entry(self._entries, key)
