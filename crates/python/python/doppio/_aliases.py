"""Further names for the modules of `doppio.caffe2`.

An alias gives the very module that it stands for, so state, classes and pickles are shared. That
takes a finder ahead of Python's own, which would load `doppio.core._net` a second time from the
folder of its package. Type checkers run no finder, so each short name also has a stub file.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING

# Only a type checker needs the base class, which is slow to import.
if TYPE_CHECKING:
    from importlib.abc import Loader
else:
    Loader = object

# The modules that are also `doppio.NAME`. Pickles of release 0.1 refer to the private ones.
SHORT_NAMES = frozenset(
    {
        "_c_api",
        "_definitions",
        "_objects",
        "_python_op",
        "_shapes",
        "_storage",
        "attention",
        "brew",
        "build",
        "cached_reader",
        "checkpoint",
        "cnn",
        "context",
        "control",
        "control_ops_util",
        "core",
        "crf",
        "crf_predict",
        "data_parallel_model",
        "data_workers",
        "dataio",
        "dataset",
        "db_file_reader",
        "device_checker",
        "dyndep",
        "experiment_util",
        "functional",
        "gradient_checker",
        "gru_cell",
        "hypothesis_test_util",
        "layer_model_helper",
        "layer_model_instantiator",
        "layer_test_util",
        "layers",
        "lazy_dyndep",
        "memonger",
        "model_helper",
        "modeling",
        "models",
        "modifier_context",
        "muji",
        "net_builder",
        "net_drawer",
        "net_printer",
        "nomnigraph",
        "normalizer",
        "normalizer_context",
        "optimizer",
        "optimizer_context",
        "parallel_workers",
        "pipeline",
        "predictor",
        "predictor_constants",
        "proto",
        "queue_util",
        "record_queue",
        "recurrent",
        "regularizer",
        "regularizer_context",
        "rnn_cell",
        "schema",
        "scope",
        "session",
        "task",
        "test_util",
        "text_file_reader",
        "timeout_guard",
        "utils",
        "visualize",
        "workspace",
    }
)


class _AliasLoader(Loader):
    def __init__(self, target: str) -> None:
        self._target = target

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = importlib.import_module(self._target)
        self._own_spec = module.__spec__
        return module

    def exec_module(self, module: ModuleType) -> None:
        # The import system has just given it the spec of the alias.
        module.__spec__ = self._own_spec


def alias_spec(name: str, target: str) -> ModuleSpec | None:
    """The spec that makes `import name` give the module `target`, if there is one."""
    found = importlib.util.find_spec(target)
    if found is None:
        return None
    is_package = found.submodule_search_locations is not None
    return ModuleSpec(name, _AliasLoader(target), origin=found.origin, is_package=is_package)


class _ShortNames:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, inside = name.partition(".")
        if package != "doppio" or inside.partition(".")[0] not in SHORT_NAMES:
            return None
        return alias_spec(name, f"doppio.caffe2.{inside}")


def install_short_names() -> None:
    """Makes `doppio.core` stand for `doppio.caffe2.core`, and so on."""
    sys.meta_path.insert(0, _ShortNames())


def import_short_name(name: str) -> ModuleType:
    """The package's `__getattr__`, for code that reaches a module without importing it."""
    if name not in SHORT_NAMES:
        raise AttributeError(f"module 'doppio' has no attribute {name!r}")
    return importlib.import_module(f"doppio.{name}")
