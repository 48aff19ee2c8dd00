"""A pair of nets as an optimised model."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from doppio import _doppio
from doppio.caffe2._definitions import serialized
from doppio.caffe2._objects import Workspace

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from doppio.onnx import NodeArg

# A predictor frees larger nets, which hold a second copy of its weights.
_MAX_KEPT_BYTES = 16 << 20


class Predictor(_doppio.Predictor):
    """A model with fixed weights, which any number of threads may run at once.

    `init_net` runs once and fills the weights; with a `parent`, that workspace's blobs serve as
    weights too. `run` takes a dict by name or a list in the order of `inputs`, and returns a list
    in the order of `outputs`.

    The model's own operators may use only the files under `root_folder`, or under the parent's,
    unless `allow_any_path` is set.

    With `threads`, it has a pool of its own. `memory_limit` is the most bytes that one run may
    allocate for tensors. `input_types` gives inputs a type and a shape, which each run checks, as
    in `{"data": ("float32", ["batch", 3, None, None])}`.

    It can be pickled if its nets take at most 16 MB, if `picklable` makes it keep larger ones, or
    if it came from `from_db`. One with a parent cannot.
    """

    _load_again: Callable[[], Predictor] | None = None

    def __new__(
        cls,
        init_net: object,
        predict_net: object,
        *,
        device: str = "cpu",
        optimize: bool = True,
        parent: Workspace | None = None,
        root_folder: str | os.PathLike[str] = ".",
        allow_any_path: bool = False,
        threads: int = 0,
        memory_limit: int | None = None,
        input_types: Mapping[str, tuple[DTypeLike, Sequence[int | str | None] | None]]
        | None = None,
        picklable: bool = False,
    ) -> Predictor:
        nets = serialized(init_net), serialized(predict_net)
        options: dict[str, Any] = {
            "device": device,
            "optimize": optimize,
            "root_folder": root_folder,
            "allow_any_path": allow_any_path,
            "threads": threads,
            "memory_limit": memory_limit,
        }
        types = dict(input_types or {})
        declared = [(str(name), np.dtype(kind), shape) for name, (kind, shape) in types.items()]
        weights = None if parent is None else parent._native
        self = super().__new__(cls, *nets, weights, {**options, "input_types": declared})
        if parent is None and (picklable or sum(map(len, nets)) <= _MAX_KEPT_BYTES):
            options["root_folder"] = Path(root_folder).absolute()
            self._load_again = partial(cls, *nets, input_types=types, picklable=True, **options)
        return self

    @classmethod
    def from_db(cls, path: str | os.PathLike[str], **options: Any) -> Predictor:
        """Loads a model that `predictor_exporter` saved. The options are the constructor's."""
        self = cls(*_doppio.read_stored_model(path), **options)
        if options.get("parent") is None and self._load_again is None:
            options["root_folder"] = Path(options.get("root_folder", ".")).absolute()
            self._load_again = partial(cls.from_db, Path(path).absolute(), **options)
        return self

    def __reduce__(self) -> tuple[Callable[[], Predictor], tuple[()]]:
        if self._load_again is None:
            raise TypeError(
                "cannot pickle a predictor that has a parent, or one of over 16 MB that was not "
                "made with `picklable=True`"
            )
        return self._load_again, ()

    def get_inputs(self) -> list[NodeArg]:
        """The name, type and shape of each of `inputs`. A type that is not known is `""`."""
        return self._described(self._ports()[0])

    def get_outputs(self) -> list[NodeArg]:
        """The same for each of `outputs`."""
        return self._described(self._ports()[1])

    @staticmethod
    def _described(ports: Sequence[tuple[str, str, list[int | str | None]]]) -> list[NodeArg]:
        from doppio.onnx import NodeArg

        return [NodeArg(*port) for port in ports]
